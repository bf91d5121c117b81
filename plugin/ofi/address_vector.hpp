// With Weft's own addresses an fi_addr_t is the core's PeerId, for both kinds of vector. With
// socket addresses it is an index into a list of names, each of which enters the core's table when
// it is first used.
#pragma once

#include <mutex>
#include <optional>
#include <set>
#include <unordered_map>
#include <vector>

#include "plugin/ofi/domain.hpp"
#include "plugin/ofi/socket_address.hpp"
#include "weft/address.hpp"

namespace weft::ofi {

static_assert(FI_ADDR_UNSPEC == any_peer && FI_ADDR_NOTAVAIL == any_peer);

/// Set in the addresses of multicast groups, and in FI_ADDR_UNSPEC.
inline constexpr fi_addr_t group_address_bit = fi_addr_t{1} << 63;

class AddressVector : public fid_av, public Shared {
 public:
  using Handle = fid_av;

  /// If it `reports`, insertions end with an event.
  AddressVector(Domain& domain, bool reports, void* context);

  int bind(struct fid* object, std::uint64_t flags);

  const Domain& domain() const { return *domain_; }
  AddressTable& table() { return table_; }
  bool holds_names() const { return holds_names_; }
  bool contains(fi_addr_t address) const;
  /// No entry has this index or a higher one.
  fi_addr_t extent() const;

  /// Replaces an fi_addr_t by the core's id for that peer.
  Status translate(std::uint64_t& address) {
    return holds_names_ && (address & group_address_bit) == 0 ? translate_name(address)
                                                              : Status::ok;
  }
  /// The reverse.
  fi_addr_t address_of(PeerId peer) const;

 private:
  struct Name {
    SocketAddress socket;
    PeerId peer = any_peer;
  };

  Status translate_name(std::uint64_t& address);
  Result<fi_addr_t> insert_one(const void* address);
  Result<fi_addr_t> insert_name(const void* address);
  bool remove_one(fi_addr_t address);
  std::optional<Name> name_at(fi_addr_t address) const;

  int insert(const void* addresses, std::size_t count, fi_addr_t* inserted, std::uint64_t flags,
             void* context);
  int insert_service(const char* node, const char* service, fi_addr_t* inserted,
                     std::uint64_t flags, void* context);
  int remove(fi_addr_t* addresses, std::size_t count, std::uint64_t flags);
  int look_up(fi_addr_t address, void* buffer, std::size_t* capacity);
  const char* print_address(const void* address, char* buffer, std::size_t* capacity);
  int open_set(fi_av_set_attr* attributes, fid_av_set** set, void* context);

  Use<Domain> domain_;
  Use<EventQueue> events_;
  bool reports_;
  bool holds_names_;
  int family_;
  std::size_t address_size_;
  AddressTable table_;

  mutable std::mutex mutex_;
  fi_addr_t extent_ = 0;
  std::vector<std::optional<Name>> names_;
  std::set<fi_addr_t> free_names_;
  std::unordered_map<PeerId, fi_addr_t> name_of_peer_;
};

}  // namespace weft::ofi
