#include "tools/weft/command.hpp"

#include <CLI/CLI.hpp>

namespace weft::tool {
namespace {

CLI::Option* declare_target(CLI::App& app, const Option& option, bool* target) {
  return app.add_flag(option.name, *target, option.help);
}

template <typename T>
CLI::Option* declare_target(CLI::App& app, const Option& option, T* target) {
  CLI::Option* declared = app.add_option(option.name, *target, option.help);
  return declared->nonpositional() ? declared->allow_extra_args(false) : declared;
}

void declare_option(CLI::App& app, const Option& option) {
  CLI::Option* declared =
      std::visit([&](auto* target) { return declare_target(app, option, target); }, option.target);
  if (!option.value_name.empty()) declared->type_name(option.value_name);
  if (!option.choices.empty()) declared->transform(CLI::IsMember(option.choices, CLI::ignore_case));
  if (option.is_size) declared->transform(CLI::AsSizeValue(true).description(""));
  declared->required(option.required);
}

/// CLI11 would hand the words after `--` to the top level, so a wrapping command's are kept from
/// it.
char** end_of_options(const std::vector<Command>& commands, int argc, char** argv) {
  const bool wraps =
      argc > 1 && std::any_of(commands.begin(), commands.end(), [&](const auto& one) {
        return one.name == argv[1] && one.trailing != nullptr;
      });
  return wraps ? std::find(argv, argv + argc, std::string_view("--")) : argv + argc;
}

}  // namespace

int dispatch(const std::vector<Command>& commands, int argc, char** argv) {
  CLI::App app("Weft, an InfiniBand and RoCE transport for MPI", "weft");
  app.set_version_flag("--version", "weft " WEFT_VERSION);
  app.require_subcommand(1);
  for (const Command& command : commands) {
    CLI::App* parser = app.add_subcommand(command.name, command.summary);
    parser->footer(command.footer);
    parser->prefix_command(command.trailing != nullptr);
    for (const Option& option : command.options) declare_option(*parser, option);
  }

  // What follows a wrapped command's name is its own, even words that name a subcommand here.
  char** const unparsed = end_of_options(commands, argc, argv);
  try {
    app.parse(static_cast<int>(unparsed - argv), argv);
  } catch (const CLI::ParseError& error) {
    return app.exit(error) == 0 ? 0 : exit_usage;
  }

  for (const Command& command : commands) {
    const CLI::App* parser = app.get_subcommand(command.name);
    if (!parser->parsed()) continue;
    if (command.trailing != nullptr) {
      *command.trailing = parser->remaining();
      command.trailing->insert(command.trailing->end(), unparsed, argv + argc);
    }
    return command.run();
  }
  return exit_usage;
}

}  // namespace weft::tool
