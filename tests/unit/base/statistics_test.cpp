#include "core/base/statistics.hpp"

#include <gtest/gtest.h>
#include <sys/resource.h>

#include <nlohmann/json.hpp>

#include "tests/unit/scratch_folder.hpp"
#include "weft/log.hpp"

namespace weft {
namespace {

Statistics sample_statistics(std::uint64_t endpoint) {
  return {.endpoints = {endpoint},
          .port = "mlx5_0:1",
          .lanes = {{{1, 10}, {2, 20}, {3, 30}, {4, 40}}},
          .retransmits = 5,
          .connections_peak = 6,
          .bcast = {7, 8, 9},
          .peers = {{.endpoint = ~std::uint64_t{0}, .sent = {1, 100}, .retransmits = 5}}};
}

/// Run in a process of its own, since settings are read once.
void record_two_endpoints(const std::string& folder) {
  ::setenv("FI_WEFT_STATS", folder.c_str(), 1);
  ::setenv("OMPI_COMM_WORLD_RANK", "3", 1);
  record_statistics(sample_statistics(1));
  fall_back("slow_road", "not UTF-8: \xff");
  record_statistics(sample_statistics(2));
  std::_Exit(0);
}

TEST(Statistics, AProcessLeavesOneFileWithTheSumOfItsEndpoints) {
  GTEST_FLAG_SET(death_test_style, "threadsafe");
  const ScratchFolder scratch;
  // The test's second process runs these lines too, and must use the first one's folder.
  ::setenv("WEFT_TEST_FOLDER", (scratch.path() + "/new/folder").c_str(), 0);
  const std::string folder = std::getenv("WEFT_TEST_FOLDER");
  std::filesystem::remove(scratch.path());
  EXPECT_EXIT(record_two_endpoints(folder), testing::ExitedWithCode(0), "");

  const std::vector<std::filesystem::path> files(std::filesystem::directory_iterator(folder), {});
  ASSERT_EQ(files.size(), 1U);
  EXPECT_EQ(files[0].extension(), ".json");
  const auto json = nlohmann::json::parse(std::ifstream(files[0]));
  const auto figures = json.flatten();
  for (const auto& [key, value] : {std::pair("/version", 1),
                                   {"/rank", 3},
                                   {"/lanes/shm/messages", 2},
                                   {"/lanes/ud/bytes", 40},
                                   {"/lanes/rc/bytes", 60},
                                   {"/lanes/xrc/messages", 8},
                                   {"/retransmits", 10},
                                   {"/connections/peak", 6},
                                   {"/bcast/multicast", 14},
                                   {"/bcast/fallback", 16},
                                   {"/bcast/repairs", 18},
                                   {"/fallbacks/slow_road", 1},
                                   {"/peers/0/bytes", 200}}) {
    EXPECT_EQ(figures.at(key).get<int>(), value) << key;
  }
  EXPECT_EQ(figures.at("/peers/0/endpoint").get<std::string>(), "ffffffffffffffff");
  EXPECT_EQ(json.at("peers").size(), 1U);
  EXPECT_EQ(json.at("endpoints").size(), 2U);
}

TEST(Statistics, AFolderThatCannotBeMadeGivesAnErrorThatNamesTheSetting) {
  const ScratchFolder scratch;
  const Result<> written = replace_statistics_file(std::string(1000, ' '),
                                                   scratch.write("file", "") + "/stats", "a.json");
  ASSERT_FALSE(written);
  EXPECT_NE(written.error().message.find("FI_WEFT_STATS"), std::string::npos);
}

TEST(Statistics, AFileOverTheLimitOnFileSizeIsAnErrorAndNoSignal) {
  const ScratchFolder folder;
  rlimit usual{};
  ASSERT_EQ(::getrlimit(RLIMIT_FSIZE, &usual), 0);
  const rlimit tiny{10, usual.rlim_max};
  ASSERT_EQ(::setrlimit(RLIMIT_FSIZE, &tiny), 0);
  const Result<> written =
      replace_statistics_file(std::string(1000, ' '), folder.path(), "rank0.json");
  ::setrlimit(RLIMIT_FSIZE, &usual);
  ASSERT_FALSE(written);
  EXPECT_TRUE(written.error().message.ends_with("raise `ulimit -f`"));
}

}  // namespace
}  // namespace weft
