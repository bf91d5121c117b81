// Every other export of libibverbs that takes an object. Were one missing, the real library would
// be handed an object of this one.
#include "plugin/softhca/verbs/operations.hpp"

using namespace weft::soft;

namespace {

Failure unsupported_verb(const char* name) {
  return refuse(EOPNOTSUPP, "%s is not supported", name);
}

}  // namespace

extern "C" {

ibv_context* ibv_import_device(int) { return unsupported_verb(__func__); }
ibv_pd* ibv_import_pd(ibv_context*, std::uint32_t) { return unsupported_verb(__func__); }
ibv_mr* ibv_import_mr(ibv_pd*, std::uint32_t) { return unsupported_verb(__func__); }
ibv_dm* ibv_import_dm(ibv_context*, std::uint32_t) { return unsupported_verb(__func__); }
void ibv_unimport_pd(ibv_pd*) {}
void ibv_unimport_mr(ibv_mr*) {}
void ibv_unimport_dm(ibv_dm*) {}

ibv_mr* ibv_reg_dmabuf_mr(ibv_pd*, std::uint64_t, std::size_t, std::uint64_t, int, int) {
  return unsupported_verb(__func__);
}
int ibv_rereg_mr(ibv_mr*, int, ibv_pd*, void*, std::size_t, int) {
  errno = unsupported_verb(__func__);
  return IBV_REREG_MR_ERR_INPUT;
}
int ibv_resize_cq(ibv_cq*, int) { return unsupported_verb(__func__); }
int ibv_query_ece(ibv_qp*, ibv_ece*) { return unsupported_verb(__func__); }
int ibv_set_ece(ibv_qp*, ibv_ece*) { return unsupported_verb(__func__); }
ibv_qp_ex* ibv_qp_to_qp_ex(ibv_qp*) { return unsupported_verb(__func__); }
int ibv_resolve_eth_l2_from_gid(ibv_context*, ibv_ah_attr*, std::uint8_t[ETHERNET_LL_SIZE],
                                std::uint16_t*) {
  return -unsupported_verb(__func__).error;
}

// A small message reaches its buffer only when its completion is polled.
int ibv_query_qp_data_in_order(ibv_qp*, ibv_wr_opcode, std::uint32_t) { return 0; }

// Newer than the headers that this is built with.
ibv_mr* ibv_reg_mr_ex(ibv_pd*, void*) { return unsupported_verb(__func__); }
void* ibv_alloc_dmah(ibv_context*, void*) { return unsupported_verb(__func__); }
}
