#pragma once

#include <netinet/in.h>
#include <sys/uio.h>

#include <cstddef>
#include <cstdint>
#include <memory>
#include <optional>
#include <span>

#include "weft/address.hpp"
#include "weft/error.hpp"
#include "weft/export.hpp"
#include "weft/settings.hpp"
#include "weft/statistics.hpp"

namespace weft {

/// Bytes of a port's MTU that Weft's own header takes from each datagram.
inline constexpr std::size_t datagram_header_size = 20;

/// 239.192.0.0, in host byte order. On RoCE all of Weft's groups lie in this /14.
inline constexpr std::uint32_t first_group_address = 0xEFC00000;

struct DatagramOptions {
  const Settings* settings = nullptr;  ///< They choose the port. By default, process_settings().
  std::uint32_t receive_depth = 128;   ///< Datagrams that can wait for poll(); more are lost.
  std::uint32_t send_depth = 32;       ///< Datagrams that can be on their way out.
};

/// A datagram to send. It is copied before the call returns.
struct OutgoingDatagram {
  std::span<const iovec> segments = {};
  std::optional<std::uint64_t> data = {};  ///< A word that is delivered beside the payload.
};

/// A received datagram.
struct Datagram {
  std::span<const std::byte> payload;  ///< Valid until the next poll() or prepare_wait().
  std::optional<std::uint64_t> data;
  bool multicast = false;
};

/// Names a multicast group within the endpoint that joined it.
enum class MulticastGroup : std::uint32_t {};

/// Unreliable datagrams, to one peer or to a multicast group, on a UD queue pair of its own.
///
/// Datagrams may be lost or reordered. One that lacks this endpoint's cookie, or is for a group
/// that it has not joined, is dropped and counted. The caller makes one call at a time. Nothing
/// happens in the background, except that a group that the port has lost is joined again.
class WEFT_API DatagramEndpoint {
 public:
  /// Fails, with the cause, on a host without an active port.
  static Result<DatagramEndpoint> open(const DatagramOptions& options = {});

  DatagramEndpoint(DatagramEndpoint&& other) noexcept;
  DatagramEndpoint& operator=(DatagramEndpoint&& other) noexcept;
  /// Lets accepted datagrams leave, and leaves all groups.
  ~DatagramEndpoint();

  /// An AddressTable accepts it, but only another DatagramEndpoint can reach it.
  const Address& address() const noexcept;

  /// The largest payload: the port's MTU less datagram_header_size. A peer may have
  /// a smaller MTU.
  std::size_t max_size() const noexcept;

  /// Status::ok means that the datagram is on its way; there is no completion. Otherwise
  /// Status::again, too_large, invalid_argument, unreachable or device_error.
  Status send(const Address& destination, const OutgoingDatagram& datagram) noexcept;
  /// Members receive their own datagrams too.
  Status send(MulticastGroup group, const OutgoingDatagram& datagram) noexcept;

  /// Joins the group that the IPv4 multicast address names; an address outside Weft's range is
  /// mapped into it. Waits for the subnet's answer, ten seconds at most, but never for another
  /// member. The queue pair takes the group's qkey, for unicast too. On InfiniBand the port
  /// needs its IPoIB interface up.
  Result<MulticastGroup> join(in_addr group_address);
  Result<> leave(MulticastGroup group);

  /// Fills `out` with waiting datagrams and returns how many. The rest keep waiting. It never
  /// blocks or yields.
  std::size_t poll(std::span<Datagram> out) noexcept;

  /// Call before sleeping on wait_descriptor(). False means that a datagram is already waiting.
  /// After true, the descriptor becomes readable when one arrives.
  bool prepare_wait() noexcept;
  int wait_descriptor() const noexcept;

  /// The port, the traffic on the `ud` lane and the drops.
  Statistics statistics() const;

  class Impl;

 private:
  explicit DatagramEndpoint(std::unique_ptr<Impl> impl);
  std::unique_ptr<Impl> impl_;
};

}  // namespace weft
