#pragma once

#include <algorithm>
#include <vector>

#include "core/memory/registration_cache.hpp"

namespace weft::memory {

/// One buffer's registrations, for each rail that moves it.
class RailKeys {
 public:
  /// Null if the buffer is not registered there.
  const Registration* find(unsigned rail) const {
    const auto found = std::ranges::find(keys_, rail, &Key::rail);
    return found == keys_.end() ? nullptr : &found->registration;
  }
  const Registration& add(unsigned rail, Registration registration) {
    return keys_.emplace_back(Key{rail, std::move(registration)}).registration;
  }
  /// Lets go of them, and makes the keys invalid as soon as nobody else has them.
  void revoke() {
    for (Key& key : keys_) key.registration.revoke();
    keys_.clear();
  }

 private:
  struct Key {
    unsigned rail;
    Registration registration;
  };

  std::vector<Key> keys_;
};

}  // namespace weft::memory
