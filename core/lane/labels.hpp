#pragma once

#include <cstdint>
#include <vector>

namespace weft::lane {

/// Gives objects 30-bit labels that a late completion may still quote after the object is gone.
template <typename T>
class Labels {
 public:
  std::uint32_t add(T& object) {
    if (free_.empty()) {
      free_.push_back(size_);
      slots_.push_back({nullptr, size_++});
    }
    Slot& slot = slots_[free_.back()];
    free_.pop_back();
    slot.object = &object;
    slot.label = (slot.label + index_mask + 1) & 0x3fffffff;
    return slot.label;
  }

  void remove(std::uint32_t label) {
    slots_[label & index_mask].object = nullptr;
    free_.push_back(label & index_mask);
  }

  std::uint32_t count() const { return size_ - free_.size(); }

  T* find(std::uint32_t label) const {
    const std::uint32_t index = label & index_mask;
    return index < size_ && slots_[index].label == label ? slots_[index].object : nullptr;
  }

 private:
  static constexpr std::uint32_t index_mask = (1U << 20) - 1;
  struct Slot {
    T* object;
    std::uint32_t label;
  };

  std::vector<Slot> slots_;
  std::uint32_t size_ = 0;
  std::vector<std::uint32_t> free_;
};

}  // namespace weft::lane
