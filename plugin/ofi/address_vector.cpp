#include "plugin/ofi/address_vector.hpp"

#include <algorithm>
#include <cstring>

#include "plugin/ofi/address_set.hpp"
#include "plugin/ofi/name_service.hpp"

namespace weft::ofi {
namespace {

/// The application's array need not be aligned.
Address address_at(const void* bytes) {
  Address address;
  std::memcpy(address.bytes.data(), bytes, sizeof address);
  return address;
}

}  // namespace

AddressVector::AddressVector(Domain& domain, bool reports, void* context)
    : fid_av{identity<AddressVector>(FI_CLASS_AV, context)},
      domain_(domain),
      reports_(reports),
      holds_names_(is_socket_format(domain.address_format())),
      family_(domain.address_format() == FI_SOCKADDR_IN6 ? AF_INET6 : AF_INET),
      address_size_(holds_names_ ? SocketAddress::size_of(family_) : sizeof(Address)) {
  static fi_ops_av operations{.size = sizeof operations,
                              .insert = call<&AddressVector::insert>,
                              .insertsvc = call<&AddressVector::insert_service>,
                              .insertsym = unsupported,
                              .remove = call<&AddressVector::remove>,
                              .lookup = call<&AddressVector::look_up>,
                              .straddr = call<&AddressVector::print_address>,
                              .av_set = call<&AddressVector::open_set>};
  ops = &operations;
}

int AddressVector::bind(struct fid* object, std::uint64_t flags) {
  if (object->fclass != FI_CLASS_EQ || events_) return -FI_EINVAL;
  if (flags != 0) return -FI_EBADFLAGS;
  events_ = Use(object_of<EventQueue>(object));
  return 0;
}

bool AddressVector::contains(fi_addr_t address) const {
  return holds_names_ ? name_at(address).has_value() : table_.lookup(address).has_value();
}

fi_addr_t AddressVector::extent() const {
  const std::lock_guard lock(mutex_);
  return extent_;
}

fi_addr_t AddressVector::address_of(PeerId peer) const {
  if (!holds_names_) return peer;
  const std::lock_guard lock(mutex_);
  const auto found = name_of_peer_.find(peer);
  return found != name_of_peer_.end() ? found->second : FI_ADDR_NOTAVAIL;
}

std::optional<AddressVector::Name> AddressVector::name_at(fi_addr_t address) const {
  const std::lock_guard lock(mutex_);
  return address < names_.size() ? names_[address] : std::nullopt;
}

Status AddressVector::translate_name(std::uint64_t& address) {
  const std::optional<Name> name = name_at(address);
  if (!name) return Status::invalid_argument;
  if (name->peer != any_peer) {
    address = name->peer;
    return Status::ok;
  }
  const Result<Address> found = look_up_name(name->socket);
  const std::lock_guard lock(mutex_);
  std::optional<Name>& entry = names_[address];
  // It may have been removed meanwhile, and the index given to another name.
  if (!entry || entry->socket.text() != name->socket.text()) return Status::invalid_argument;
  if (entry->peer == any_peer) {  // Unless another thread was faster.
    const auto peer = found.and_then([this](const Address& own) { return table_.insert(own); });
    if (!peer) {
      report(peer.error());
      return peer.error().status;
    }
    entry->peer = *peer;
    name_of_peer_[*peer] = address;
  }
  address = entry->peer;
  return Status::ok;
}

Result<fi_addr_t> AddressVector::insert_name(const void* address) {
  const auto socket = SocketAddress::from_bytes(address, address_size_);
  if (!socket || socket->family() != family_) {
    return tl::unexpected(
        Error{Status::invalid_argument,
              "an inserted address is not of the domain's socket address format"});
  }
  std::unique_lock lock(mutex_);
  fi_addr_t index = names_.size();
  if (free_names_.empty()) {
    names_.emplace_back();
  } else {
    index = free_names_.extract(free_names_.begin()).value();
  }
  names_[index] = Name{*socket};
  lock.unlock();

  // Only a peer whose Weft address is known can be recognised as a message's source.
  std::uint64_t peer = index;
  if ((domain_->capabilities() & FI_SOURCE) != 0 && translate_name(peer) != Status::ok) {
    remove_one(index);
    return tl::unexpected(Error{Status::unreachable, socket->text() + " was not inserted"});
  }
  return index;
}

Result<fi_addr_t> AddressVector::insert_one(const void* address) {
  Result<fi_addr_t> index =
      holds_names_ ? insert_name(address) : table_.insert(address_at(address));
  const std::lock_guard lock(mutex_);
  if (index) extent_ = std::max(extent_, *index + 1);
  return index;
}

int AddressVector::insert(const void* addresses, std::size_t count, fi_addr_t* inserted,
                          std::uint64_t flags, void* context) {
  if ((flags & ~(FI_MORE | (reports_ ? 0 : FI_SYNC_ERR))) != 0) return -FI_EBADFLAGS;
  if (reports_ && !events_) return -FI_ENOEQ;
  int* codes = (flags & FI_SYNC_ERR) != 0 ? static_cast<int*>(context) : nullptr;
  std::size_t good = 0;
  for (std::size_t index = 0; index != count; ++index) {
    const auto result = insert_one(static_cast<const char*>(addresses) + index * address_size_);
    if (inserted != nullptr) inserted[index] = result.value_or(FI_ADDR_NOTAVAIL);
    const int code = result ? 0 : -report(result.error());
    if (codes != nullptr) codes[index] = code;
    if (result) ++good;
    if (!result && reports_) events_->announce_failure({&fid, context, index}, result.error());
  }
  if (reports_) events_->announce(FI_AV_COMPLETE, {&fid, context, good});
  return reports_ ? 0 : static_cast<int>(good);
}

int AddressVector::insert_service(const char* node, const char* service, fi_addr_t* inserted,
                                  std::uint64_t flags, void* context) {
  if (!holds_names_) {
    return report({Status::invalid_argument,
                   "fi_av_insertsvc needs socket addresses; ask fi_getinfo for FI_SOCKADDR_IN"});
  }
  const Result<SocketAddress> name = SocketAddress::resolve(node, service, family_, 0);
  return name ? insert(name->get(), 1, inserted, flags, context) : report(name.error());
}

bool AddressVector::remove_one(fi_addr_t address) {
  if (!holds_names_) return table_.remove(address).has_value();
  std::unique_lock lock(mutex_);
  const auto name = address < names_.size() ? std::exchange(names_[address], {}) : std::nullopt;
  if (!name) return false;
  free_names_.insert(address);
  name_of_peer_.erase(name->peer);
  lock.unlock();
  return name->peer == any_peer || table_.remove(name->peer).has_value();
}

int AddressVector::remove(fi_addr_t* addresses, std::size_t count, std::uint64_t flags) {
  if (flags != 0) return -FI_EBADFLAGS;
  int code = 0;
  for (std::size_t index = 0; index != count; ++index) {
    if (!remove_one(addresses[index])) code = -FI_EINVAL;
  }
  return code;
}

int AddressVector::look_up(fi_addr_t address, void* buffer, std::size_t* capacity) {
  if (const std::optional<Name> name = name_at(address)) {
    copy_out(name->socket.get(), address_size_, buffer, capacity);
    return 0;
  }
  const std::optional<Address> found = holds_names_ ? std::nullopt : table_.lookup(address);
  if (!found) return -FI_EINVAL;
  copy_out(found->bytes.data(), address_size_, buffer, capacity);
  return 0;
}

const char* AddressVector::print_address(const void* address, char* buffer, std::size_t* capacity) {
  const auto socket =
      holds_names_ ? SocketAddress::from_bytes(address, address_size_) : std::nullopt;
  const std::string text = !holds_names_ ? describe(address_at(address))
                           : socket      ? socket->text()
                                         : "no socket address";
  copy_text(text, buffer, std::exchange(*capacity, text.size() + 1));
  return buffer;
}

int AddressVector::open_set(fi_av_set_attr* attributes, fid_av_set** set, void* context) {
  auto opened = std::make_unique<AddressSet>(*this, context);
  if (const int code = attributes != nullptr ? opened->fill(*attributes) : 0) return code;
  return hand_over(std::move(opened), set);
}

}  // namespace weft::ofi
