#include <fmt/core.h>
#include <gtest/gtest.h>

#include <cstdlib>
#include <fstream>

#include "weft/settings.hpp"

namespace weft {
namespace {

constexpr std::string_view manual_table_head = "| Setting | Default | Valid | Meaning |\n";

std::string manual_table() {
  std::string table = fmt::format("{}|---|---|---|---|\n", manual_table_head);
  for (const SettingDescription& row : describe_settings()) {
    table += fmt::format("| `FI_WEFT_{}` | {} | {} | {} |\n", row.name,
                         row.value.empty() ? "unset" : '`' + row.value + '`', row.valid, row.help);
  }
  return table;
}

TEST(SettingsManual, ItsTableIsTheOneInTheCode) {
  const std::string path = WEFT_SOURCE_DIR "/docs/settings.md";
  std::string page;
  std::getline(std::ifstream(path), page, '\0');
  const std::size_t start = page.find(manual_table_head);
  ASSERT_NE(start, std::string::npos);
  const std::size_t length = page.find("\n\n", start) + 1 - start;
  if (std::getenv("WEFT_UPDATE_MANUAL") != nullptr) {
    std::ofstream(path) << page.replace(start, length, manual_table());
    return;
  }
  EXPECT_EQ(page.substr(start, length), manual_table())
      << "Run this test with WEFT_UPDATE_MANUAL=1 to rewrite the table.";
}

}  // namespace
}  // namespace weft
