#include "tools/weft/command.hpp"

#include <unistd.h>

#include <CLI/CLI.hpp>
#include <csignal>
#include <iostream>

#include "weft/spelling.hpp"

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

/// In options k, M and G are powers of 1000, while settings take them as powers of 1024.
std::string to_bytes(const std::string& option, const std::string& typed) {
  std::string decimal = typed;
  std::string binary = typed;
  const std::string fault = CLI::AsSizeValue(true)(decimal);
  if (!fault.empty()) throw CLI::ValidationError(fault);
  if (CLI::AsSizeValue(false)(binary).empty() && binary != decimal) {
    const std::size_t unit = typed.find_first_not_of("0123456789+. ");
    std::cerr << "weft: warning: " << option << ' ' << typed << " means " << decimal
              << " bytes, unlike in a setting; write " << typed.substr(0, unit)
              << static_cast<char>(std::toupper(typed.at(unit))) << "iB for " << binary << '\n';
  }
  return decimal;
}

void declare_option(CLI::App& app, const Option& option) {
  CLI::Option* declared =
      std::visit([&](auto* target) { return declare_target(app, option, target); }, option.target);
  if (!option.value_name.empty()) declared->type_name(option.value_name);
  if (!option.choices.empty()) declared->transform(CLI::IsMember(option.choices, CLI::ignore_case));
  if (option.is_size) {
    declared->transform(
        [name = declared->get_name()](const std::string& typed) { return to_bytes(name, typed); });
  }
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

/// False, after saying so, if `word` stands where a command's name should and is none.
bool check_command_name(const std::vector<Command>& commands, const std::string& word) {
  if (word.starts_with('-')) return true;
  const std::string lower = CLI::detail::to_lower(word);
  std::vector<std::string> nearest;
  std::size_t least = lower.size() < 4 ? 1 : 2;
  for (const Command& command : commands) {
    if (command.name == word) return true;
    const std::size_t distance = edit_distance(lower, command.name);
    if (distance < least) nearest.clear();
    if (distance <= least) nearest.push_back(command.name);
    least = std::min(least, distance);
  }
  std::cerr << "weft: error: '" << word << "' is no command; "
            << (nearest.empty() ? "`weft --help` lists them"
                                : "did you mean " + CLI::detail::join(nearest, " or ") + "?")
            << '\n';
  return false;
}

/// The call that went over the limit then fails. Programs that we start get the default back.
void survive_file_limit() {
  const auto before = std::signal(SIGXFSZ, [](int) {
    constexpr std::string_view text =
        "weft: error: a file is over the limit on file size; raise `ulimit -f`\n";
    std::signal(SIGXFSZ, [](int) {});  // Standard error may be that file.
    [[maybe_unused]] const ssize_t written = ::write(STDERR_FILENO, text.data(), text.size());
  });
  if (before == SIG_IGN) std::signal(SIGXFSZ, SIG_IGN);
}

}  // namespace

int dispatch(const std::vector<Command>& commands, int argc, char** argv) {
  survive_file_limit();
  if (argc > 1 && !check_command_name(commands, argv[1])) return exit_usage;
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
