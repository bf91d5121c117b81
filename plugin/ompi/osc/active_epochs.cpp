#include "plugin/ompi/osc/active_epochs.hpp"

#include <algorithm>
#include <numeric>

#include "plugin/ompi/error.hpp"
#include "plugin/ompi/host/entry.h"

namespace weft::ompi {

void ActiveEpochs::notify(int rank, Tag tag) {
  check(weft_pml_send(nullptr, 0, MPI_BYTE, rank, tag, weft_standard_send,
                      targets_.communicator().handle()));
}

void ActiveEpochs::await(int rank, Tag tag) {
  check(weft_pml_receive(nullptr, 0, MPI_BYTE, rank, tag, targets_.communicator().handle(),
                         MPI_STATUS_IGNORE));
}

void ActiveEpochs::barrier() {
  const std::int64_t count = targets_.count();
  const int rank = targets_.communicator().rank();
  for (std::int64_t distance = 1; distance < count; distance *= 2) {
    notify(static_cast<int>((rank + distance) % count), barrier_tag);
    await(static_cast<int>((rank + count - distance) % count), barrier_tag);
  }
}

// A rank whose own operation has failed still takes part, so that the others do not hang.
void ActiveEpochs::fence(int assertions) {
  if (accessing_) throw MpiError{MPI_ERR_RMA_SYNC};
  const int flushed = code_of([&] { targets_.flush_all(); });
  barrier();
  fenced_ = (assertions & MPI_MODE_NOSUCCEED) == 0;
  check(flushed);
}

std::vector<int> ActiveEpochs::ranks_of(MPI_Group group) const {
  int size = 0;
  check(PMPI_Group_size(group, &size));
  std::vector<int> in_group(size);
  std::iota(in_group.begin(), in_group.end(), 0);
  std::vector<int> in_window(size);
  MPI_Group all = MPI_GROUP_NULL;
  check(PMPI_Comm_group(targets_.communicator().handle(), &all));
  const int code = PMPI_Group_translate_ranks(group, size, in_group.data(), all, in_window.data());
  PMPI_Group_free(&all);
  check(code);
  if (std::ranges::count(in_window, MPI_UNDEFINED) != 0) throw MpiError{MPI_ERR_GROUP};
  std::ranges::sort(in_window);
  return in_window;
}

void ActiveEpochs::start(MPI_Group group, int assertions) {
  if (accessing_) throw MpiError{MPI_ERR_RMA_SYNC};
  accessed_ = ranks_of(group);
  if ((assertions & MPI_MODE_NOCHECK) == 0) {
    for (const int rank : accessed_) await(rank, posted_tag);
  }
  leave_fence();
  accessing_ = true;
}

void ActiveEpochs::complete() {
  if (!accessing_.exchange(false)) throw MpiError{MPI_ERR_RMA_SYNC};
  const int flushed = code_of([&] { targets_.flush_all(); });
  for (const int rank : accessed_) notify(rank, completed_tag);
  check(flushed);
}

void ActiveEpochs::post(MPI_Group group, int assertions) {
  if (exposing_) throw MpiError{MPI_ERR_RMA_SYNC};
  for (const int rank : ranks_of(group)) {
    check(weft_pml_ireceive(nullptr, 0, MPI_BYTE, rank, completed_tag,
                            targets_.communicator().handle(),
                            &completions_.emplace_back(MPI_REQUEST_NULL)));
    if ((assertions & MPI_MODE_NOCHECK) == 0) notify(rank, posted_tag);
  }
  exposing_ = true;
}

bool ActiveEpochs::test() {
  if (!exposing_) throw MpiError{MPI_ERR_RMA_SYNC};
  while (!completions_.empty()) {
    if (!weft_host_is_complete(completions_.back())) return false;
    const int code = weft_host_status_of(completions_.back())->MPI_ERROR;
    weft_host_free_request(&completions_.back());
    completions_.pop_back();
    check(code);
  }
  exposing_ = false;
  return true;
}

void ActiveEpochs::wait() {
  Process::get().progress_until([this] { return test(); });
}

}  // namespace weft::ompi
