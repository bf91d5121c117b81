#pragma once

// An in-band address cannot be guessed from a host name, so a listener hands it out over TCP.

#include <thread>

#include "weft/cm_address.hpp"

namespace weft::tool {

/// Tells everyone who connects to `local` the address `listed`, for as long as it lives.
class Directory {
 public:
  Directory(const cm::Address& local, const cm::Address& listed);
  Directory(const Directory&) = delete;
  Directory& operator=(const Directory&) = delete;
  ~Directory();

  /// `local`, with the port that was picked for port 0.
  const cm::Address& address() const { return address_; }

 private:
  cm::Address address_;
  int socket_ = -1;
  std::thread server_;
};

/// The address that the directory at `server` lists.
cm::Address ask_directory(const cm::Address& server, std::chrono::milliseconds limit);

}  // namespace weft::tool
