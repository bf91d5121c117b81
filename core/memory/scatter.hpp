#pragma once

#include <algorithm>
#include <array>
#include <vector>

#include "core/base/bytes.hpp"
#include "weft/endpoint.hpp"

namespace weft::memory {

/// Up to max_segments pieces of memory, or what a Packer stands for, addressed as one.
class Scatter {
 public:
  Scatter() = default;
  explicit Scatter(Segments segments) { assign(segments); }
  Scatter(void* start, std::size_t size) : size_(size), count_(1) { parts_[0] = {start, size}; }
  explicit Scatter(std::vector<std::byte>& bytes) : Scatter(bytes.data(), bytes.size()) {}
  explicit Scatter(Packer& packer) : size_(packer.size()), packer_(&packer) {}

  [[gnu::always_inline]] void assign(Segments segments) {
    if (segments.size() == 1) [[likely]] {
      parts_[0].iov_base = segments[0].iov_base;
      size_ = parts_[0].iov_len = segments[0].iov_len;
      count_ = 1;
      return;
    }
    *this = {};
    for (const iovec& part : segments) append(part);
  }
  void append(iovec part) {
    parts_[count_++] = part;
    size_ += part.iov_len;
  }

  std::size_t size() const { return size_; }
  bool contiguous() const { return count_ == 1; }
  std::byte* start() const { return static_cast<std::byte*>(parts_[0].iov_base); }
  Segments parts() const { return {parts_.data(), count_}; }

  /// Copies in as much of `bytes` as fits after `offset`.
  void fill(std::size_t offset, ByteView bytes) const {
    if (is_packed()) {
      const std::size_t count = offset < size_ ? std::min(bytes.size(), size_ - offset) : 0;
      if (count != 0) packer_->unpack(offset, bytes.first(count));
      return;
    }
    visit(offset, bytes.size(), [&](std::byte* part, std::size_t done, std::size_t size) {
      copy_bytes(part, bytes.data() + done, size);
    });
  }
  void gather(std::size_t offset, std::size_t count, std::byte* to) const {
    if (is_packed() && count != 0) return packer_->pack(offset, {to, count});
    visit(offset, count, [&](const std::byte* part, std::size_t done, std::size_t size) {
      copy_bytes(to + done, part, size);
    });
  }
  std::vector<std::byte> copy() const {
    std::vector<std::byte> bytes(size_);
    gather(0, size_, bytes.data());
    return bytes;
  }

 private:
  bool is_packed() const { return count_ == 0 && packer_ != nullptr; }
  template <typename Visit>
  void visit(std::size_t offset, std::size_t count, Visit each) const {
    std::size_t done = 0;
    for (const iovec& part : parts()) {
      if (offset >= part.iov_len) {
        offset -= part.iov_len;
        continue;
      }
      const std::size_t size = std::min(part.iov_len - offset, count - done);
      each(static_cast<std::byte*>(part.iov_base) + offset, done, size);
      done += size;
      offset = 0;
    }
  }

  std::size_t size_ = 0;
  std::size_t count_ = 0;
  std::array<iovec, max_segments> parts_{};
  Packer* packer_ = nullptr;  // Stale unless there are no parts.
};

}  // namespace weft::memory
