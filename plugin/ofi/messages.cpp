// Sends and receives. A direct call builds the core's request on its stack and makes
// one call: it takes no lock, allocates nothing and tests nothing but the status.
#include "plugin/ofi/reliable_endpoint.hpp"
#include "plugin/ofi/transfers.hpp"

namespace weft::ofi {
namespace {

using std::size_t;
using std::uint64_t;

/// The calls, in their tagged form. The untagged ones pass a tag of 0.
template <CallKind calls, Flags kind>
struct Messages {
  static constexpr bool is_tagged = kind == Flags::tagged;

  [[gnu::always_inline]] static ssize_t start(fid_ep* handle, const Send& send) {
    if constexpr (calls == CallKind::direct) {
      return return_code(object_of<ReliableEndpoint>(handle).core().send(send));
    }
    return object_of<Endpoint>(handle).post(&Endpoint::send, send);
  }

  [[gnu::always_inline]] static ssize_t start(fid_ep* handle, Receive receive) {
    auto& endpoint = object_of<Endpoint>(handle);
    receive.peer = endpoint.source_filter(receive.peer);
    if constexpr (calls == CallKind::direct) {
      return return_code(object_of<ReliableEndpoint>(handle).core().receive(receive));
    }
    return endpoint.post(&Endpoint::receive, receive);
  }

  static Flags send_defaults(fid_ep* handle) {
    return object_of<Endpoint>(handle).default_flags(is_tagged ? Operation::tagged_send
                                                               : Operation::send);
  }

  static Flags receive_defaults(fid_ep* handle) {
    return object_of<Endpoint>(handle).default_flags(is_tagged ? Operation::tagged_receive
                                                               : Operation::receive);
  }

  static ssize_t receive(fid_ep* handle, void* buffer, size_t size, void*, fi_addr_t source,
                         uint64_t tag, uint64_t ignore, void* context) noexcept {
    const iovec segment{buffer, size};
    return start(handle,
                 Receive{source, {&segment, 1}, tag, ignore, context, receive_defaults(handle)});
  }

  static ssize_t receive_segments(fid_ep* handle, const iovec* segments, void**, size_t count,
                                  fi_addr_t source, uint64_t tag, uint64_t ignore,
                                  void* context) noexcept {
    return start(
        handle, Receive{source, {segments, count}, tag, ignore, context, receive_defaults(handle)});
  }

  static ssize_t receive_message(fid_ep* handle, const fi_msg_tagged* message,
                                 uint64_t flags) noexcept {
    if ((flags & unsupported_flags) != 0) return -FI_EBADFLAGS;
    // Callers need not set the source of a claim, nor the segments of a peek or a discard.
    const bool by_context = (flags & (FI_CLAIM | FI_PEEK)) == FI_CLAIM;
    const bool takes_data = (flags & (FI_PEEK | FI_DISCARD)) == 0;
    return start(handle,
                 Receive{by_context ? FI_ADDR_UNSPEC : message->addr,
                         takes_data ? Segments(message->msg_iov, message->iov_count) : Segments(),
                         message->tag, message->ignore, message->context,
                         object_of<Endpoint>(handle).receive_flags(flags) | kind});
  }

  static ssize_t send(fid_ep* handle, const void* buffer, size_t size, void*, fi_addr_t peer,
                      uint64_t tag, void* context) noexcept {
    const iovec segment = segment_of(buffer, size);
    return start(handle, Send{peer, {&segment, 1}, tag, 0, context, send_defaults(handle)});
  }

  static ssize_t send_segments(fid_ep* handle, const iovec* segments, void**, size_t count,
                               fi_addr_t peer, uint64_t tag, void* context) noexcept {
    return start(handle, Send{peer, {segments, count}, tag, 0, context, send_defaults(handle)});
  }

  static ssize_t send_message(fid_ep* handle, const fi_msg_tagged* message,
                              uint64_t flags) noexcept {
    if ((flags & unsupported_flags) != 0) return -FI_EBADFLAGS;
    return start(handle, Send{message->addr,
                              {message->msg_iov, message->iov_count},
                              message->tag,
                              message->data,
                              message->context,
                              object_of<Endpoint>(handle).transmit_flags(flags) | kind});
  }

  static ssize_t send_data(fid_ep* handle, const void* buffer, size_t size, void*, uint64_t data,
                           fi_addr_t peer, uint64_t tag, void* context) noexcept {
    const iovec segment = segment_of(buffer, size);
    return start(
        handle,
        Send{peer, {&segment, 1}, tag, data, context, send_defaults(handle) | Flags::has_data});
  }

  static ssize_t inject(fid_ep* handle, const void* buffer, size_t size, fi_addr_t peer,
                        uint64_t tag) noexcept {
    const iovec segment = segment_of(buffer, size);
    return start(handle, Send{peer, {&segment, 1}, tag, 0, nullptr, Flags::inject | kind});
  }

