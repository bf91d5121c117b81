#include "core/lane/datagram_format.hpp"

#include "core/lane/frame.hpp"

namespace weft::lane {
namespace {

bool body_fits(DatagramKind kind, std::size_t size) {
  switch (kind) {
    case DatagramKind::frame:
      return size > 0;
    case DatagramKind::signal:
      return size == sizeof(Signal);
    case DatagramKind::acknowledgement:
      return size == sizeof(Acknowledgement);
    case DatagramKind::management:
      return size == management_size;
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

  datagram.address = nullptr;
  if ((header.flags & DatagramHeader::has_address) != 0) [[unlikely]] {
    datagram.address = bytes.data();
    EndpointAddress sender;
    if (!take(bytes, sender) || !sender.well_formed() || !sender.has_port() ||
        sender.endpoint != header.sender) {
      return Verdict::malformed;
    }
  }
  datagram.body = bytes;
  return body_fits(header.kind, bytes.size()) ? Verdict::valid : Verdict::malformed;
}

}  // namespace weft::lane
