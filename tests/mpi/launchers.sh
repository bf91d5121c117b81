# Fills `launchers`, by MPI name, from the build tree $build, and lets them run wherever tests do:
# as root in a container, and with more ranks than cores.
# shellcheck shell=bash disable=SC2034,SC2154

declare -A launchers
while read -r mpi_name launcher_path; do
  launchers[$mpi_name]=$launcher_path
done <"$build/tests/launchers"

if ((EUID == 0)); then
  export OMPI_ALLOW_RUN_AS_ROOT=1 OMPI_ALLOW_RUN_AS_ROOT_CONFIRM=1
fi
export OMPI_MCA_rmaps_base_oversubscribe=1
export PRTE_MCA_rmaps_default_mapping_policy=${PRTE_MCA_rmaps_default_mapping_policy:-slot:oversubscribe}
