// The provider's tests use libfabric's API alone, with all their endpoints in one process.
#pragma once

#include <gtest/gtest.h>
#include <rdma/fi_atomic.h>
#include <rdma/fi_cm.h>
#include <rdma/fi_collective.h>
#include <rdma/fi_tagged.h>

#include <functional>
#include <memory>
#include <string>
#include <vector>

namespace weft::ofi_test {

inline constexpr int patience_ms = 60'000;
inline constexpr std::uint32_t api_version = FI_VERSION(1, 17);

using Info = std::unique_ptr<fi_info, decltype(&fi_freeinfo)>;

/// Hints that name Weft and accept what the MPIs accept.
Info make_hints(std::uint64_t capabilities = 0, fi_ep_type type = FI_EP_RDM);
/// Null if fi_getinfo finds nothing.
Info find_info(const fi_info* hints, const char* node = nullptr, const char* service = nullptr,
               std::uint64_t flags = 0);

/// Throws unless `code` is 0, which ends the test.
void must(ssize_t code);
/// Repeats `step` until it returns true; throws if that takes too long.
void until(const std::function<bool()>& step);

/// A distinct context for each number.
inline void* context(std::uintptr_t number) { return reinterpret_cast<void*>(number); }
/// Bytes that differ with their place and with `seed`.
std::string pattern(std::size_t size, unsigned seed = 0);

struct PartyOptions {
  std::uint64_t capabilities = FI_MSG | FI_TAGGED | FI_RMA | FI_ATOMIC | FI_DIRECTED_RECV;
  fi_ep_type type = FI_EP_RDM;
  fi_threading threading = FI_THREAD_DOMAIN;
  fi_cq_format format = FI_CQ_FORMAT_TAGGED;
  fi_av_type vector_type = FI_AV_TABLE;
  int region_mode = FI_MR_VIRT_ADDR | FI_MR_ALLOCATED | FI_MR_PROV_KEY;
  std::uint64_t queue_flags = 0;
  std::uint64_t counted = 0;
  const char* node = nullptr;  ///< Gives it a socket address on this node.
  bool separate_queues = false;
  bool wait_set = false;
};

/// An endpoint with all that it needs. Everything is closed in reverse order, and must close.
class Party {
 public:
  explicit Party(const PartyOptions& options = {});
  Party(const Party&) = delete;
  Party& operator=(const Party&) = delete;
  ~Party() { close_all(); }

  template <typename Handle>
  Handle* own(Handle* handle) {
    handles_.push_back(&handle->fid);
    return handle;
  }
  void close(fid* handle);
  void close_all();

  fid_ep* open_endpoint();
  std::string name(fid_ep* of = nullptr) const;
  fi_addr_t insert(const std::string& address) const;
  std::uint64_t expose(void* start, std::size_t size,
                       std::uint64_t access = FI_REMOTE_READ | FI_REMOTE_WRITE,
                       std::uint64_t key = 0);

  /// Repeats a call for as long as it returns -FI_EAGAIN. It must then succeed.
  void post(const std::function<ssize_t()>& call) const;
  /// The next entry of `queue`, failed or not.
  fi_cq_err_entry next(fi_addr_t* source = nullptr) const;
  bool has_no_entry() const;
  /// Waits for the next event, which must be of this kind.
  fi_eq_entry next_event(std::uint32_t kind) const;

  Info info{nullptr, fi_freeinfo};
  fid_fabric* fabric = nullptr;
  fid_domain* domain = nullptr;
  fid_wait* wait_set = nullptr;
  fid_eq* events = nullptr;
  fid_av* vector = nullptr;
  fid_cq* queue = nullptr;
  fid_cq* transmit_queue = nullptr;  ///< The same, unless separate_queues.
  fid_cntr* counter = nullptr;
  fid_ep* endpoint = nullptr;

 private:
  void open_queues();

  PartyOptions options_;
  std::vector<fid*> handles_;
};

/// Two parties, each of which knows the other as address 0.
struct Pair {
  explicit Pair(const PartyOptions& options = {}) : a(options), b(options) {
    a.insert(b.name());
    b.insert(a.name());
  }
  Party a;
  Party b;
};

inline std::uint64_t address_of(const void* memory) {
  return reinterpret_cast<std::uintptr_t>(memory);
}

}  // namespace weft::ofi_test
