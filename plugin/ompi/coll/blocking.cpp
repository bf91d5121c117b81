// The blocking collectives. Ranks may pass different types, so only sizes in bytes decide who
// serves a call. An empty one does not count, since some ranks may return before they get here.
#include "plugin/ompi/coll/packed_buffer.hpp"
#include "plugin/ompi/coll/teams.hpp"
#include "plugin/ompi/communicator.hpp"
#include "plugin/ompi/error.hpp"
#include "plugin/ompi/host/entry.h"
#include "plugin/ompi/process.hpp"

namespace weft::ompi {
namespace {

class HostReduction final : public Reduction {
 public:
  HostReduction(MPI_Datatype type, MPI_Op op) : type_(type), op_(op) {
    element_size = weft_host_type_size(type);
    commutes = weft_host_commutes(op);
  }

  void combine(const std::byte* left, std::byte* right, std::size_t count) const override {
    weft_host_reduce(left, right, static_cast<int>(count), type_, op_);
  }

 private:
  MPI_Datatype type_;
  MPI_Op op_;
};

/// `run` gives the team's status, if that accepts the call.
template <typename Run>
[[gnu::always_inline]] inline int offer(const Collective& call, MPI_Comm communicator, void** state,
                                        Run run) {
  if (call.size == 0 && call.kind != Collective::Kind::barrier) return weft_not_served;
  CommunicatorTeam& ranks = CommunicatorTeam::of(communicator, state);
  if (!ranks.team().accepts(call)) return weft_not_served;
  const CollectiveActivity::Running running(ranks.team(), communicator);
  return ranks.error_code(run(ranks));
}

}  // namespace
}  // namespace weft::ompi

using namespace weft::ompi;
using weft::Collective;

const char* weft_coll_enter(MPI_Comm communicator, const char* name) noexcept {
  return Process::is_open() ? Communicator::of(communicator).activity().enter(name) : nullptr;
}

void weft_coll_leave(MPI_Comm communicator, const char* outer) noexcept {
  if (Process::is_open()) Communicator::of(communicator).activity().leave(outer);
}

int weft_coll_barrier(MPI_Comm communicator, void** state) noexcept {
  return code_of([&] {
    const Collective call;
    return offer(call, communicator, state,
                 [&](CommunicatorTeam& ranks) { return ranks.team().run(call); });
  });
}

int weft_coll_broadcast(void* buffer, size_t count, MPI_Datatype type, int root,
                        MPI_Comm communicator, void** state) noexcept {
  return code_of([&] {
    Collective call{Collective::Kind::broadcast, count * weft_host_type_size(type),
                    static_cast<std::uint32_t>(root)};
    return offer(call, communicator, state, [&](CommunicatorTeam& ranks) {
      const PackedBuffer bytes(buffer, count, type);
      if (ranks.rank() == root) bytes.pack();
      call.result = bytes.data();
      const weft::Status status = ranks.team().run(call);
      if (ranks.rank() != root && status == weft::Status::ok) bytes.unpack();
      return status;
    });
  });
}

// MPI has all ranks pass the same type here.
int weft_coll_allreduce(const void* input, void* output, size_t count, MPI_Datatype type, MPI_Op op,
                        MPI_Comm communicator, void** state) noexcept {
  if (!weft_host_is_contiguous(type, 2) || weft_host_true_lower_bound(type) != 0)
    return weft_not_served;
  return code_of([&] {
    const HostReduction reduction(type, op);
    const Collective call{
        .kind = Collective::Kind::allreduce,
        .size = count * reduction.element_size,
        .reduction = &reduction,
        .result = static_cast<std::byte*>(output),
        .input = input == MPI_IN_PLACE ? nullptr : static_cast<const std::byte*>(input)};
    return offer(call, communicator, state,
                 [&](CommunicatorTeam& ranks) { return ranks.team().run(call); });
  });
}

int weft_coll_allgather(const void* input, size_t input_count, MPI_Datatype input_type,
                        void* output, size_t count, MPI_Datatype type, MPI_Comm communicator,
                        void** state) noexcept {
  return code_of([&] {
    const std::size_t block = count * weft_host_type_size(type);
    if (input != MPI_IN_PLACE && input_count * weft_host_type_size(input_type) != block) {
      throw MpiError{MPI_ERR_TRUNCATE};
    }
    const std::size_t members = weft_host_remote_size(communicator);
    Collective call{Collective::Kind::allgather, block * members};
    return offer(call, communicator, state, [&](CommunicatorTeam& ranks) {
      const PackedBuffer result(output, count * members, type);
      const auto in_place =
          reinterpret_cast<std::uintptr_t>(output) + ranks.rank() * count * weft_host_extent(type);
      const PackedBuffer own = input == MPI_IN_PLACE
                                   ? PackedBuffer(reinterpret_cast<void*>(in_place), count, type)
                                   : PackedBuffer(input, input_count, input_type);
      own.pack();
      call.result = result.data();
      call.input = own.data();
      const weft::Status status = ranks.team().run(call);
      if (status == weft::Status::ok) result.unpack();
      return status;
    });
  });
}
