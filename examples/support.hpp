#pragma once

// What the examples share. Each plays both server and client, on a channel for each, and needs an
// RDMA device: without one, run it as `weft soft ./example_connect`.

#include <string>
#include <string_view>
#include <vector>
#include <weft/cm.hpp>

/// Prints the message and exits with a failure.
[[noreturn]] void give_up(const std::string& message);

template <typename Value>
Value must(weft::Result<Value> result) {
  if (!result) give_up(result.error().message);
  if constexpr (!std::is_void_v<Value>) return std::move(*result);
}

/// A new id on `channel` that has resolved `address`.
weft::cm::Id resolved_id(weft::cm::Channel& channel, const weft::cm::IdOptions& options,
                         const weft::cm::Address& address);

/// Registered memory for one short text at a time in each direction: plain verbs from here on.
class Postbox {
 public:
  explicit Postbox(ibv_pd* protection_domain);
  Postbox(const Postbox&) = delete;
  Postbox& operator=(const Postbox&) = delete;
  ~Postbox();

  void post_receive(ibv_qp* qp);
  void post_receive(ibv_srq* srq);
  /// XRC names the receiving SRQ in each request.
  void send(ibv_qp* qp, std::string_view text, std::uint32_t srq_number = 0);
  /// `destination` is an established or multicast_joined event.
  void send_datagram(ibv_qp* qp, std::string_view text, const weft::cm::Event& destination);
  /// Waits for the text, which starts after `skip` bytes, and prints it.
  void print_arrival(ibv_cq* completions, std::size_t skip = 0);

 private:
  void post(ibv_qp* qp, std::string_view text, ibv_send_wr request);
  ibv_sge segment(std::size_t offset, std::size_t size) const;

  std::vector<char> memory_;
  ibv_mr* region_;
};
