#include "plugin/ompi/communicator.hpp"

#include "plugin/ompi/error.hpp"
#include "plugin/ompi/host/entry.h"
#include "plugin/ompi/process.hpp"

namespace weft::ompi {

Communicator::Communicator(MPI_Comm handle)
    : entries_(static_cast<std::uint64_t*>(
          std::calloc(std::max(weft_host_remote_size(handle), 1), sizeof(std::uint64_t)))),
      context_(std::uint64_t{weft_host_own_context(handle)} << 32),
      rank_(weft_host_own_rank(handle)),
      handle_(handle) {
  if (entries_ == nullptr) throw std::bad_alloc();
}

std::uint64_t Communicator::resolve(int rank) {
  Directory& directory = Process::get().directory();
  const PeerId peer = directory.find(weft_host_name_of(handle_, rank));
  const std::uint32_t context = directory.context_at(handle_, rank, peer);
  const std::uint64_t entry = std::uint64_t{context} << 32 | (peer + 1);
  std::atomic_ref(entries_.get()[rank]).store(entry, std::memory_order_release);
  return entry;
}

int Communicator::error_code(Status status, int rank) noexcept {
  const bool is_rank = rank >= 0 && rank < weft_host_remote_size(handle_);
  return code_of(
      [&] { return Process::get().error_code(status, is_rank ? peer(rank) : any_peer); });
}

}  // namespace weft::ompi

int weft_pml_add_communicator(MPI_Comm communicator) noexcept {
  return weft::ompi::code_of([&] {
    weft_host_set_communicator_state(communicator, new weft::ompi::Communicator(communicator));
  });
}

int weft_pml_remove_communicator(MPI_Comm communicator) noexcept {
  delete static_cast<weft::ompi::Communicator*>(weft_host_communicator_state(communicator));
  weft_host_set_communicator_state(communicator, nullptr);
  return MPI_SUCCESS;
}
