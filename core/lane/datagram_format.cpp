#include "core/lane/datagram_format.hpp"

#include "core/lane/signal.hpp"

namespace weft::lane {
namespace {

bool body_fits(DatagramKind kind, ByteView body) {
  const std::size_t size = body.size();
  switch (kind) {
    case DatagramKind::frame:
    case DatagramKind::piece:
      return size > 0;
    case DatagramKind::signal:
    case DatagramKind::hint:
      return size == sizeof(Signal);
    case DatagramKind::acknowledgement:
      return size == sizeof(Acknowledgement);
    case DatagramKind::management:
      return size == management_size;
    case DatagramKind::path_probe:
      return size == sizeof(PathProbe) && load<PathProbe>(body.data()).well_formed();
    case DatagramKind::probe:
    case DatagramKind::reset:
      return size == 0;
  }
  return false;
}

}  // namespace

Verdict parse_datagram(ByteView bytes, std::uint64_t cookie, Datagram& datagram) {
  DatagramHeader& header = datagram.header;
  if (!take(bytes, header)) return Verdict::malformed;
  if (header.cookie != cookie) return Verdict::stranger;
  if (header.version != protocol_version) return Verdict::other_version;

  datagram.introduction = nullptr;
  if ((header.flags & DatagramHeader::has_introduction) != 0) [[unlikely]] {
    datagram.introduction = bytes.data();
    Introduction introduction;
    const EndpointAddress& sender = introduction.address;
    if (!take(bytes, introduction) || !sender.well_formed() || !sender.has_port() ||
        sender.endpoint != header.sender) {
      return Verdict::malformed;
    }
  }
  datagram.body = bytes;
  return body_fits(header.kind, bytes) ? Verdict::valid : Verdict::malformed;
}

}  // namespace weft::lane
