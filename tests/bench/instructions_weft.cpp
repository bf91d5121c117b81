#include <rdma/fi_cm.h>
#include <rdma/fi_tagged.h>

#include <array>
#include <cstring>
#include <stdexcept>

#include "tests/bench/instructions.hpp"

namespace weft::bench {
namespace {

void check_fabric(ssize_t code) {
  if (code < 0) throw std::runtime_error(fi_strerror(static_cast<int>(-code)));
}

class WeftLoopback final : public Loopback {
 public:
  WeftLoopback() {
    fi_info* hints = fi_allocinfo();
    hints->caps = FI_TAGGED | FI_DIRECTED_RECV;
    hints->ep_attr->type = FI_EP_RDM;
    hints->domain_attr->threading = FI_THREAD_DOMAIN;
    hints->fabric_attr->prov_name = strdup("weft");
    const int code = fi_getinfo(FI_VERSION(1, 9), nullptr, nullptr, 0, hints, &info_);
    fi_freeinfo(hints);
    check_fabric(code);
    fi_av_attr attributes{};
    check_fabric(fi_fabric(info_->fabric_attr, &fabric_, nullptr));
    check_fabric(fi_domain(fabric_, info_, &domain_, nullptr));
    check_fabric(fi_av_open(domain_, &attributes, &addresses_, nullptr));
    open(sender_);
    open(receiver_);
  }
  ~WeftLoopback() override {
    for (fid* each : {&sender_.endpoint->fid, &receiver_.endpoint->fid, &sender_.queue->fid,
                      &receiver_.queue->fid, &addresses_->fid, &domain_->fid, &fabric_->fid}) {
      fi_close(each);
    }
    fi_freeinfo(info_);
  }

  void inject(std::uint64_t value) override {
    check_fabric(fi_tinjectdata(sender_.endpoint, &value, sizeof value, 0, receiver_.address, 1));
  }
  void post(std::uint64_t& value) override {
    check_fabric(fi_trecv(receiver_.endpoint, &value, sizeof value, nullptr, sender_.address, 1, 0,
                          nullptr));
  }
  void complete() override {
    while (!poll(receiver_)) poll(sender_);
  }
  void progress_sender() override { poll(sender_); }

 private:
  struct End {
    fid_ep* endpoint = nullptr;
    fid_cq* queue = nullptr;
    fi_addr_t address = 0;
  };

  void open(End& end) {
    fi_cq_attr attributes{.format = FI_CQ_FORMAT_TAGGED};
    check_fabric(fi_cq_open(domain_, &attributes, &end.queue, nullptr));
    check_fabric(fi_endpoint(domain_, info_, &end.endpoint, nullptr));
    check_fabric(fi_ep_bind(end.endpoint, &addresses_->fid, 0));
    check_fabric(fi_ep_bind(end.endpoint, &end.queue->fid, FI_TRANSMIT | FI_RECV));
    check_fabric(fi_enable(end.endpoint));
    std::array<char, 64> name{};
    std::size_t size = name.size();
    check_fabric(fi_getname(&end.endpoint->fid, name.data(), &size));
    check_fabric(fi_av_insert(addresses_, name.data(), 1, &end.address, 0, nullptr));
  }

  bool poll(End& end) {
    const ssize_t count = fi_cq_read(end.queue, entries_.data(), entries_.size());
    if (count != -FI_EAGAIN) check_fabric(count);
    return count > 0;
  }

  fi_info* info_ = nullptr;
  fid_fabric* fabric_ = nullptr;
  fid_domain* domain_ = nullptr;
  fid_av* addresses_ = nullptr;
  End sender_;
  End receiver_;
  std::array<fi_cq_tagged_entry, 16> entries_{};
};

}  // namespace

std::unique_ptr<Loopback> open_weft() { return std::make_unique<WeftLoopback>(); }

}  // namespace weft::bench
