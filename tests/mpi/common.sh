# What the scripts of MPI tests share. Each is called as `SCRIPT BUILD MPI TEST [ARGUMENT...]`,
# where TEST names one of its functions.
# shellcheck shell=bash disable=SC2034

build=$(realpath "$1") mpi=$2
here=$(dirname "$(realpath "${BASH_SOURCE[0]}")")
# shellcheck source=tests/mpi/launchers.sh
source "$here/launchers.sh"
weft=$build/bin/weft launcher=${launchers[$mpi]} cases=$build/tests/bin/mpi_cases-$mpi

# shellcheck source=tests/harness.sh
source "$here/../harness.sh"
echo null >counters.json

# Other tests share the cores.
export OMPI_MCA_mpi_yield_when_idle=1 OMPI_MCA_hwloc_base_binding_policy=none
export PRTE_MCA_hwloc_default_binding_policy=none
# Or MPICH would keep the traffic within a node to itself.
export MPIR_CVAR_NOLOCAL=1

# What `job` runs, unless a test says otherwise. No nodes means no software fabric.
ranks=2 nodes=0 route='' lanes='' as_hosts=true fabric_options=()
# Options of `weft run` with which it sets LD_PRELOAD.
preloading=()
[[ $mpi == mpich ]] || preloading=(--route btl)

require_namespaces() {
  "$weft" soft --as-hosts true || skip 'no namespaces can be made'
}

# Runs PROGRAM... on Weft, and expects statistics from every rank.
job() {
  local fabric=()
  rm -rf statistics
  ((nodes == 0)) ||
    fabric=("$weft" soft --nodes "$nodes" --counters counters.json "${fabric_options[@]}")
  if ((nodes > 0)) && $as_hosts; then
    require_namespaces
    fabric+=(--as-hosts)
  fi
  expect_status 0 env ${lanes:+"FI_WEFT_LANES=$lanes"} FI_WEFT_STATS=statistics "${fabric[@]}" \
    "$weft" run --mpi "$mpi" ${route:+--route "$route"} \
    "$launcher" -np "$ranks" "$@"
  expect "(.ranks | length) == $ranks and total(.dropped.malformed + .peers_failed) == 0"
}

# Expects a jq condition to hold of the last job: `.fabric` has the software fabric's counters,
# `.ranks` each rank's statistics, and `total` and `most` go over the ranks.
expect() {
  local evidence
  evidence=$(jq --slurp --slurpfile fabric counters.json \
    '{fabric: $fabric[0], ranks: map(del(.peers, .endpoints))}' statistics/*.json)
  jq --exit-status "def total(f): [.ranks[] | f] | add; def most(f): [.ranks[] | f] | max; $1" \
    <<<"$evidence" >/dev/null && return
  jq --compact-output '.fabric, .ranks[:4][]' <<<"$evidence"
  fail "it does not hold that $1"
}

# Expects the lanes named, and no other, to have carried the last job. The fabric is a witness
# independent of Weft; its ud counter also holds the connection manager's packets.
expect_lanes() {
  local lane relation
  for lane in shm ud rc xrc; do
    [[ " $* " == *" $lane "* ]] && relation='> 0' || relation='== 0'
    expect "total(.lanes.$lane.messages) $relation"
    [[ $nodes == 0 || $lane == shm || "$lane $relation" == 'ud == 0' ]] ||
      expect ".fabric.sends.$lane $relation"
  done
}

# The groups beyond `all` that $mpi passes on $route.
sound_groups() {
  local sound='lower-bound ssend-mrecv cancel'
  case $mpi/${route:-native} in
    openmpi4/mtl) ;;
    openmpi5/mtl) echo "$sound" ;;
    openmpi4/native) echo "$sound" strided-mrecv requests layouts window-limits one-sided ;;
    openmpi5/native) echo "$sound" strided-mrecv requests partitioned layouts window-limits one-sided ;;
    mpich/*) echo "$sound" strided-mrecv one-sided ;;
    *) echo "$sound" strided-mrecv ;;
  esac
}
