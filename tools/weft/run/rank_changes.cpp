// Changes are separated by commas. Each is its kind's letter, the name, a plus sign and the value,
// with other bytes than letters, digits and `_./:-` written as in a URL.
#include "tools/weft/run/rank_changes.hpp"

#include <array>
#include <cctype>
#include <charconv>
#include <cstdio>

namespace weft::tool {
namespace {

std::string percent_encoded(std::string_view text) {
  std::string encoded;
  for (const unsigned char letter : text) {
    const bool is_plain =
        std::isalnum(letter) != 0 || std::string_view("_./:-").find(letter) != std::string::npos;
    std::array<char, 4> piece{};
    std::snprintf(piece.data(), piece.size(), is_plain ? "%c" : "%%%02x", letter);
    encoded += piece.data();
  }
  return encoded;
}

std::string percent_decoded(std::string_view text) {
  std::string decoded;
  for (std::size_t at = 0; at < text.size(); ++at) {
    unsigned char letter = text[at];
    if (letter == '%' && at + 2 < text.size()) {
      std::from_chars(&text[at + 1], &text[at + 1] + 2, letter, 16);
      at += 2;
    }
    decoded += static_cast<char>(letter);
  }
  return decoded;
}

}  // namespace

std::string encode_changes(const RankChanges& changes) {
  std::string word;
  for (const RankChange& change : changes) {
    word += static_cast<char>(change.kind) + percent_encoded(change.name) + '+' +
            percent_encoded(change.value) + ',';
  }
  return word;
}

std::optional<RankChanges> decode_changes(std::string_view word) {
  if (!word.ends_with(',')) return std::nullopt;
  RankChanges changes;
  for (const std::string& item : split_list(word, ',')) {
    const std::size_t plus = item.find('+');
    if (plus == std::string::npos || item.find_first_of("srpa") != 0) return std::nullopt;
    changes.push_back({static_cast<RankChange::Kind>(item[0]),
                       percent_decoded(item.substr(1, plus - 1)),
                       percent_decoded(item.substr(plus + 1))});
  }
  return changes;
}

std::string changed_value(const RankChange& change, const std::string& present, bool is_users) {
  switch (change.kind) {
    case RankChange::Kind::set:
      return is_users ? present : change.value;
    case RankChange::Kind::prepend:
      return merge_lists(change.value, present, ':');
    case RankChange::Kind::append:
      return merge_lists(present, change.value, ':');
    case RankChange::Kind::replace:
      break;
  }
  return change.value;
}

}  // namespace weft::tool
