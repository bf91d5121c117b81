#include "core/base/settings.hpp"

#include <unistd.h>

#include <algorithm>
#include <atomic>
#include <climits>
#include <cstdlib>
#include <map>

#include "core/base/error.hpp"
#include "core/base/log.hpp"
#include "core/base/settings_table.hpp"
#include "core/base/text.hpp"
#include "weft/spelling.hpp"

namespace weft::config {
namespace {

constexpr std::string_view variable_prefix = "FI_WEFT_";
constexpr std::size_t max_settings_warnings = 20;

/// The name as the table spells it.
std::string table_name(std::string_view typed) {
  std::string name = text::to_upper(typed);
  std::replace(name.begin(), name.end(), '-', '_');
  return name.starts_with(variable_prefix) ? name.substr(variable_prefix.size()) : name;
}

const Setting* find_setting(std::string_view name) {
  for (const Setting& setting : settings_table()) {
    if (setting.name == name) return &setting;
  }
  return nullptr;
}

/// The settings nearest to a misspelt name, or else those that it is a part or extension of.
std::vector<std::string> suggestions_for(std::string_view name) {
  name = name.substr(0, 64);
  std::vector<std::string> nearest;
  std::vector<std::string> related;
  std::size_t least = name.size() < 4 ? 1 : std::max<std::size_t>(2, name.size() / 3);
  for (const Setting& setting : settings_table()) {
    const std::string variable = fmt::format("{}{}", variable_prefix, setting.name);
    const std::size_t distance = edit_distance(name, setting.name);
    if (distance < least) nearest.clear();
    if (distance <= least) nearest.push_back(variable);
    least = std::min(least, distance);
    if (name.size() >= 3 && (setting.name.find(name) != std::string_view::npos ||
                             name.find(setting.name) != std::string_view::npos)) {
      related.push_back(variable);
    }
  }
  return nearest.empty() ? related : nearest;
}

std::string located(const Assignment& assignment, std::string_view message) {
  return fmt::format("{}{}{}", assignment.origin, assignment.origin.empty() ? "" : ": ", message);
}

class SettingsBuilder {
 public:
  Result<> apply(const Assignment& assignment) {
    if (assignment.runs_on) {
      warn(assignment, fmt::format("all of {} is taken as the value of {}; put each setting on a "
                                   "line of its own with no semicolon, or quote the value",
                                   text::quote(assignment.value), assignment.name));
    }
    const Setting* setting = find_setting(table_name(assignment.name));
    if (setting == nullptr) {
      warn_of_unknown(assignment);
      return {};
    }
    if (setting->name == "CONFIG" && !assignment.origin.empty()) {
      return fail(Status::invalid_argument, "{}: one settings file cannot name another; merge them",
                  assignment.origin);
    }
    if (assignment.value.empty()) {
      setting->field.reset(settings_);
      given_.erase(setting->name);
      return {};
    }
    if (!setting->field.read(settings_, assignment.value)) {
      return fail(Status::invalid_argument, "{}={} is not valid; expected {}",
                  located(assignment, assignment.name), text::quote(assignment.value),
                  setting->field.valid);
    }
    const std::string doubt = setting->field.doubt ? setting->field.doubt(assignment.value) : "";
    if (!doubt.empty())
      warn(assignment, fmt::format("{}={} {}", assignment.name, assignment.value, doubt));
    const Assignment* earlier = std::exchange(given_[setting->name], &assignment);
    if (earlier != nullptr && !assignment.origin.empty() && earlier->value != assignment.value) {
      warn(assignment,
           fmt::format("{} overrides the value at {}", assignment.name, earlier->origin));
    }
    return {};
  }

  /// A default gives way to a value that was asked for.
  Result<Settings> finish() {
    if (settings_.srq_size <= settings_.srq_max) return settings_;
    if (!given_.contains("SRQ_MAX")) {
      settings_.srq_max = settings_.srq_size;
    } else if (!given_.contains("SRQ_SIZE")) {
      settings_.srq_size = settings_.srq_max;
    } else {
      const Assignment& size = *given_["SRQ_SIZE"];
      return fail(Status::invalid_argument, "{}={} is above SRQ_MAX; expected 2 to {}",
                  located(size, size.name), settings_.srq_size, settings_.srq_max);
    }
    return settings_;
  }