  static ssize_t inject_data(fid_ep* handle, const void* buffer, size_t size, uint64_t data,
                             fi_addr_t peer, uint64_t tag) noexcept {
    if constexpr (calls == CallKind::direct && is_tagged) {
      return return_code(
          object_of<ReliableEndpoint>(handle).core().inject(peer, buffer, size, tag, data));
    }
    const iovec segment = segment_of(buffer, size);
    return start(
        handle,
        Send{peer, {&segment, 1}, tag, data, nullptr, Flags::inject | Flags::has_data | kind});
  }
};

/// The tagged calls of an endpoint whose default flags only ask for completions.
struct PlainMessages : Messages<CallKind::direct, Flags::tagged> {
  static ssize_t receive(fid_ep* handle, void* buffer, size_t size, void*, fi_addr_t source,
                         uint64_t tag, uint64_t ignore, void* context) noexcept {
    auto& endpoint = object_of<ReliableEndpoint>(handle);
    return return_code(endpoint.core().receive_tagged(
        buffer, size, ignore, endpoint.source_filter(source), tag, context));
  }

  static ssize_t send_data(fid_ep* handle, const void* buffer, size_t size, void*, uint64_t data,
                           fi_addr_t peer, uint64_t tag, void* context) noexcept {
    return return_code(object_of<ReliableEndpoint>(handle).core().send_tagged(buffer, size, peer,
                                                                              tag, data, context));
  }
};

template <typename Calls>
fi_ops_tagged* tagged_table() {
  static fi_ops_tagged table{.size = sizeof table,
                             .recv = Calls::receive,
                             .recvv = Calls::receive_segments,
                             .recvmsg = Calls::receive_message,
                             .send = Calls::send,
                             .sendv = Calls::send_segments,
                             .sendmsg = Calls::send_message,
                             .inject = Calls::inject,
                             .senddata = Calls::send_data,
                             .injectdata = Calls::inject_data};
  return &table;
}

template <auto tagged_call>
ssize_t with_no_tag(fid_ep* handle, const fi_msg* message, uint64_t flags) noexcept {
  const fi_msg_tagged tagged{.msg_iov = message->msg_iov,
                             .iov_count = message->iov_count,
                             .addr = message->addr,
                             .context = message->context,
                             .data = message->data};
  return tagged_call(handle, &tagged, flags);
}

template <CallKind calls>
fi_ops_msg* message_table() {
  using Calls = Messages<calls, Flags::none>;
  static fi_ops_msg table{
      .size = sizeof table,
      .recv =
          [](fid_ep* handle, void* buffer, size_t size, void*, fi_addr_t source, void* context) {
            return Calls::receive(handle, buffer, size, nullptr, source, 0, 0, context);
          },
      .recvv =
          [](fid_ep* handle, const iovec* segments, void**, size_t count, fi_addr_t source,
             void* context) {
            return Calls::receive_segments(handle, segments, nullptr, count, source, 0, 0, context);
          },
      .recvmsg = with_no_tag<Calls::receive_message>,
      .send =
          [](fid_ep* handle, const void* buffer, size_t size, void*, fi_addr_t peer,
             void* context) {
            return Calls::send(handle, buffer, size, nullptr, peer, 0, context);
          },
      .sendv =
          [](fid_ep* handle, const iovec* segments, void**, size_t count, fi_addr_t peer,
             void* context) {
            return Calls::send_segments(handle, segments, nullptr, count, peer, 0, context);
          },
      .sendmsg = with_no_tag<Calls::send_message>,
      .inject = [](fid_ep* handle, const void* buffer, size_t size,
                   fi_addr_t peer) { return Calls::inject(handle, buffer, size, peer, 0); },
      .senddata =
          [](fid_ep* handle, const void* buffer, size_t size, void*, uint64_t data, fi_addr_t peer,
             void* context) {
            return Calls::send_data(handle, buffer, size, nullptr, data, peer, 0, context);
          },
      .injectdata =
          [](fid_ep* handle, const void* buffer, size_t size, uint64_t data, fi_addr_t peer) {
            return Calls::inject_data(handle, buffer, size, data, peer, 0);
          }};
  return &table;
}

}  // namespace

fi_ops_msg* message_calls(CallKind calls) {
  return calls == CallKind::general ? message_table<CallKind::general>()
                                    : message_table<CallKind::direct>();
}

fi_ops_tagged* tagged_calls(CallKind calls) {
  if (calls == CallKind::plain) return tagged_table<PlainMessages>();
  return calls == CallKind::direct ? tagged_table<Messages<CallKind::direct, Flags::tagged>>()
                                   : tagged_table<Messages<CallKind::general, Flags::tagged>>();
}

}  // namespace weft::ofi
