#pragma once

#include <gtest/gtest.h>

#include <span>
#include <stdexcept>
#include <string>
#include <vector>

#include "weft/error.hpp"

namespace weft::testing {

/// The value, or an exception that fails the test with the error's message.
template <typename Value>
Value value_of(Result<Value> result) {
  if (!result) throw std::runtime_error(result.error().message);
  if constexpr (!std::is_void_v<Value>) return std::move(*result);
}

inline ::testing::AssertionResult is_error(const Error& error, Status status,
                                           std::string_view words) {
  if (error.status == status && error.message.find(words) != std::string::npos) {
    return ::testing::AssertionSuccess();
  }
  return ::testing::AssertionFailure() << to_string(error.status) << ": " << error.message;
}

template <typename Value>
::testing::AssertionResult fails(const Result<Value>& result, Status status,
                                 std::string_view words) {
  if (result) return ::testing::AssertionFailure() << "the call succeeded";
  return is_error(result.error(), status, words);
}

inline std::span<const std::byte> as_data(std::string_view text) {
  return std::as_bytes(std::span(text));
}

/// The text at the start of zero-padded bytes.
inline std::string as_text(std::span<const std::byte> data) {
  std::string text(reinterpret_cast<const char*>(data.data()), data.size());
  return text.substr(0, text.find('\0'));
}

}  // namespace weft::testing
