// Has callgrind collect either the sending or the receiving of small messages. One process holds
// both ends, so each message is there at the first poll and no idle poll is counted.
#include <valgrind/callgrind.h>

#include <cstdio>
#include <cstdlib>
#include <stdexcept>
#include <string_view>

#include "tests/bench/instructions.hpp"

namespace {

template <typename Step>
void collect_if(bool wanted, Step step) {
  if (wanted) CALLGRIND_TOGGLE_COLLECT;
  step();
  if (wanted) CALLGRIND_TOGGLE_COLLECT;
}

void exchange(weft::bench::Loopback& link, std::uint64_t value, std::string_view collected) {
  std::uint64_t received = 0;
  collect_if(collected == "receive", [&] { link.post(received); });
  collect_if(collected == "send", [&] { link.inject(value); });
  collect_if(collected == "receive", [&] { link.complete(); });
  link.progress_sender();
  if (received != value) throw std::runtime_error("wrong data");
}

}  // namespace

int main(int argc, char** argv) try {
  if (argc != 4) throw std::runtime_error("usage: count_instructions weft|ucx send|receive COUNT");
  const auto link =
      std::string_view(argv[1]) == "ucx" ? weft::bench::open_ucx() : weft::bench::open_weft();
  for (std::uint64_t i = 1; i <= 500; ++i) exchange(*link, i, "nothing");
  for (std::uint64_t i = std::strtoull(argv[3], nullptr, 10); i > 0; --i) {
    exchange(*link, i, argv[2]);
  }
  return 0;
} catch (const std::exception& error) {
  std::fprintf(stderr, "%s\n", error.what());
  return 1;
}
