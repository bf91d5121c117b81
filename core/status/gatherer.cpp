#include "core/status/gatherer.hpp"

#include <bit>
#include <map>
#include <thread>

#include "core/msg/worker.hpp"

namespace weft::status {
namespace {

constexpr std::size_t fanout = 8;

using Words = std::array<std::uint64_t, sizeof(Address) / 8>;

Json json_of(const Address& address) { return std::bit_cast<Words>(address); }
Address address_in(const Json& json) { return std::bit_cast<Address>(json.get<Words>()); }

}  // namespace

Duration Gatherer::bound(std::size_t nodes, Duration patience) {
  // Each level may lose a node, and then a gatherer that had said hello.
  return nodes <= 1 ? 2 * patience
                    : patience + 2 * bound((nodes - 1 + fanout - 1) / fanout, patience);
}

Result<> Gatherer::open() {
  if (endpoint_) return {};
  Settings settings = *process_settings();
  settings.lanes.shm = false;
  if (settings.lanes.ud) settings.lanes = {.shm = false, .ud = true, .rc = false};
  settings.registration_cache = 0;
  settings.peer_timeout = std::chrono::ceil<std::chrono::milliseconds>(2 * patience_);
  auto opened = Endpoint::open({.addresses = &addresses_,
                                .settings = &settings,
                                .report_lost_peers = false,
                                .record_statistics = false});
  if (!opened) return fail(opened);
  endpoint_ = std::move(*opened);
  return {};
}

Json Gatherer::gather(std::span<const lane::EndpointAddress> members) {
  std::list<Neighbour> neighbours;
  std::map<std::uint64_t, std::size_t> indices;
  std::vector<Node> others;
  for (const lane::EndpointAddress& member : members) {
    if (member.node == node_) {
      neighbours.push_back({member.endpoint, {socket_of(member.endpoint), describe_request}});
    } else {
      const std::size_t index = indices.try_emplace(member.node, others.size()).first->second;
      others.resize(indices.size());
      others[index].push_back(member);
    }
  }
  if (const Result<> opened = others.empty() ? Result<>() : open(); !opened) {
    gathered_["obstacle"] = opened.error().message;
    others.clear();
  }
  delegate(others);
  const Time deadline = Clock::now() + patience_;
  while (!(neighbours.empty() && branches_.empty()) && rest()) {
    const Time now = Clock::now();
    for (Json message; !(message = receive()).is_null();) on_message(message);
    neighbours.remove_if([&](Neighbour& neighbour) { return poll(neighbour, now > deadline); });
    branches_.remove_if([&](Branch& branch) { return on_time(branch, now); });
  }
  return std::move(gathered_);
}

void Gatherer::answer(const lane::EndpointAddress& inquirer) {
  const Result<PeerId> parent =
      open().and_then([&] { return addresses_.insert(lane::encode(inquirer)); });
  if (!parent) return;
  send(*parent, {{"node", node_}, {"hello", json_of(endpoint_->address())}});
  Json branch;
  for (const Time deadline = Clock::now() + 2 * patience_; branch.is_null(); branch = receive()) {
    if (!rest() || Clock::now() > deadline) return;
  }
  std::vector<lane::EndpointAddress> members;
  for (const Json& member : branch) members.push_back(lane::decode(address_in(member)).value());
  if (members.empty()) return;
  Json gathered = gather(members);
  gathered["node"] = node_;
  send(*parent, gathered);
  while (sending_ != 0 && rest()) receive();
}

void Gatherer::delegate(std::span<const Node> nodes) {
  const std::size_t count = std::min(fanout, nodes.size());
  for (std::size_t i = 0; i < count; ++i) {
    Branch& branch = branches_.emplace_back();
    branch.nodes.assign(nodes.begin() + nodes.size() * i / count,
                        nodes.begin() + nodes.size() * (i + 1) / count);
    branch.deadline = Clock::now() + patience_ / 2;
    call(std::span(branch.nodes[0]).first(1));
  }
}

void Gatherer::call(std::span<const lane::EndpointAddress> members) {
  const protocol::Control inquiry{
      .header = protocol::control_header(protocol::PacketKind::inquiry, 0),
      .length = static_cast<std::uint64_t>(patience_ / std::chrono::milliseconds(1))};
  msg::visit(endpoint_.value().impl(), [&](msg::Worker& worker) {
    for (const lane::EndpointAddress& member : members) {
      worker.outbox().send(protocol::partner(worker.transport().peers().get(member)), inquiry);
    }
  });
}

void Gatherer::on_message(const Json& message) {
  const auto branch = std::ranges::find(branches_, message.at("node").get<std::uint64_t>(),
                                        [](const Branch& each) { return each.nodes[0][0].node; });
  if (!message.contains("hello")) {
    if (branch == branches_.end()) return;
    for (const char* key : {"processes", "silent"})
      gathered_[key].insert(gathered_[key].end(), message.at(key).begin(), message.at(key).end());
    branches_.erase(branch);
    return;
  }
  // One that comes second or too late is given nothing.
  Json members = Json::array();
  if (branch != branches_.end() && branch->stage != Branch::Stage::gathering) {
    branch->stage = Branch::Stage::gathering;
    branch->deadline = Clock::now() + bound(branch->nodes.size(), patience_);
    for (const Node& node : branch->nodes) {
      for (const lane::EndpointAddress& member : node)
        members.push_back(json_of(lane::encode(member)));
    }
  }
  if (const Result<PeerId> child = addresses_.insert(address_in(message["hello"])))
    send(*child, members);
}

bool Gatherer::on_time(Branch& branch, Time now) {
  if (now < branch.deadline) return false;
  if (branch.stage == Branch::Stage::called_one) {
    call(std::span(branch.nodes[0]).subspan(1));
    branch.stage = Branch::Stage::called_all;
    branch.deadline = now + patience_ / 2;
    return false;
  }
  for (const lane::EndpointAddress& member : branch.nodes[0]) note_silent(member.endpoint, "node");
  delegate(std::span(branch.nodes).subspan(1));
  return true;
}

bool Gatherer::poll(Neighbour& neighbour, bool is_late) {
  using State = LocalRequest::State;
  const State state = neighbour.request.poll();
  if (state == State::waiting && !is_late) return false;
  Json process =
      state == State::answered ? Json::parse(neighbour.request.answer(), nullptr, false) : Json();
  if (process.is_object()) {
    gathered_["processes"].push_back(std::move(process));
  } else {
    note_silent(neighbour.endpoint, state == State::stopped  ? "stopped"
                                    : state == State::absent ? "ended"
                                                             : "mute");
  }
  return true;
}

void Gatherer::note_silent(std::uint64_t endpoint, std::string_view cause) {
  gathered_["silent"].push_back({{"endpoint", endpoint_text(endpoint)}, {"cause", cause}});
}

void Gatherer::send(PeerId peer, const Json& message) {
  const std::vector<std::uint8_t>& bytes = buffers_.emplace_back(Json::to_cbor(message));
  if (endpoint_.value().send_tagged(bytes.data(), bytes.size(), peer, 0, 0, nullptr) == Status::ok)
    ++sending_;
}

// A peek gives the length of the next message. The context of its receive is its buffer.
Json Gatherer::receive() {
  if (!endpoint_) return {};
  if (!is_receiving_) {
    is_receiving_ = endpoint_->receive({.flags = Flags::tagged | Flags::peek}) == Status::ok;
  }
  for (Completion ended; endpoint_->poll({&ended, 1}) != 0;) {
    if (ended.operation == Operation::tagged_send) {
      --sending_;
    } else if (ended.status == Status::ok && ended.context == nullptr) {
      std::vector<std::uint8_t>& bytes = buffers_.emplace_back(ended.length);
      is_receiving_ = endpoint_->receive_tagged(bytes.data(), bytes.size(), 0, any_peer, 0,
                                                &bytes) == Status::ok;
    } else {
      is_receiving_ = false;
      if (ended.status == Status::ok)
        return Json::from_cbor(*static_cast<std::vector<std::uint8_t>*>(ended.context));
    }
  }
  return {};
}

bool Gatherer::rest() const {
  std::this_thread::sleep_for(std::chrono::microseconds(500));
  return !stop_;
}

}  // namespace weft::status
