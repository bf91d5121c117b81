#include "plugin/mpi/runtime.hpp"

#include <chrono>
#include <memory>
#include <thread>

#include "plugin/mpi/communicator.hpp"
#include "plugin/mpi/host.hpp"

namespace weft::mpi {
namespace {

using Attribute = std::shared_ptr<Communicator>;

/// Never destroyed: MPI may end in an exit handler.
std::atomic<Runtime*> only_runtime = nullptr;

}  // namespace

void Runtime::start(Agreement agreement) { only_runtime = new Runtime(std::move(agreement)); }

Runtime* Runtime::get() {
  Runtime* runtime = only_runtime;
  return runtime == nullptr || runtime->finalized_ ? nullptr : runtime;
}

Runtime::Runtime(Agreement agreement) : agreement_(std::move(agreement)) {
  if (agreement_.may_broadcast) {
    check(PMPI_Comm_dup(MPI_COMM_WORLD, &private_world_));
    check(PMPI_Comm_set_errhandler(private_world_, MPI_ERRORS_RETURN));
  }
  const auto on_free = [](MPI_Comm, int, void* communicator, void*) -> int {
    const std::unique_ptr<Attribute> attribute(static_cast<Attribute*>(communicator));
    (*attribute)->forget_handle();
    return MPI_SUCCESS;
  };
  check(PMPI_Comm_create_keyval(MPI_COMM_NULL_COPY_FN, on_free, &key_, nullptr));

  // MPI_Finalize begins by deleting the attributes of MPI_COMM_SELF, in every language.
  const auto on_finalize = [](MPI_Comm, int, void* runtime, void*) -> int {
    static_cast<Runtime*>(runtime)->finalize();
    return MPI_SUCCESS;
  };
  int hook = MPI_KEYVAL_INVALID;
  check(PMPI_Comm_create_keyval(MPI_COMM_NULL_COPY_FN, on_finalize, &hook, nullptr));
  check(PMPI_Comm_set_attr(MPI_COMM_SELF, hook, this));
  check(PMPI_Comm_free_keyval(&hook));
}

Communicator& Runtime::communicator(MPI_Comm handle) {
  void* known = nullptr;
  int found = 0;
  check(PMPI_Comm_get_attr(handle, key_, &known, &found));
  if (found != 0) return **static_cast<Attribute*>(known);

  auto made = std::make_unique<Attribute>(std::make_shared<Communicator>(*this, handle));
  check(PMPI_Comm_set_attr(handle, key_, made.get()));
  return **made.release();
}

int Runtime::take_tag() {
  const std::lock_guard lock(mutex_);
  if (free_tags_.empty()) return tags_++;
  const int tag = free_tags_.back();
  free_tags_.pop_back();
  return tag;
}

void Runtime::give_back_tag(int tag) {
  const std::lock_guard lock(mutex_);
  free_tags_.push_back(tag);
}

void Runtime::finalize() {
  finalized_ = true;
  // Without a time limit: another rank may compute for hours, and then need a repair.
  for (HostProgress host; !pool().drained(); host.step()) {
    std::this_thread::sleep_for(std::chrono::microseconds(50));
  }
  pool_.reset();
  if (private_world_ != MPI_COMM_NULL) PMPI_Comm_free(&private_world_);
  PMPI_Comm_free_keyval(&key_);
}

}  // namespace weft::mpi
