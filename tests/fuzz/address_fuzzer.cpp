// Any 64 bytes are refused with a reason, or are an address that is safe to use and to show.
#include <algorithm>

#include "core/lane/address.hpp"
#include "tests/fuzz/require.hpp"

extern "C" int LLVMFuzzerTestOneInput(const std::uint8_t* data, std::size_t size) {
  using weft::fuzz::require;
  weft::Address address;
  weft::copy_bytes(address.bytes.data(), data, std::min(size, sizeof address));
  const std::string text = describe(address);
  require(std::all_of(text.begin(), text.end(), [](char c) { return c >= ' ' && c <= '~'; }));
  const auto decoded = weft::lane::decode(address);
  if (!decoded) {
    require(!decoded.error().message.empty());
    return 0;
  }
  require(encode(*decoded) == address && decoded->endpoint != 0 && decoded->queue_pair >> 24 == 0);
  require(!decoded->has_port() || (decoded->mtu() >= 512 && decoded->mtu() <= 4096));
  return 0;
}
