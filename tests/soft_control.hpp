#pragma once

// For tests that run under `weft soft`, which puts `weft` on the PATH.

#include <array>
#include <cstdint>
#include <cstdio>
#include <cstdlib>
#include <stdexcept>
#include <string>

namespace weft::test {

/// Runs `weft soft-control ARGUMENTS`.
inline void soft_control(const std::string& arguments) {
  const std::string command = "weft soft-control " + arguments;
  if (std::system(command.c_str()) != 0) throw std::runtime_error(command + " failed");
}

/// What a jq expression, such as ".sends.ud", gives for the fabric's counters.
inline std::uint64_t fabric_counter(const std::string& expression) {
  const std::string command = "weft soft-control counters | jq '" + expression + "'";
  std::FILE* const output = ::popen(command.c_str(), "r");
  std::array<char, 32> line{};
  const bool has_line = output != nullptr && std::fgets(line.data(), line.size(), output);
  if (output == nullptr || ::pclose(output) != 0 || !has_line)
    throw std::runtime_error(command + " failed");
  return std::stoull(line.data());
}

}  // namespace weft::test
