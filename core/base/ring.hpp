#pragma once

#include <cstddef>
#include <cstdint>
#include <memory>
#include <utility>

namespace weft {

/// A first-in, first-out queue that allocates nothing until it is used, then doubles as needed.
/// Unlike std::deque it costs an idle peer no memory and a busy one no allocations.
template <typename T>
class Ring {
 public:
  bool empty() const { return head_ == tail_; }
  std::uint32_t size() const { return tail_ - head_; }

  bool full() const { return size() == mask_ + 1; }

  T& operator[](std::uint32_t index) { return slots_[(head_ + index) & mask_]; }
  const T& operator[](std::uint32_t index) const { return slots_[(head_ + index) & mask_]; }
  T& front() { return (*this)[0]; }

  /// The new last element, which holds a stale value until the caller assigns it.
  T& append() {
    if (full()) [[unlikely]]
      grow();
    return append_within_capacity();
  }
  T& append_within_capacity() { return slots_[tail_++ & mask_]; }
  void push(T value) { append() = std::move(value); }
  T pop() { return std::move(slots_[head_++ & mask_]); }
  /// Like pop, without the copy. The element is valid until the next append.
  T& pop_in_place() { return slots_[head_++ & mask_]; }
  void reserve(std::uint32_t count) {
    while (mask_ + 1 < count) grow();
  }
  void clear() { *this = Ring(); }

 private:
  [[gnu::noinline]] void grow() {
    const std::uint32_t count = size();
    const std::uint32_t capacity = slots_ == nullptr ? 4 : 2 * (mask_ + 1);
    auto larger = std::make_unique<T[]>(capacity);
    for (std::uint32_t i = 0; i < count; ++i) larger[i] = std::move((*this)[i]);
    slots_ = std::move(larger);
    mask_ = capacity - 1;
    head_ = 0;
    tail_ = count;
  }

  std::unique_ptr<T[]> slots_;
  std::uint32_t mask_ = ~0U;
  std::uint32_t head_ = 0;
  std::uint32_t tail_ = 0;
};

}  // namespace weft
