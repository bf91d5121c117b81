#include "tools/weft/run/launcher_options.hpp"

#include <algorithm>

namespace weft::tool {
namespace {

// The options that take values, from Open MPI 4.1 and 5.0, MPICH 5.0 and Slurm 22.05.
constexpr std::string_view open_mpi_with_two_values =
    "gmca gomca gpmixmca mca omca pmixmca prtemca append-env prepend-env";
constexpr std::string_view open_mpi_with_a_value =
    "H N am amca app arch bind-to bindto c cartofile cf cpu-list cpu-set cpus-per-proc "
    "cpus-per-rank debugger default-hostfile display dvm file forward-signals hnp host hostfile "
    "initial-errhandler launch-agent machinefile map-by mapby max-restarts max-vm-size "
    "memory-alloc-kinds n np npernode npersocket ompi-server output output-directory "
    "output-filename path personality ppr prefix preload-files pset rank-by rankby rankfile "
    "report-events report-pid report-uri rf rtos runtime-options set-env spawn-timeout stdin "
    "stream-buffering timeout tmpdir tune unset-env wd wdir with-ft x xml-file xterm";
constexpr std::string_view hydra_with_a_value =
    "bind-to binding bootstrap bootstrap-exec configfile demux env envlist errfile "
    "errfile-pattern f genv genvlist gpus-per-proc grr host hostfile hostlist hosts iface launcher "
    "launcher-exec localhost machinefile map-by membind memory-alloc-kinds n nameserver np "
    "order-nodes outfile outfile-pattern perhost ppn prepend-pattern rankmap rmk topolib usize "
    "wdir";
constexpr std::string_view srun_with_a_value =
    "accel-bind account acctg-freq bb bbf bcast-exclude begin chdir cluster-constraint clusters "
    "comment constraint container core-spec cores-per-socket cpu-bind cpu-freq cpu_bind "
    "cpus-per-gpu cpus-per-task deadline delay-boot dependency distribution epilog error exclude "
    "export extra-node-info gid gpu-bind gpu-freq gpus gpus-per-node gpus-per-socket gpus-per-task "
    "gres gres-flags het-group hint input job-name jobid licenses mail-type mail-user mcs-label "
    "mem "
    "mem-bind mem-per-cpu mem-per-gpu mincpus mpi msg-timeout network nodefile nodelist nodes "
    "ntasks "
    "ntasks-per-core ntasks-per-gpu ntasks-per-node ntasks-per-socket open-mode output partition "
    "power prefer priority profile prolog qos relative reservation signal slurmd-debug "
    "sockets-per-node switches task-epilog task-prolog tasks-per-node thread-spec threads "
    "threads-per-core time time-min tmp uid wait wckey";
constexpr std::string_view srun_letters_with_a_value = "ABCDFGJLMNSTWbcdeimnopqrtwx";
/// These take one only within the same word.
constexpr std::string_view srun_letters_with_an_optional_value = "IKk";

bool is_listed(std::string_view name, std::string_view list) {
  return std::ranges::count(split_list(list, ' '), name) != 0;
}

/// srun takes any beginning of a long option's name. Empty for an option with no value.
std::string srun_option_with_a_value(const std::string& name) {
  if (is_listed(name, srun_with_a_value)) return name;
  if (name == "bcast") return {};
  const Words names = split_list(srun_with_a_value, ' ');
  const auto found =
      std::ranges::find_if(names, [&](const std::string& each) { return each.starts_with(name); });
  return found != names.end() ? *found : "";
}

/// For a word such as -ln: whether the next word is the value of its last letter.
bool srun_letters_want_a_value(std::string_view letters) {
  const std::size_t with_value = letters.find_first_of(srun_letters_with_a_value);
  return with_value + 1 == letters.size() &&
         letters.find_first_of(srun_letters_with_an_optional_value) == std::string_view::npos;
}

LauncherOption read_launcher_option(LauncherKind kind, const Words& command, std::size_t index) {
  const std::string& word = command[index];
  const std::size_t start = word.find_first_not_of('-');
  const std::size_t equals = word.find('=');
  LauncherOption option{word.substr(start, equals - start)};
  std::size_t count = 0;
  if (kind == LauncherKind::open_mpi) {
    count = is_listed(option.name, open_mpi_with_two_values) ? 2
            : is_listed(option.name, open_mpi_with_a_value)  ? 1
                                                             : 0;
  } else if (kind == LauncherKind::hydra) {
    count = is_listed(option.name, hydra_with_a_value) ? 1 : 0;
    const bool assigns = option.name == "env" || option.name == "genv";
    const bool name_is_alone = equals == std::string::npos && index + 1 < command.size() &&
                               command[index + 1].find('=') == std::string::npos;
    if (assigns && name_is_alone) count = 2;
  } else if (start == 1) {
    count = srun_letters_want_a_value(std::string_view(word).substr(1)) ? 1 : 0;
  } else if (std::string name = srun_option_with_a_value(option.name); !name.empty()) {
    option.name = std::move(name);
    count = 1;
  }

  if (count > 0 && equals != std::string::npos) option.values.push_back({index, equals + 1});
  while (option.values.size() < count && ++index < command.size()) option.values.push_back({index});
  return option;
}

}  // namespace

std::vector<LauncherOption> launcher_options(LauncherKind kind, const Words& command) {
  std::vector<LauncherOption> options;
  if (kind == LauncherKind::other) return options;
  bool in_program = false;
  for (std::size_t index = 1; index < command.size(); ++index) {
    const std::string& word = command[index];
    const bool is_option = word.starts_with('-') && word.find_first_not_of('-') != word.npos;
    in_program = word != ":" && (in_program || !is_option);  // Each program has its own options.
    if (in_program || !is_option) continue;
    const LauncherOption& option = options.emplace_back(read_launcher_option(kind, command, index));
    if (!option.values.empty()) index = option.values.back().word;
  }
  return options;
}

}  // namespace weft::tool
