#pragma once

// Disturbs an InfiniBand subnet: the software fabric's, or that of the guest of tests/ib.

#include <gtest/gtest.h>

#include <cstdlib>
#include <string>

namespace weft::test::subnet {

/// The ports that tests/ib/run describes, by their place among the devices.
enum Place : int { first = 0, link_local_only = 1, second = 2, slower = 3, too_small = 4 };

inline void act(const std::string& in_software, const std::string& in_guest) {
  const std::string command = std::getenv("WEFT_SOFT_FABRIC") != nullptr
                                  ? "weft soft-control " + in_software
                                  : "subnet " + in_guest;
  EXPECT_EQ(std::system(command.c_str()), 0) << command;
}

inline void act_on(Place place, const std::string& in_software, const std::string& in_guest) {
  const std::string number = std::to_string(place);
  act(in_software + " --device soft" + number, in_guest + " " + number);
}

inline void restart_manager() { act("restart-manager", "restart-manager"); }
inline void pull_cable(Place place) { act_on(place, "port-down", "pull"); }
inline void plug_cable(Place place) { act_on(place, "port-up", "plug"); }
inline void change_lid(Place place) { act_on(place, "change-lid", "change-lid"); }

}  // namespace weft::test::subnet
