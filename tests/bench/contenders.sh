# How each transport is selected, and how one job's figures are recorded. Part of tests/bench/run.
# shellcheck shell=bash disable=SC2154

# Sets `command` to the launcher, and its options, that runs CONTENDER under $mpi.
select_contender() {
  local launcher=${launchers[$mpi]}
  local ucx=("$launcher" --mca pml ucx --mca pml_ucx_tls any --mca pml_ucx_devices any
    --mca osc 'ucx,sm' --mca opal_common_ucx_tls any --mca opal_common_ucx_devices any
    -x UCX_UD_VERBS_ETH_DGID_CHECK=n)
  local ofi=("$launcher" --mca pml cm --mca mtl ofi --mca btl self --mca mtl_ofi_provider_include)
  local weft=("$build/bin/weft" run --quiet --mpi "$mpi")
  # Real devices get UCX's accelerated transports.
  local verbs=_verbs
  [[ $hosts && $place == hca ]] && verbs=''
  case $mpi/$1 in
    mpich/weft) command=("${weft[@]}" "$launcher" -genv MPIR_CVAR_NOLOCAL 1) ;;
    mpich/shm) command=("$launcher" -genv MPIR_CVAR_CH4_NETMOD ucx) ;;
    mpich/ucx) command=("$launcher" -genv MPIR_CVAR_CH4_NETMOD ucx -genv MPIR_CVAR_NOLOCAL 1) ;;
    */weft) command=("${weft[@]}" "$launcher") ;;
    */weft-[bm]tl) command=("${weft[@]}" --route "${1#weft-}" "$launcher") ;;
    */weft-ud) command=("${weft[@]}" "$launcher" -x FI_WEFT_LANES=ud) ;;
    */weft-1) command=("${weft[@]}" "$launcher" -x FI_WEFT_MAX_RAILS=1) ;;
    */ucx-1) command=("${ucx[@]}" -x 'UCX_TLS=rc_verbs,ud_verbs,self' -x UCX_MAX_RNDV_RAILS=1) ;;
    */weft-hca) command=("${weft[@]}" "$launcher" -x 'FI_WEFT_LANES=ud,rc') ;;
    */vader | */sm) command=("$launcher" --mca pml ob1 --mca btl "self,$1") ;;
    */openib) command=("$launcher" --mca pml ob1 --mca btl 'self,openib' --mca btl_openib_allow_ib 1) ;;
    */ucx) command=("${ucx[@]}" -x 'UCX_TLS=sm,self') ;;
    */ucx-rc) command=("${ucx[@]}" -x "UCX_TLS=rc$verbs,ud$verbs,self") ;;
    */ucx-ud) command=("${ucx[@]}" -x "UCX_TLS=ud$verbs,self") ;;
    */rxm) command=("${ofi[@]}" 'verbs;ofi_rxm' -x 'FI_PROVIDER=verbs;ofi_rxm' -x FI_UNIVERSE_SIZE=8) ;;
    */rxd) command=("${ofi[@]}" 'verbs;ofi_rxd' -x 'FI_PROVIDER=verbs;ofi_rxd') ;;
  esac
  [[ $1 == rxd && $place == guest ]] && command+=(-x FI_VERBS_GID_IDX=1)
  return 0
}

# Puts $ranks ranks on $place: this node, one core, a guest, or a node each of the software or
# real fabric.
place_ranks() {
  command+=(-np "$ranks")
  if [[ $place == hca && $hosts ]]; then
    command+=(--host "$hosts" --map-by node)
  elif [[ $place == hca || $place == soft ]]; then
    command=("$build/bin/weft" soft --nodes "${nodes:-$ranks}" --counters "$output/counters.json"
      "${fabric_options[@]}" "${command[@]}")
  fi
  if [[ $place == core ]]; then
    command=(taskset --cpu-list 0 "${command[@]}")
  elif [[ $place != guest ]] && ((ranks == 2)); then
    command+=(--bind-to core)
  fi
}

# run_job CONTENDER FIGURE...: prints the job's lines as `figure CONTENDER NAME N VALUE`.
run_job() {
  local contender=$1 command
  shift
  select_contender "$contender"
  place_ranks
  command+=("$build/tests/bin/mpi_bench-$mpi" "seconds:$seconds")
  if [[ $place == node || ($place == hca && -z $hosts) ]]; then
    : >"$output/line"
    command+=("placement:$output/line")
  fi
  command+=("$@")
  echo "${command[*]}" >>"$log"
  timeout --kill-after 10 "$patience" "${command[@]}" </dev/null 2>>"$log" |
    sed -un "s/^figure /&$contender /p" || echo "failed $contender $log"
}

# compare 'CONTENDER...' FIGURE...: takes the contenders in turn, so that noise hits all alike.
compare() {
  local contenders=$1 contender repeat
  shift
  if [[ -z ${launchers[$mpi]:-} ]]; then
    echo "note Skipped, since $mpi is not installed; see tests/mpi/runtimes."
    return
  fi
  for ((repeat = 0; repeat < repeats; repeat++)); do
    for contender in $contenders; do
      grep -q "^failed $contender " "$figures" || run_job "$contender" "$@"
    done
  done
}

# run_program CONTENDER [OPTION...] PROGRAM...: as the two ranks. A failure is that of $column, if set.
run_program() {
  local command
  select_contender "$1"
  place_ranks
  timeout --kill-after 10 "$patience" "${command[@]}" "${@:2}" </dev/null 2>>"$log" ||
    echo "failed ${column:-$1} $log" >>"$figures"
}

# These two print the mean one-way time of 8 bytes in microseconds.
fabric_latency() {
  local column=weft
  rm -f "$output"/address[01]
  run_program weft-btl "$build/tests/bin/fabric_latency" -m latency -n 400000 -d "$output" "$@" |
    awk '$1 == "latency_us" { print $2 }'
}

verbs_latency() {
  # shellcheck disable=SC2016
  local roles='[ "$OMPI_COMM_WORLD_RANK" = 0 ] && exec "$@"; sleep 0.5; exec "$@" "$0" >/dev/null'
  local server=${hosts:-127.0.0.1} column=weft
  run_program weft-btl sh -c "$roles" "${server%%,*}" ib_send_lat --CPU-freq --size 8 --iters 200000 |
    awk '$1 == 8 { print $6 }'
}
