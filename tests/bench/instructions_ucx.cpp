#include <ucp/api/ucp.h>

#include <stdexcept>

#include "tests/bench/instructions.hpp"

namespace weft::bench {
namespace {

void check_ucx(ucs_status_t status) {
  if (status != UCS_OK) throw std::runtime_error(ucs_status_string(status));
}

class UcxLoopback final : public Loopback {
 public:
  UcxLoopback() {
    const ucp_params_t features{.field_mask = UCP_PARAM_FIELD_FEATURES,
                                .features = UCP_FEATURE_TAG};
    const ucp_worker_params_t single{.field_mask = UCP_WORKER_PARAM_FIELD_THREAD_MODE,
                                     .thread_mode = UCS_THREAD_MODE_SINGLE};
    check_ucx(ucp_init(&features, nullptr, &context_));
    check_ucx(ucp_worker_create(context_, &single, &sender_));
    check_ucx(ucp_worker_create(context_, &single, &receiver_));
    ucp_address_t* address = nullptr;
    std::size_t size = 0;
    check_ucx(ucp_worker_get_address(receiver_, &address, &size));
    const ucp_ep_params_t remote{.field_mask = UCP_EP_PARAM_FIELD_REMOTE_ADDRESS,
                                 .address = address};
    check_ucx(ucp_ep_create(sender_, &remote, &endpoint_));
    ucp_worker_release_address(receiver_, address);
  }
  ~UcxLoopback() override {
    ucp_worker_destroy(sender_);
    ucp_worker_destroy(receiver_);
    ucp_cleanup(context_);
  }

  void inject(std::uint64_t value) override {
    finish(ucp_tag_send_nbx(endpoint_, &value, sizeof value, 1, &plain_));
  }
  void post(std::uint64_t& value) override {
    receive_ = ucp_tag_recv_nbx(receiver_, &value, sizeof value, 1, ~ucp_tag_t{0}, &plain_);
  }
  void complete() override { finish(receive_); }
  void progress_sender() override { ucp_worker_progress(sender_); }

 private:
  void finish(ucs_status_ptr_t request) {
    if (request == nullptr) return;
    if (UCS_PTR_IS_ERR(request)) check_ucx(UCS_PTR_STATUS(request));
    for (;; progress_sender()) {
      ucp_worker_progress(receiver_);
      if (ucp_request_check_status(request) != UCS_INPROGRESS) break;
    }
    ucp_request_free(request);
  }

  ucp_context_h context_ = nullptr;
  ucp_worker_h sender_ = nullptr;
  ucp_worker_h receiver_ = nullptr;
  ucp_ep_h endpoint_ = nullptr;
  ucs_status_ptr_t receive_ = nullptr;
  ucp_request_param_t plain_{};
};

}  // namespace

std::unique_ptr<Loopback> open_ucx() { return std::make_unique<UcxLoopback>(); }

}  // namespace weft::bench
