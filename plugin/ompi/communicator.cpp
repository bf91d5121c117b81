#include "plugin/ompi/communicator.hpp"

#include <array>
#include <mutex>
#include <set>

#include "plugin/ompi/error.hpp"
#include "plugin/ompi/host/entry.h"
#include "plugin/ompi/process.hpp"

namespace weft::ompi {
namespace {

/// Folds the extended context ids of communicators that were made from groups into the upper half
/// of the contexts. Every process gets the same result with no exchange, where Open MPI's own
/// translation fails under some launchers. Ids whose first words count up never collide, and
/// others once in 2^31 pairs, which is refused.
class ExtendedContexts {
 public:
  static constexpr std::uint32_t mark = 1U << 31;

  std::uint32_t take(const std::array<std::uint64_t, 2>& id) {
    constexpr std::uint64_t golden = 0x9e3779b97f4a7c15;
    const std::uint64_t mixed = (id[1] ^ id[1] >> 32) * golden;
    const std::uint32_t context = mark | static_cast<std::uint32_t>(id[0] + (mixed >> 32));
    const std::lock_guard lock(mutex_);
    if (in_use_.insert(context).second) return context;
    Process::get().directory().refuse(
        "a new communicator's context id collides with that of another; make it once more");
  }
  void give_back(std::uint32_t context) {
    const std::lock_guard lock(mutex_);
    in_use_.erase(context);
  }

 private:
  std::mutex mutex_;
  std::set<std::uint32_t> in_use_;
};

ExtendedContexts& extended_contexts() {
  static auto* const only = new ExtendedContexts;  // MPI may end in an exit handler.
  return *only;
}

struct Registry {
  static Registry& get() {
    static auto* const only = new Registry;  // MPI may end in an exit handler.
    return *only;
  }

  std::mutex mutex;
  std::set<std::pair<std::uint32_t, Communicator*>> communicators;
};

}  // namespace

Communicator::Communicator(MPI_Comm handle)
    : entries_(static_cast<std::uint32_t*>(
          std::calloc(std::max(weft_host_remote_size(handle), 1), sizeof(std::uint32_t)))),
      rank_(weft_host_own_rank(handle)),
      handle_(handle),
      first_process_(weft_host_remote_size(handle) > 0 ? weft_host_name_of(handle, 0) : 0) {
  if (entries_ == nullptr) throw std::bad_alloc();
  // There is always a way to this process itself, so even its first message may be injected.
  if (rank() < weft_host_remote_size(handle) &&
      weft_host_name_of(handle, rank()) == weft_host_own_name()) {
    resolve(rank());
  }
  std::array<std::uint64_t, 2> id{};
  const bool is_extended = weft_host_context_id(handle, id.data());
  context_ = (is_extended ? extended_contexts().take(id) : id[0]) << 32;
  const std::lock_guard lock(Registry::get().mutex);
  Registry::get().communicators.emplace(context(), this);
}

void Communicator::for_each(const std::function<void(Communicator&)>& visit) {
  const std::lock_guard lock(Registry::get().mutex);
  for (const auto& [context, communicator] : Registry::get().communicators) visit(*communicator);
}

// The context will be used again, so messages that nobody has received must go with it.
void Communicator::discard_messages() const {
  const auto discard_one = [&](void* context) {
    return Process::get().endpoint().receive({any_peer,
                                              {},
                                              context_,
                                              UINT32_MAX,
                                              context,
                                              Flags::tagged | Flags::peek | Flags::discard});
  };
  Process::get().progress();
  while (Waiter().run(discard_one) == Status::ok) {
  }
}

Communicator::~Communicator() {
  if (Process::is_open()) discard_messages();
  if ((context() & ExtendedContexts::mark) != 0) extended_contexts().give_back(context());
  const std::lock_guard lock(Registry::get().mutex);
  Registry::get().communicators.erase({context(), this});
}

PeerId Communicator::resolve(int rank) {
  const PeerId peer = Process::get().directory().find(weft_host_name_of(handle_, rank));
  std::atomic_ref(entries_.get()[rank]).store(peer + 1, std::memory_order_release);
  return peer;
}

int Communicator::error_code(Status status, int rank) noexcept {
  const bool is_rank = rank >= 0 && rank < weft_host_remote_size(handle_);
  return code_of(
      [&] { return Process::get().error_code(status, is_rank ? peer(rank) : any_peer); });
}

}  // namespace weft::ompi

int weft_pml_add_communicator(MPI_Comm communicator) noexcept {
  return weft::ompi::code_of([&] {
    weft_host_set_communicator_state(
        communicator, std::make_unique<weft::ompi::Communicator>(communicator).release());
  });
}

int weft_pml_remove_communicator(MPI_Comm communicator) noexcept {
  delete static_cast<weft::ompi::Communicator*>(weft_host_communicator_state(communicator));
  weft_host_set_communicator_state(communicator, nullptr);
  return MPI_SUCCESS;
}
