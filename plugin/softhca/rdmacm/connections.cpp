// librdmacm's connection calls all fail here, rather than hand the real library an id of this one.
#include "plugin/softhca/rdmacm/identifier.hpp"

namespace {

int no_connections(const char* name) {
  return weft::soft::refuse(ENOSYS, "%s: this librdmacm only joins multicast groups", name)
      .minus_one();
}

}  // namespace

int rdma_resolve_route(rdma_cm_id*, int) { return no_connections(__func__); }
int rdma_listen(rdma_cm_id*, int) { return no_connections(__func__); }
int rdma_connect(rdma_cm_id*, rdma_conn_param*) { return no_connections(__func__); }
int rdma_establish(rdma_cm_id*) { return no_connections(__func__); }
int rdma_get_request(rdma_cm_id*, rdma_cm_id**) { return no_connections(__func__); }
int rdma_accept(rdma_cm_id*, rdma_conn_param*) { return no_connections(__func__); }
int rdma_reject(rdma_cm_id*, const void*, std::uint8_t) { return no_connections(__func__); }
int rdma_reject_ece(rdma_cm_id*, const void*, std::uint8_t) { return no_connections(__func__); }
int rdma_notify(rdma_cm_id*, ibv_event_type) { return no_connections(__func__); }
int rdma_disconnect(rdma_cm_id*) { return no_connections(__func__); }
int rdma_migrate_id(rdma_cm_id*, rdma_event_channel*) { return no_connections(__func__); }
int rdma_set_option(rdma_cm_id*, int, int, void*, std::size_t) { return no_connections(__func__); }
int rdma_set_local_ece(rdma_cm_id*, ibv_ece*) { return no_connections(__func__); }
int rdma_get_remote_ece(rdma_cm_id*, ibv_ece*) { return no_connections(__func__); }
int rdma_create_ep(rdma_cm_id**, rdma_addrinfo*, ibv_pd*, ibv_qp_init_attr*) {
  return no_connections(__func__);
}

extern "C" {
int rdma_create_srq(rdma_cm_id*, ibv_pd*, ibv_srq_init_attr*) { return no_connections(__func__); }
int rdma_create_srq_ex(rdma_cm_id*, ibv_srq_init_attr_ex*) { return no_connections(__func__); }
void rdma_destroy_srq(rdma_cm_id*) {}
}
