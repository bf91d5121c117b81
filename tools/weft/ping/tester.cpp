#include "tools/weft/ping/tester.hpp"

#include <cerrno>
#include <csignal>
#include <system_error>

#include "tools/weft/display.hpp"

namespace weft::tool {
namespace {

volatile std::sig_atomic_t interrupt_seen = 0;

std::byte pattern_byte(std::size_t position, std::uint64_t sequence) {
  return static_cast<std::byte>('!' + (position + position / 89 + 7 * sequence) % 89);
}

}  // namespace

void must_succeed(bool succeeded, std::string_view action) {
  if (succeeded) return;
  const int error = errno;
  stop(Status::system_error, "cannot {}: {}{}", action, std::generic_category().message(error),
       error == ENOMEM ? "; check `ulimit -l`" : "");
}

int run_tester(const std::function<void()>& test) {
  try {
    test();
    return 0;
  } catch (const Error& error) {
    return show_error(error);
  }
}

void catch_interrupt() {
  struct sigaction action = {};
  action.sa_handler = [](int) { interrupt_seen = 1; };
  action.sa_flags = SA_RESETHAND;
  ::sigaction(SIGINT, &action, nullptr);
}

bool interrupted() { return interrupt_seen != 0; }

void require_range(std::string_view option, double value, double least, double most) {
  if (value >= least && value <= most) return;
  stop(Status::invalid_argument, "{} must be from {} to {}, not {}", option, least, most, value);
}

void fill_pattern(std::span<std::byte> data, std::uint64_t sequence) {
  for (std::size_t at = 0; at < data.size(); ++at) data[at] = pattern_byte(at, sequence);
}

void check_pattern(std::span<const std::byte> data, std::size_t size, std::uint64_t sequence) {
  if (data.size() != size) {
    stop(Status::protocol_error, "message {} has {} bytes instead of {}", sequence, data.size(),
         size);
  }
  for (std::size_t at = 0; at < size; ++at) {
    if (data[at] == pattern_byte(at, sequence)) continue;
    stop(Status::protocol_error, "message {} is corrupt at byte {}", sequence, at);
  }
}

}  // namespace weft::tool