  const std::vector<std::string>& warnings() const { return warnings_; }

 private:
  void warn(const Assignment& assignment, std::string_view message) {
    if (warnings_.size() < max_settings_warnings) warnings_.push_back(located(assignment, message));
  }

  void warn_of_unknown(const Assignment& assignment) {
    if (warnings_.size() >= max_settings_warnings) return;
    const auto suggestions = suggestions_for(table_name(assignment.name));
    warn(
        assignment,
        fmt::format("{} is not a setting and is ignored; {}", text::quote(assignment.name),
                    suggestions.empty() ? "`weft info --settings` lists them"
                                        : "did you mean " + text::join(suggestions, " or ") + "?"));
  }

  Settings settings_;
  std::map<std::string_view, const Assignment*> given_;
  std::vector<std::string> warnings_;
};

std::vector<Assignment> assignments_in(const char* const* environment) {
  std::vector<Assignment> assignments;
  for (; environment != nullptr && *environment != nullptr; ++environment) {
    const std::string_view entry = *environment;
    const std::size_t equals = entry.find('=');
    if (equals == std::string_view::npos ||
        !text::equal_ignoring_case(entry.substr(0, variable_prefix.size()), variable_prefix)) {
      continue;
    }
    assignments.push_back({.name = std::string(entry.substr(0, equals)),
                           .value = std::string(unquote(entry.substr(equals + 1)))});
  }
  return assignments;
}

/// Pins a path down, since no shell has expanded it and the program may change directory.
std::string absolute_path(const std::string& path) {
  if (path.empty() || path.front() == '/') return path;
  const char* home = std::getenv("HOME");
  if (home != nullptr && (path == "~" || path.starts_with("~/"))) return home + path.substr(1);
  std::array<char, PATH_MAX> folder{};
  if (::getcwd(folder.data(), folder.size()) == nullptr) return path;
  return fmt::format("{}/{}", folder.data(), path);
}

Result<std::vector<Assignment>> assignments_in_file(const std::vector<Assignment>& variables) {
  std::string path;
  for (const Assignment& variable : variables) {
    if (table_name(variable.name) == "CONFIG") path = absolute_path(variable.value);
  }
  if (path.empty()) return std::vector<Assignment>{};
  const auto bytes = read_settings_file(path);
  if (!bytes) return fail(bytes);
  return parse_settings_file(*bytes, path);
}

}  // namespace

LoadedSettings apply_assignments(const std::vector<Assignment>& assignments) {
  SettingsBuilder builder;
  for (const Assignment& assignment : assignments) {
    if (auto applied = builder.apply(assignment); !applied) {
      return {fail(applied), builder.warnings()};
    }
  }
  return {builder.finish(), builder.warnings()};
}

LoadedSettings load_settings(const char* const* environment) {
  const std::vector<Assignment> variables = assignments_in(environment);
  auto assignments = assignments_in_file(variables);
  if (!assignments) return {.settings = fail(assignments)};
  assignments->insert(assignments->end(), variables.begin(), variables.end());
  LoadedSettings loaded = apply_assignments(*assignments);
  if (loaded.settings) loaded.settings->stats = absolute_path(loaded.settings->stats);
  return loaded;
}

}  // namespace weft::config

namespace weft {

const Result<Settings>& process_settings() {
  // Never destroyed: endpoints may close in exit handlers.
  static const auto* const loaded = new config::LoadedSettings(config::load_settings(environ));
  // The log reads the settings, so their warnings wait until they are there.
  static std::atomic<bool> warned{false};
  if (!warned.load(std::memory_order_relaxed) && !warned.exchange(true)) {
    for (const std::string& warning : loaded->warnings) warn_once(warning, warning);
  }
  return loaded->settings;
}

std::vector<SettingDescription> describe_settings(const Settings& settings) {
  std::vector<SettingDescription> rows;
  for (const config::Setting& setting : config::settings_table()) {
    rows.push_back({std::string(setting.name), setting.field.write(settings), setting.field.valid,
                    std::string(setting.help)});
  }
  return rows;
}

}  // namespace weft
