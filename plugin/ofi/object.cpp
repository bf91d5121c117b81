#include "plugin/ofi/object.hpp"

#include <unistd.h>

#include <algorithm>
#include <cstring>

namespace weft::ofi {

void copy_out(const void* bytes, std::size_t size, void* buffer, std::size_t* capacity) {
  if (buffer != nullptr) std::memcpy(buffer, bytes, std::min(size, *capacity));
  *capacity = size;
}

const char* copy_text(const std::string& text, char* buffer, std::size_t capacity) {
  if (buffer == nullptr || capacity == 0) return text.c_str();
  buffer[text.copy(buffer, capacity - 1)] = '\0';
  return buffer;
}

OwnedDescriptor::~OwnedDescriptor() {
  if (number >= 0) ::close(number);
}

}  // namespace weft::ofi
