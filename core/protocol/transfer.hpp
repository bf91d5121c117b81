#pragma once

#include <algorithm>
#include <cstdint>
#include <deque>
#include <optional>
#include <vector>

#include "core/base/intrusive.hpp"
#include "core/memory/region_table.hpp"
#include "core/peer/rdma.hpp"
#include "core/protocol/packet.hpp"

// A transfer is anything that does not fit one `message` packet. Its bytes either follow its first
// packet in fragments, or wait at the sender for the rendezvous protocol.
namespace weft::protocol {

using memory::Scatter;
struct Partner;

struct Outgoing {
  enum class Stage : std::uint8_t { unsent, streaming, awaiting };

  /// The source is `ranges` of this endpoint, looked up at each use.
  bool from_region() const { return admitted != 0; }

  Hook hook;
  TransferId id = 0;
  Stage stage = Stage::unsent;
  bool wants_fin = false;
  memory::Generation admitted = 0;
  Partner* peer = nullptr;
  TransferHeader head;
  Ranges ranges;
  Scatter source;
  std::uint64_t sent = 0;
  std::vector<std::byte> storage;
  memory::RailKeys keys;
  std::optional<Operation> operation;  ///< What ends with this transfer, if anything does.
  void* context = nullptr;
  Flags flags = Flags::none;
};

struct Incoming;

/// Whoever started an incoming transfer.
class Recipient {
 public:
  /// Acts on the transfer's end. Returns the status to tell the sender.
  virtual Status on_end(Incoming& transfer) = 0;

 protected:
  ~Recipient() = default;
};

struct Incoming {
  enum class Stage : std::uint8_t { awaiting_reply, streaming, copying, reading, verifying };

  /// The sink is `ranges` of this endpoint, looked up at each use.
  bool into_region() const { return admitted != 0; }

  Hook hook;
  TransferId id = 0;
  TransferId senders_id = 0;  ///< Gets a `fin`, unless it is 0.
  Stage stage = Stage::awaiting_reply;
  Status status = Status::ok;
  memory::Generation admitted = 0;
  bool share_pending = false;
  bool must_ask = false;  ///< A copy or a read has failed, so the bytes must come in packets.
  Partner* peer = nullptr;
  Recipient* recipient = nullptr;
  Scatter sink;  ///< Bytes beyond it are dropped.
  std::uint64_t length = 0;
  std::uint64_t progress = 0;
  memory::RemoteBuffer remote;
  peer::RdmaState reads;
  memory::Pin pin;  ///< While the HCA writes to a region.
  std::uint32_t ticket = 0;

  // The recipient's.
  Completion completion;
  Flags flags = Flags::none;
  TransferHeader head;
  Ranges ranges;
  std::vector<std::byte> storage;
  void* note = nullptr;
};

/// Owns transfers, and finds them by the ids that peers quote.
template <typename Transfer>
class Transfers {
 public:
  /// Whether the application may start another. The rest of the ids are for what peers start.
  bool has_room() const { return slots_.size() - free_.size() < index_mask / 2; }

  bool empty() const { return slots_.size() == free_.size(); }

  Transfer& create(Partner& peer) {
    if (free_.empty()) {
      if (slots_.size() == index_mask) throw std::bad_alloc();
      free_.push_back(slots_.size() + 1);
      slots_.emplace_back();
    }
    const TransferId id = free_.back();
    free_.pop_back();
    Transfer& transfer = slots_[(id & index_mask) - 1].emplace();
    transfer.id = id;
    transfer.peer = &peer;
    return transfer;
  }

  void destroy(Transfer& transfer) {
    const TransferId id = transfer.id;
    free_.push_back(id + index_mask + 1);
    slots_[(id & index_mask) - 1].reset();
  }

  Transfer* find(TransferId id) {
    const std::size_t index = (id & index_mask) - 1;
    if (index >= slots_.size()) return nullptr;
    std::optional<Transfer>& slot = slots_[index];
    return slot && slot->id == id ? &*slot : nullptr;
  }
  Transfer* find(TransferId id, const Partner& peer, typename Transfer::Stage stage) {
    Transfer* found = find(id);
    return found != nullptr && found->peer == &peer && found->stage == stage ? found : nullptr;
  }

  /// `visit` may create and destroy transfers.
  template <typename Visit>
  void for_each(Visit visit, std::size_t most_slots = SIZE_MAX) {
    for (std::size_t i = 0; i < std::min(slots_.size(), most_slots) && !empty(); ++i) {
      std::optional<Transfer>& slot = slots_[i];
      if (slot) visit(*slot);
    }
  }

 private:
  // The bits above count a slot's uses.
  static constexpr TransferId index_mask = (1U << 24) - 1;

  std::deque<std::optional<Transfer>> slots_;
  std::vector<TransferId> free_;
};

}  // namespace weft::protocol
