#include "plugin/ompi/osc/targets.hpp"

namespace weft::ompi {

Targets::Targets(MPI_Comm communicator, const Own& own)
    : communicator_(Communicator::of(communicator)),
      own_(own),
      by_rank_(weft_host_remote_size(communicator)) {
  struct Told {
    WindowPart part;
    SharedMemory::Handle handle;
  };
  const SharedMemory* shared = own.mapped.shared;
  const Told told{own.part, shared != nullptr ? shared->handle() : SharedMemory::Handle{}};
  std::vector<Told> all(by_rank_.size());
  check(PMPI_Allgather(&told, sizeof told, MPI_BYTE, all.data(), sizeof told, MPI_BYTE,
                       communicator));
  parts_.reserve(all.size());
  for (const auto& [part, handle] : all) {
    if (part.unit == 0) throw MpiError{MPI_ERR_NO_MEM};
    if (SharedMemory::is_near(handle)) neighbours_.emplace(count(), handle);
    parts_.push_back(part);
  }
}

Target::Mapped Targets::map(int rank) {
  if (rank == communicator_.rank()) return own_.mapped;
  const auto neighbour = neighbours_.find(rank);
  if (neighbour == neighbours_.end()) return {};
  Result<SharedMemory> mapping = SharedMemory::map(neighbour->second);
  if (!mapping) {
    fall_back("window_mapping",
              "some windows within a node are slower, since their memory cannot be mapped: " +
                  mapping.error().message +
                  ". The ranks of a node need one PID namespace, and access to each other's /proc");
    return {};
  }
  SharedMemory& shared = mappings_.emplace_back(std::move(*mapping));
  return {&shared, own_.is_allocated ? std::optional(shared.data()) : std::nullopt};
}

Target& Targets::open(int rank) {
  communicator_.peer(rank);  // Its first use may make progress, which must not find the lock held.
  const std::lock_guard lock(mutex_);
  if (known(rank) == nullptr) {
    by_rank_[rank] = &used_.emplace_back(*this, rank, parts_[rank], map(rank));
  }
  return *known(rank);
}

}  // namespace weft::ompi
