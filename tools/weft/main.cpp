#include "tools/weft/command.hpp"
#include "tools/weft/soft.hpp"

int main(int argc, char** argv) {
  using namespace weft::tool;
  const std::vector<Command> commands = {soft_command(), soft_control_command()};
  return dispatch(commands, argc, argv);
}
