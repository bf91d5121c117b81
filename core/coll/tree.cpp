#include "core/coll/tree.hpp"

#include <algorithm>

namespace weft::coll {

Tree::Tree(std::uint32_t size, std::uint32_t self) {
  const auto run_of = [&](std::uint64_t first, std::uint64_t length) {
    return Run{static_cast<std::uint32_t>(first),
               static_cast<std::uint32_t>(std::min<std::uint64_t>(first + length, size))};
  };
  std::uint64_t length = 1;
  for (; length < size && self % (length * radix) == 0; length *= radix) {
    const Run level = run_of(self, length * radix);
    for (std::uint64_t child = self + length; child < level.end; child += length) {
      children_.push_back(run_of(child, length));
    }
  }
  own_ = run_of(self, length);
  parent_ = self - self % (length * radix);
  if (!is_top()) neighbours_.push_back(parent_);
  for (auto child = children_.rbegin(); child != children_.rend(); ++child) {
    neighbours_.push_back(child->first);
  }
}

std::uint32_t Tree::towards(std::uint32_t vertex) const {
  for (const Run& child : children_) {
    if (child.first <= vertex && vertex < child.end) return child.first;
  }
  return parent_;
}

}  // namespace weft::coll
