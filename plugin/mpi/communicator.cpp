#include "plugin/mpi/communicator.hpp"

#include <stdexcept>

#include "plugin/mpi/host.hpp"

namespace weft::mpi {
namespace {

class HostReduction final : public Reduction {
 public:
  HostReduction(MPI_Datatype type, std::size_t size, MPI_Op op) : type_(type), op_(op) {
    int answer = 0;
    check(PMPI_Op_commutative(op, &answer));
    element_size = size;
    commutes = answer != 0;
  }

  void combine(const std::byte* left, std::byte* right, std::size_t count) const override {
    if (PMPI_Reduce_local(left, right, static_cast<int>(count), type_, op_) != MPI_SUCCESS) {
      throw std::invalid_argument("the operation of an MPI_Allreduce does not apply to its type");
    }
  }

 private:
  MPI_Datatype type_;
  MPI_Op op_;
};

bool is_intercommunicator(MPI_Comm handle) {
  int answer = 0;
  check(PMPI_Comm_test_inter(handle, &answer));
  return answer != 0;
}

}  // namespace

Communicator::Communicator(Runtime& runtime, MPI_Comm handle)
    : handle_(handle),
      rank_(rank_in(handle)),
      size_(size_of(handle)),
      is_served_(!is_intercommunicator(handle)),
      messenger_(runtime, handle),
      team_(runtime.pool(), {.messenger = &messenger_,
                             .size = static_cast<std::uint32_t>(size_),
                             .self = static_cast<std::uint32_t>(rank_),
                             .policy = runtime.agreement().policy}) {}

bool Communicator::barrier() {
  if (!accepts({})) return false;
  run({});
  return true;
}

std::size_t Communicator::size_of_broadcast(const Message& message, int root) const {
  return is_served_ && root >= 0 && root < size_ ? message.size().value_or(0) : 0;
}

bool Communicator::broadcast(const Message& message, int root) {
  Collective call{Collective::Kind::broadcast, size_of_broadcast(message, root),
                  static_cast<std::uint32_t>(root)};
  if (!accepts(call)) return false;
  const MessageBytes bytes(message, call.size, handle_);
  if (rank_ == root) bytes.gather();
  call.result = bytes.bytes().data();
  run(call);
  if (rank_ != root) bytes.scatter();
  return true;
}

// MPI has all ranks pass the same type here.
bool Communicator::allreduce(const void* input, const Message& result, MPI_Op op) {
  const std::size_t size = result.size().value_or(0);
  if (size == 0 || op == MPI_OP_NULL || op == MPI_REPLACE || op == MPI_NO_OP || input == nullptr ||
      result.buffer == nullptr || !is_plain(result.type)) {
    return false;
  }
  const HostReduction reduction(result.type, size / result.count, op);
  const Collective call{
      .kind = Collective::Kind::allreduce,
      .size = size,
      .reduction = &reduction,
      .result = static_cast<std::byte*>(result.buffer),
      .input = input == MPI_IN_PLACE ? nullptr : static_cast<const std::byte*>(input)};
  if (!accepts(call)) return false;
  run(call);
  return true;
}

bool Communicator::allgather(const Message& input, const Message& block) {
  const Message all{block.buffer, block.count * size_, block.type};
  Collective call{Collective::Kind::allgather, all.size().value_or(0)};
  const bool in_place = input.buffer == MPI_IN_PLACE;
  if ((!in_place && input.size() != block.size()) || !accepts(call)) return false;
  const MessageBytes result(all, call.size, handle_);
  const MessageBytes own(in_place ? block.repetition(rank_) : input, call.size / size_, handle_);
  own.gather();
  call.result = result.bytes().data();
  call.input = own.bytes().data();
  run(call);
  result.scatter();
  return true;
}

bool Communicator::accepts(const Collective& call) {
  if (!is_served_ || (call.size == 0 && call.kind != Collective::Kind::barrier)) return false;
  const bool accepted = team_.accepts(call);
  messenger_.end_progress();
  return accepted;
}

void Communicator::run(const Collective& call) {
  const Status status = team_.run(call);
  messenger_.end_progress();
  if (status != Status::ok) throw CallFailed{error_class_of(status)};
}

int error_class_of(Status status) {
  if (status == Status::truncated) return MPI_ERR_TRUNCATE;
  return status == Status::invalid_argument ? MPI_ERR_ROOT : MPI_ERR_OTHER;
}

}  // namespace weft::mpi
