#include "tools/weft/command.hpp"

int main(int argc, char** argv) {
  using namespace weft::tool;
  const std::vector<Command> commands = {};
  return dispatch(commands, argc, argv);
}
