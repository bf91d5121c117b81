#include "core/base/settings.hpp"

#include <gtest/gtest.h>

#include "tests/unit/scratch_folder.hpp"

namespace weft::config {
namespace {

using namespace std::chrono_literals;
using namespace std::string_literals;

LoadedSettings from_file(std::string_view bytes) {
  const auto assignments = parse_settings_file(bytes, "site.conf");
  if (!assignments) return {.settings = tl::unexpected(assignments.error())};
  return apply_assignments(*assignments);
}

LoadedSettings from_variables(const std::vector<std::string>& variables) {
  std::vector<const char*> environment(variables.size() + 1);
  for (std::size_t i = 0; i < variables.size(); ++i) environment[i] = variables[i].c_str();
  return load_settings(environment.data());
}

Settings accepted(std::string_view bytes) {
  const LoadedSettings loaded = from_file(bytes);
  EXPECT_TRUE(loaded.settings) << loaded.settings.error().message;
  EXPECT_EQ(loaded.warnings, std::vector<std::string>{});
  return loaded.settings.value_or(Settings{});
}

std::string refusal(const LoadedSettings& loaded) {
  return loaded.settings ? "accepted" : loaded.settings.error().message;
}

TEST(Settings, EveryDefaultIsValidAndReadsBackUnchanged) {
  const auto defaults = describe_settings();
  for (std::size_t i = 0; i < defaults.size(); ++i) {
    const auto loaded = apply_assignments({{defaults[i].name, defaults[i].value}});
    ASSERT_TRUE(loaded.settings) << refusal(loaded);
    EXPECT_EQ(describe_settings(*loaded.settings)[i].value, defaults[i].value);
  }
}

TEST(Settings, ASizeMayBeSpeltAnyUsualWay) {
  for (const char* size : {"65536", "065536", "+65536", "0x10000", "64k", "64K", "64KiB", "64 kib",
                           "64KB", "0.0625M", "65536 bytes"}) {
    EXPECT_EQ(accepted("EAGER_LIMIT="s + size).eager_limit, 65536U) << size;
  }
}

TEST(Settings, TimesAreSecondsUnlessTheyHaveAUnit) {
  EXPECT_EQ(accepted("PEER_TIMEOUT=30").peer_timeout, 30s);
  EXPECT_EQ(accepted("PEER_TIMEOUT=0.25").peer_timeout, 250ms);
  EXPECT_EQ(accepted("PEER_TIMEOUT=1.5 MIN").peer_timeout, 90s);
  EXPECT_EQ(accepted("IDLE_TIMEOUT=20ms").idle_timeout, 20ms);
}

TEST(Settings, ALineMayBeTypedAnyUsualWay) {
  constexpr LaneSet expected{.shm = true, .ud = false, .rc = false, .xrc = true};
  for (const char* file :
       {"LANES=shm,xrc", "FI_WEFT_LANES=SHM,Xrc\n", "  lanes = shm, xrc  ", "LANES=xrc shm",
        "export\tFI_WEFT_LANES=\"shm,xrc\"", "LANES='shm,xrc' # it's big", "LANES=shm,xrc # a=\"b",
        "# LANES=ud\r\n\r\n; note\r\nLANES=shm,xrc\r\n", "#\rLANES=shm,xrc\r",
        "\ufeffLANES=shm,xrc", "LANES\u00a0=\u00a0\u201cshm,xrc\u201d"}) {
    EXPECT_EQ(accepted(file).lanes, expected) << file;
  }
}

TEST(Settings, TextKeepsItsCaseAndWhatIsQuoted) {
  EXPECT_EQ(accepted("STATS=\"/Jobs/run #2\"").stats, "/Jobs/run #2");
  EXPECT_EQ(accepted("NODE_ID=Rack#2=b").node_id, "Rack#2=b");
  EXPECT_EQ(accepted("NODE_ID='$a'").node_id, "$a");
}

TEST(Settings, AFileSavedAsUtf16IsRead) {
  const std::u16string text = u"\ufeffNODE_ID=n\u00e9\u20ac\U0001F600\r\n";
  EXPECT_EQ(accepted({reinterpret_cast<const char*>(text.data()), 2 * text.size()}).node_id,
            "n\u00e9\u20ac\U0001F600");
}

TEST(Settings, Utf16MayBeBigEndianOrHoldHalfACharacter) {
  EXPECT_EQ(accepted("\xfe\xff\0P\0K\0E\0Y\0=\0\x32"s).pkey, 2U);
  std::u16string text = u"\ufeff# ??\n#" + std::u16string(100'000, u'x') + u"\nPKEY=2\n";
  text[3] = 0xdc00;
  text[4] = 0xd800;
  const std::string bytes(reinterpret_cast<const char*>(text.data()), 2 * text.size());
  EXPECT_EQ(accepted(bytes).pkey, 2U);
  EXPECT_EQ(accepted(bytes + "\n").pkey, 2U);
}

TEST(Settings, APartitionKeyThatLooksHexadecimalIsDecimalWithAWarning) {
  const LoadedSettings loaded = from_file("PKEY=8001");
  EXPECT_EQ(loaded.settings.value().pkey, 0x1f41U);
  EXPECT_EQ(loaded.warnings.at(0),
            "site.conf:1: PKEY=8001 is read as decimal, which is 0x1f41; write 0x8001 if it is "
            "hexadecimal");
  EXPECT_EQ(accepted("PKEY=0x8001").pkey, 0x8001U);
  EXPECT_EQ(accepted("PKEY=32769").pkey, 0x8001U);
  EXPECT_EQ(accepted("PKEY=0002").pkey, 2U);
}

TEST(Settings, TwoSettingsOnALineAreOneValueWithAWarning) {
  for (const std::string value :
       {"a; export STATS=b", "a;STATS=b", "a STATS=b", "a && STATS=b", "a;"}) {
    const LoadedSettings loaded = from_file("export NODE_ID=" + value);
    EXPECT_EQ(loaded.settings.value().node_id, value);
    EXPECT_TRUE(
        loaded.warnings.at(0).starts_with("site.conf:1: all of \"" + value + "\" is taken"));
    EXPECT_EQ(accepted("NODE_ID='" + value + "'").node_id, value);
  }
}

TEST(Settings, ABadValueNamesTheFileTheLineAndTheRange) {
  EXPECT_EQ(refusal(from_file("# one\r\n\r\nEAGER_LIMIT=2M\r\n")),
            "site.conf:3: EAGER_LIMIT=\"2M\" is not valid; expected a size from 256 to 1MiB");
  EXPECT_EQ(
      refusal(from_variables({"FI_WEFT_MAX_CONNECTIONS=banana"})),
      "FI_WEFT_MAX_CONNECTIONS=\"banana\" is not valid; expected a whole number from 0 to 1000000");
}

TEST(Settings, WhatIsOutOfRangeOrAmbiguousIsRefused) {
  for (const char* line : {"SRQ_SIZE=1",
                           "MAX_CONNECTIONS=-1",
                           "MAX_CONNECTIONS=1.000",
                           "MAX_CONNECTIONS=1,000",
                           "MAX_CONNECTIONS=4294967300",
                           "UNEXPECTED_LIMIT=99999999999999999999999T",
                           "EAGER_LIMIT=k",
                           "EAGER_LIMIT=64kk",
                           "PEER_TIMEOUT=0",
                           "PEER_TIMEOUT=0,5",
                           "PEER_TIMEOUT=nan",
                           "LANES=,",
                           "LANES=rc,tcp",
                           "PKEY=0x8000",
                           "GID=eth0",
                           "GID=192.0.2.0/33",
                           "SERVICE_LEVEL=16",
                           "BCAST=maybe",
                           "SINGLE_COPY=2",
                           "SRQ_SIZE=64\nSRQ_MAX=8",
                           "LANES",
                           "LANES: rc",
                           "=rc",
                           "LANES=\"rc",
                           "LANES=\"rc\",ud",
                           "STATS=$HOME/stats",
                           "CONFIG=other.conf"}) {
    EXPECT_TRUE(refusal(from_file(line)).starts_with("site.conf:1: ")) << line;
  }
}

TEST(Settings, ADefaultQueueLimitGivesWayToTheOtherOne) {
  EXPECT_EQ(accepted("SRQ_MAX=4").srq_size, 4U);
  EXPECT_EQ(accepted("SRQ_SIZE=4k").srq_max, 4096U);
}

TEST(Settings, AMisspeltNameIsIgnoredWithASuggestion) {
  for (const auto& [typed, meant] : {std::pair("LANE", "FI_WEFT_LANES"),
                                     {"MAX_CONECTOINS", "FI_WEFT_MAX_CONNECTIONS"},
                                     {"TIMEOUT", "FI_WEFT_PEER_TIMEOUT"},
                                     {"LOG_LEVEL", "FI_WEFT_LOG"}}) {
    const LoadedSettings loaded = from_variables({"FI_WEFT_"s + typed + "=rc", "FI_PROVIDER=weft"});
    EXPECT_EQ(loaded.settings.value().lanes, LaneSet{});
    ASSERT_EQ(loaded.warnings.size(), 1U);
    EXPECT_NE(loaded.warnings[0].find("did you mean "s + meant), std::string::npos)
        << loaded.warnings[0];
  }
}

TEST(Settings, TheLastOfTwoLinesWinsWithAWarning) {
  const LoadedSettings loaded = from_file("SRQ_SIZE=4\nsrq_size=8");
  EXPECT_EQ(loaded.settings.value().srq_size, 8U);
  EXPECT_EQ(loaded.warnings.at(0), "site.conf:2: srq_size overrides the value at site.conf:1");
}

TEST(Settings, VariablesOverrideTheFileAndAnEmptyOneRestoresTheDefault) {
  const ScratchFolder folder;
  const std::string file = folder.write("a.conf", "SRQ_SIZE=4\nBCAST=off\nPKEY=2\nSTATS=out");
  const Settings settings =
      from_variables({"FI_WEFT_SRQ_SIZE= '8' ", "FI_WEFT_CONFIG=" + file, "FI_WEFT_PKEY="})
          .settings.value();
  EXPECT_EQ(settings.srq_size, 8U);
  EXPECT_EQ(settings.bcast, BcastMode::off);
  EXPECT_EQ(settings.pkey, std::nullopt);
  EXPECT_EQ(settings.stats, std::filesystem::current_path() / "out");
}

TEST(Settings, AFileThatIsMissingBinaryOrOverOneMebibyteIsRefused) {
  const ScratchFolder folder;
  const auto outcome = [](const std::string& path) {
    return refusal(from_variables({"FI_WEFT_CONFIG=" + path}));
  };
  EXPECT_EQ(outcome(folder.write("full", std::string(1 << 20, '#'))), "accepted");
  EXPECT_NE(outcome(folder.write("over", std::string((1 << 20) + 1, '#'))).find("over 1 MiB"),
            std::string::npos);
  EXPECT_NE(outcome(folder.write("binary", "a\0b"s)).find("is not text"), std::string::npos);
  EXPECT_NE(outcome(folder.path() + "/none").find("No such file"), std::string::npos);
  EXPECT_NE(outcome(folder.path()).find("Is a directory"), std::string::npos);
}

}  // namespace
}  // namespace weft::config
