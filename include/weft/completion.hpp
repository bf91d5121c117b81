#pragma once

#include <atomic>
#include <cstddef>
#include <cstdint>

#include "weft/address.hpp"
#include "weft/error.hpp"

namespace weft {

enum class Operation : std::uint8_t {
  // Reported on the send queue.
  send,
  tagged_send,
  read,
  write,
  atomic,
  fetching_atomic,
  // Reported on the receive queue.
  receive,
  tagged_receive,
  remote_write,  ///< A peer's write or atomic; reported only if it carries data.
  remote_read,   ///< A peer's read or fetching atomic; only ever counted.
};

inline constexpr std::size_t operation_count = 10;

struct Completion {
  void* context = nullptr;
  void* buffer = nullptr;  ///< Where a received message starts.
  std::size_t length = 0;  ///< Bytes delivered; for a peek, the message's length.
  std::uint64_t data = 0;  ///< The sender's data word, if `has_data`.
  std::uint64_t tag = 0;
  PeerId peer = any_peer;    ///< The sender of a received message, or the peer that failed.
  std::size_t overflow = 0;  ///< With Status::truncated, the bytes that did not fit.
  Operation operation = Operation::send;
  Status status = Status::ok;
  bool has_data = false;
  bool released = false;   ///< A multi-receive buffer is no longer in use.
  bool by_atomic = false;  ///< Set for Operation::remote_write alone: it was an atomic.
};

/// The success of a tagged send or receive, in the fewest words. The layout and the values of
/// `kind` are those of libfabric's tagged entries, so that a provider need not copy it.
struct Receipt {
  enum class Kind : std::uint64_t { sent = 0x808, received = 0x408, received_with_data = 0x20408 };

  void* context = nullptr;
  Kind kind = Kind::sent;
  std::size_t length = 0;
  void* buffer = nullptr;
  std::uint64_t data = 0;
  std::uint64_t tag = 0;
};

/// An endpoint's completion queues. They grow as needed and never overflow.
enum class Queues : std::uint8_t { send = 1, receive = 2, both = 3 };

/// Counts operations as they end, whether or not they are reported on a queue.
struct Counter {
  std::atomic<std::uint64_t> succeeded{0};
  std::atomic<std::uint64_t> failed{0};
};

}  // namespace weft
