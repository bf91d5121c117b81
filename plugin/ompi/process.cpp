#include "plugin/ompi/process.hpp"

#include <fmt/core.h>

#include "plugin/ompi/error.hpp"
#include "plugin/ompi/host/entry.h"

namespace weft::ompi {

Result<> Process::open(bool threaded) {
  auto process = std::make_unique<Process>();
  Result<Endpoint> endpoint = Endpoint::open({.addresses = &process->directory_.addresses(),
                                              .regions = &process->regions_,
                                              .thread_safe = threaded});
  if (!endpoint) return tl::unexpected(endpoint.error());
  if (!Directory::publish(endpoint->address())) {
    return tl::unexpected(
        Error{Status::system_error, "the launcher does not take this process's address"});
  }
  endpoint->set_peer_names(
      [&directory = process->directory_](PeerId peer) { return directory.describe(peer); });
  process->endpoint_ = std::move(*endpoint);
  record_route(MpiRoute::native);
  process->monitor_.emplace(*process->endpoint_, process->directory_.addresses(), &process->view_);
  threaded_ = threaded;
  open_ = process.release();
  return {};
}

void Process::close() {
  const std::unique_ptr<Process> closing(std::exchange(open_, nullptr));
  if (!closing) return;
  closing->monitor_.reset();
  closing->endpoint_.reset();  // Before the tables that it uses.
}

std::size_t Process::progress_fully() {
  Uninitialised<Completion> completions;
  const std::size_t count = endpoint_->poll(completions.items);
  for (const Completion& completion : std::span(completions.items.data(), count)) {
    if (completion.context == nullptr) continue;  // An inject whose peer's failure is logged.
    static_cast<Completer*>(completion.context)
        ->end(completion.status,
              {.length = completion.length, .data = completion.data, .tag = completion.tag});
  }
  return count;
}

int Process::error_code(Status status, PeerId peer) {
  if (status == Status::truncated) return MPI_ERR_TRUNCATE;
  if (status == Status::access_denied) return MPI_ERR_RMA_RANGE;
  const std::string name = directory_.describe(peer);
  const std::string failure = endpoint_->failure(peer);
  if (name.empty()) return directory_.error_code(std::string(to_string(status)));
  // A peer that was never addressed had no name yet when it failed.
  if (failure.find(name) != std::string::npos) return directory_.error_code(failure);
  return directory_.error_code(
      fmt::format("{}: {}", name, failure.empty() ? to_string(status) : failure));
}

}  // namespace weft::ompi

using weft::ompi::Process;

bool weft_open(bool threaded) noexcept {
  return MPI_SUCCESS == weft::ompi::code_of([&] {
           const weft::Result<> opened = Process::open(threaded);
           if (!opened) weft_log_error(opened.error().message.c_str());
           return opened ? MPI_SUCCESS : MPI_ERR_OTHER;
         });
}

void weft_close() noexcept {
  weft_coll_close();  // Open MPI closes that component later, but it uses the endpoint.
  Process::close();
}

bool weft_is_open() noexcept { return Process::is_open(); }

int weft_progress() noexcept { return static_cast<int>(Process::get().progress()); }

void weft_log_error(const char* text) noexcept { weft::log_line(weft::LogLevel::error, text); }
