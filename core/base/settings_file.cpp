#include "core/base/settings_file.hpp"

#include <fcntl.h>
#include <iconv.h>

#include <array>
#include <cerrno>

#include "core/base/descriptor.hpp"
#include "core/base/error.hpp"
#include "core/base/text.hpp"

namespace weft::config {
namespace {

constexpr std::size_t max_settings_file_size = 1 << 20;

/// What Windows tools save as "Unicode", as UTF-8. Half a character, such as the newline that a
/// Unix tool has appended, is left out.
Result<std::string> from_utf16(std::string bytes) {
  iconv_t converter = ::iconv_open("UTF-8//IGNORE", "UTF-16");
  if (converter == reinterpret_cast<iconv_t>(-1)) {
    return fail(Status::invalid_argument, "this host's C library cannot read UTF-16");
  }
  std::string utf8(2 * bytes.size(), '\0');
  char* from = bytes.data();
  char* to = utf8.data();
  std::size_t unread = bytes.size();
  std::size_t room = utf8.size();
  // With //IGNORE it may stop early, after a stretch in which it has left something out.
  while (::iconv(converter, &from, &unread, &to, &room) != 0 && errno == EILSEQ && unread > 0) {
  }
  ::iconv_close(converter);
  utf8.resize(utf8.size() - room);
  return utf8;
}

/// Undoes what editors, web pages and word processors do to plain text.
std::string to_plain_text(std::string_view utf8) {
  constexpr std::array<std::pair<std::string_view, std::string_view>, 10> replacements = {
      {{"\r\n", "\n"},
       {"\r", "\n"},
       {"\x1a", ""},
       {"\ufeff", ""},
       {"\u200b", ""},
       {"\u00a0", " "},
       {"\u2018", "'"},
       {"\u2019", "'"},
       {"\u201c", "\""},
       {"\u201d", "\""}}};
  std::string plain;
  for (std::string_view rest = utf8; !rest.empty();) {
    std::pair step(rest.substr(0, 1), rest.substr(0, 1));
    for (const auto& replacement : replacements) {
      if (!rest.starts_with(replacement.first)) continue;
      step = replacement;
      break;
    }
    plain += step.second;
    rest.remove_prefix(step.first.size());
  }
  return plain;
}

bool is_quote(char letter) { return letter == '"' || letter == '\''; }

/// As in a shell, a # inside a word starts no comment.
std::string_view without_comment(std::string_view line) {
  for (std::size_t i = 0; i < line.size(); ++i) {
    if (line[i] == '#' && (i == 0 || line[i - 1] == ' ' || line[i - 1] == '\t')) {
      return line.substr(0, i);
    }
  }
  return line;
}

Result<std::string_view> value_after_equals(std::string_view rest) {
  std::string_view value = text::trim(rest);
  const char opening = value.empty() ? ' ' : value.front();
  if (is_quote(opening)) {
    const std::size_t closing = value.find(opening, 1);
    if (closing == std::string_view::npos) {
      return fail(Status::invalid_argument, "the quote is never closed");
    }
    const std::string_view after = text::trim(value.substr(closing + 1));
    if (!after.empty() && after.front() != '#') {
      return fail(Status::invalid_argument, "{} follows the closing quote; quote the whole value",
                  text::quote(after));
    }
    value = text::trim(value.substr(1, closing - 1));
  } else {
    value = text::trim(without_comment(rest));
  }
  if (opening != '\'' && value.find('$') != std::string_view::npos) {
    return fail(Status::invalid_argument,
                "variables are not expanded in a settings file; write {} out, or put it in single "
                "quotes to keep the $",
                text::quote(value));
  }
  return value;
}

/// Whether a shell would end an unquoted value early: at `;` or `&&`, or before another NAME=value.
bool runs_on(std::string_view value) {
  if (value.ends_with(';')) return true;
  const std::size_t separator = value.find_first_of(";& \t");
  return separator != std::string_view::npos &&
         value.find('=', separator) != std::string_view::npos;
}

Result<Assignment> parse_assignment(std::string_view line) {
  const std::size_t equals = without_comment(line).find('=');
  auto words = text::split(line.substr(0, equals), " \t");
  if (words.size() == 2 && text::equal_ignoring_case(words[0], "export"))
    words.erase(words.begin());
  if (equals == std::string_view::npos || words.size() != 1) {
    return fail(Status::invalid_argument, "expected NAME=value, found {}", text::quote(line));
  }
  const auto value = value_after_equals(line.substr(equals + 1));
  if (!value) return fail(value);
  const bool quoted = value->empty() || is_quote(text::trim(line.substr(equals + 1)).front());
  return Assignment{.name = std::string(words[0]),
                    .value = std::string(*value),
                    .runs_on = !quoted && runs_on(*value)};
}

}  // namespace

std::string_view unquote(std::string_view value) {
  value = text::trim(value);
  const bool quoted = value.size() >= 2 && is_quote(value.front()) && value.back() == value.front();
  return quoted ? text::trim(value.substr(1, value.size() - 2)) : value;
}

Result<std::vector<Assignment>> parse_settings_file(std::string_view bytes, std::string_view path) {
  Result<std::string> utf8 = std::string(bytes);
  if (bytes.starts_with("\xfe\xff") || bytes.starts_with("\xff\xfe")) utf8 = from_utf16(*utf8);
  if (!utf8)
    return fail(utf8.error().status, "{}: {}; save it as UTF-8", path, utf8.error().message);
  const std::string plain = to_plain_text(*utf8);
  if (plain.find('\0') != std::string::npos) {
    return fail(Status::invalid_argument, "the settings file {} is not text; save it as UTF-8",
                path);
  }
  std::vector<Assignment> assignments;
  std::string_view rest = plain;
  for (std::size_t number = 1; !rest.empty(); ++number) {
    const std::size_t length = std::min(rest.find('\n'), rest.size() - 1) + 1;
    const std::string_view line = text::trim(rest.substr(0, length));
    rest.remove_prefix(length);
    if (line.empty() || line.front() == '#' || line.front() == ';') continue;
    auto assignment = parse_assignment(line);
    if (!assignment) {
      return fail(Status::invalid_argument, "{}:{}: {}", path, number, assignment.error().message);
    }
    assignment->origin = fmt::format("{}:{}", path, number);
    assignments.push_back(std::move(*assignment));
  }
  return assignments;
}

Result<std::string> read_settings_file(const std::string& path) {
  const auto unreadable = [&](int error_number) {
    return fail(
        Status::invalid_argument,
        "cannot read the settings file {} (FI_WEFT_CONFIG): {}; it must exist on every node", path,
        describe_errno(error_number));
  };
  const Descriptor file(::open(path.c_str(), O_RDONLY | O_CLOEXEC));
  if (!file) return unreadable(errno);
  std::string bytes;
  std::array<char, 4096> block{};
  while (bytes.size() <= max_settings_file_size) {
    const ssize_t count = ::read(file.get(), block.data(), block.size());
    if (count == 0) return bytes;
    if (count < 0 && errno != EINTR) return unreadable(errno);
    if (count > 0) bytes.append(block.data(), count);
  }
  return fail(Status::invalid_argument,
              "the settings file {} is over 1 MiB; does FI_WEFT_CONFIG name the right file?", path);
}

}  // namespace weft::config
