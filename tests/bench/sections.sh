# What each section measures. Part of tests/bench/run.
#
# A section appends lines to $figures, which table.awk reads: `title TEXT`, `note TEXT`,
# `target NAME N RATIO`, `figure CONTENDER NAME N VALUE [CORES]`, `failed CONTENDER LOG`, and `least`
# to take the least of the runs instead of their median.
# shellcheck shell=bash disable=SC2034,SC2129,SC2154

mpi=openmpi4 place=node ranks=2 patience=120 fabric_options=()
headline=(latency:8 rate:8 bandwidth:65536 bandwidth:1048576)

fabric_name() {
  echo "${hosts:-Software HCA}"
}

# targets LATENCY RATE BANDWIDTH: the ratios to the best peer that Weft aims for.
targets() {
  printf 'target %s\n' "latency 8 $1" "rate 8 $2" "bandwidth 65536 $3" "bandwidth 1048576 $3"
}

seconds_since() {
  awk "BEGIN { print $EPOCHREALTIME - $1 }"
}

fewer_repeats() {
  echo $((repeats < $1 ? repeats : $1))
}

# Runs this section again in guests, with the runner's options.
enter_guests() {
  "$here/../roce/run" --shared "$output" "$@" "$here/run" --in-guest --build "$build" \
    --output "$output" --repeats "$(fewer_repeats 5)" --seconds 0.5 "$section" \
    >>"$log" 2>&1 || echo "failed weft-guests $log" >>"$figures"
}

section_node() {
  echo "title One node, Open MPI 4"
  targets 0.8 1.25 1.2
  compare 'weft vader ucx' "${headline[@]}"
} >>"$figures"

section_hca() {
  echo "title $(fabric_name), default lanes, Open MPI 4"
  targets 1.0 1.33 1.0
  place=hca compare 'weft ucx-rc openib' "${headline[@]}"
} >>"$figures"

section_ud() {
  echo "title $(fabric_name), ud only, Open MPI 4"
  targets 0.9 1.2 1.2
  place=hca compare 'weft-ud ucx-ud rxd' "${headline[@]}"
} >>"$figures"

section_roce() {
  [[ $in_guest ]] || { enter_guests && return; }
  echo "title Soft-RoCE guest, Open MPI 4"
  targets 1.0 1.0 1.0
  # The guests' runner turns this on; Open MPI's default is off when each rank has a processor.
  local -x OMPI_MCA_mpi_yield_when_idle=0
  place=guest compare 'weft-hca ucx-rc rxm' "${headline[@]}"
} >>"$figures"

section_openmpi5() {
  echo "title One node, Open MPI 5"
  targets 0.95 1.1 1.0
  mpi=openmpi5 compare 'weft sm ucx' "${headline[@]}"
} >>"$figures"

section_mpich() {
  echo "title One node, MPICH"
  mpi=mpich compare 'weft shm ucx' "${headline[@]}"
} >>"$figures"

section_datagrams() {
  local place=soft ranks=128 patience=600
  local -x FI_WEFT_STATS=$output/statistics
  echo "title 20 rounds of all-to-all on 16 software nodes, Open MPI 4"
  rm -rf "$FI_WEFT_STATS"
  nodes=16 run_job weft all-to-all:20 | grep '^failed' && return
  jq -rs --slurpfile fabric "$output/counters.json" --arg ranks $ranks \
    '"figure weft datagrams \($ranks) \($fabric[0].sends.ud / (map(.lanes.ud.messages) | add))"' \
    "$FI_WEFT_STATS"/*.json
} >>"$figures"

section_wire() {
  local fabric_options=(--timed --hca a:rate=10) place=soft seconds=0.3 repeats=$repeats
  repeats=$(fewer_repeats 5)
  echo "title Timed software HCA, one port of 10 Gb/s or 1,250 MB/s, Open MPI 4"
  compare 'weft ucx-rc' bandwidth:{4096,16384,65536,1048576}
  ranks=16 compare 'weft ucx-rc' incast:{16384,65536,1048576}
} >>"$figures"

# one_sided 'CONTENDER...' FIGURE...
one_sided() {
  local figure polling=({put,get}:{8,1048576} fetch-add:8)
  for figure in "${polling[@]}"; do echo "target ${figure/:/ } 1.0"; done
  compare "$1" "${polling[@]}" accumulate:65536 "${@:2}"
}

section_windows() {
  echo "title One-sided calls on one node, Open MPI 4"
  one_sided 'weft vader ucx' allocated-{put:8,put:1048576,fetch-add:8,accumulate:65536}
} >>"$figures"

section_windows_hca() {
  echo "title $(fabric_name), one-sided calls, Open MPI 4"
  place=hca one_sided 'weft ucx-rc openib'
} >>"$figures"

section_busy() {
  echo "title Software HCA, one-sided calls on a rank that has left MPI, Open MPI 4"
  printf 'target %s 2.0\n' {sleeping,computing}-{'put 8','get 8','get 1048576'}
  repeats=$(fewer_repeats 5) place=soft compare 'weft ucx-rc' \
    {sleeping,computing}-{put:8,get:8,get:1048576,fetch-add:8,accumulate:8,lock:8}
} >>"$figures"

section_many_windows() {
  echo "title Software HCA, making, using and freeing windows, Open MPI 4"
  repeats=$(fewer_repeats 5) place=soft compare weft windows:{10,100,1000,4000}
} >>"$figures"

section_start_up() {
  local ranks=4 place=host repeat contender start
  echo "title An empty job on one node, Open MPI 4"
  echo "target start-up $ranks 1.2"
  for ((repeat = 0; repeat < repeats; repeat++)); do
    for contender in weft vader; do
      start=$EPOCHREALTIME
      run_job "$contender"
      echo "figure $contender start-up $ranks $(seconds_since "$start")"
    done
  done
} >>"$figures"

# The instructions of rank 0 in each call, as `figure CONTENDER CALL 8 COUNT`.
count_calls() {
  local contender=$1 call command calls=1600
  for call in Send Recv Isend Irecv; do
    select_contender "$contender"
    timeout --kill-after 10 "$patience" "${command[@]}" -np 2 valgrind --quiet --tool=callgrind \
      --collect-atstart=no "--callgrind-out-file=$output/callgrind.%q{OMPI_COMM_WORLD_RANK}" \
      "$build/tests/bin/count_calls-$mpi" "$call" "$calls" </dev/null 2>>"$log" ||
      echo "failed $contender $log"
    awk -v line="figure $contender MPI_$call 8" -v calls="$calls" \
      '$1 == "totals:" { print line, $2 / calls }' "$output/callgrind.0"
  done
}

section_calls() {
  echo "title Instructions in each call on one node, Open MPI 4"
  printf 'target MPI_%s 8 1.0\n' Send Recv Isend Irecv
  count_calls weft
  count_calls ucx
} >>"$figures"

section_rails() {
  local fabric_options=(--timed --hca a:rate=10 --hca b:rate=10)
  echo "title Timed software HCA, two ports of 10 Gb/s, Open MPI 4"
  echo "note weft-1 and ucx-1 use one port."
  place=soft compare 'weft weft-1 ucx-rc ucx-1' latency:4194304 bandwidth:4194304
} >>"$figures"

section_failover() {
  local fabric_options=(--hca a --hca b) place=soft fault repeat
  echo "title The longest pause in exchanges of 8 B and 1 MiB on two ports, Open MPI 4"
  for ((repeat = 0; repeat < $(fewer_repeats 5); repeat++)); do
    for fault in qp-error port-down remove-device; do
      WEFT_BENCH_FAULT="'$build/bin/weft' soft-control $fault --node 1 --device a" \
        run_job weft pause:1048576 | sed "s/ pause / pause-$fault /"
    done
  done
} >>"$figures"

section_btl() {
  echo "title One node, Open MPI 4, btl route"
  compare 'weft-btl vader ucx' "${headline[@]}"
} >>"$figures"

section_btl_hca() {
  echo "title $(fabric_name), Open MPI 4, btl route"
  place=hca compare 'weft-btl ucx-rc openib' "${headline[@]}"
} >>"$figures"

sweep() {
  local size latencies=() bandwidths=()
  for ((size = 1; size <= 64 << 20; size *= 2)); do
    latencies+=("latency:$size") bandwidths+=("bandwidth:$size")
    echo "target latency $size 1.15"
  done
  seconds=$(awk "BEGIN { print $seconds / 6 }") compare "$1" "${latencies[@]}" "${bandwidths[@]}"
}

section_sweep() {
  echo "title One node, Open MPI 4"
  sweep 'weft vader ucx'
} >>"$figures"

section_sweep_hca() {
  echo "title $(fabric_name), Open MPI 4"
  place=hca sweep 'weft ucx-rc openib'
} >>"$figures"

section_matching() {
  echo "title Matching on one node, Open MPI 4"
  compare 'weft ucx' {posted,unexpected}:{10,1000,100000}
} >>"$figures"

# For programs that cannot tell how far apart their cores are.
best_runs() {
  printf '%s\n' least 'note The best run of each.'
}

section_idle() {
  local repeat idle
  echo "title Latency among idle peers, at the libfabric level"
  best_runs
  ulimit -n "$(ulimit -Hn)"
  for ((repeat = 0; repeat < repeats; repeat++)); do
    for idle in 0 1000; do
      fabric_latency -i "$idle" | sed "s/^/figure shm idle $idle /"
      place=soft fabric_latency -i "$idle" | sed "s/^/figure software-hca idle $idle /"
    done
  done
} >>"$figures"

section_waiting() {
  echo "title Two ranks on one core, with Open MPI's own yielding off"
  # Open MPI would otherwise bind the ranks anew.
  local -x OMPI_MCA_mpi_yield_when_idle=0 OMPI_MCA_hwloc_base_binding_policy=none
  repeats=$(fewer_repeats 3) place=core compare 'weft vader ucx' latency:8 asleep:3 awake:1
} >>"$figures"

section_verbs() {
  local place=hca repeat
  echo "title $(fabric_name), at the libfabric level"
  echo "target latency 8 1.15"
  best_runs
  for ((repeat = 0; repeat < repeats; repeat++)); do
    fabric_latency | sed 's/^/figure weft latency 8 /'
    verbs_latency | sed 's/^/figure ib_send_lat latency 8 /'
  done
} >>"$figures"

# as_section TITLE COMMAND...: for the benchmarks that make a table of their own.
as_section() {
  echo "title $1"
  "${@:2}" </dev/null 2>>"$log" | sed 's/^/note /' || echo "failed weft $log"
} >>"$figures"

section_instructions() {
  as_section 'Instructions and verbs calls for 8 bytes on rc' "$here/instructions" "$build"
}

# two_ranks 'CONTENDER...'
two_ranks() {
  local figure calls=(barrier:0 allreduce:8 allreduce:1048576)
  for figure in "${calls[@]}"; do echo "target ${figure/:/ } 0.9"; done
  compare "$1" "${calls[@]}"
}

section_collectives() {
  echo "title Collectives on one node, Open MPI 4"
  two_ranks 'weft vader ucx'
} >>"$figures"

section_collectives_hca() {
  echo "title Collectives, $(fabric_name), Open MPI 4"
  place=hca two_ranks 'weft ucx-rc openib'
} >>"$figures"

section_bcast() {
  local fabric=("$build/bin/weft" soft --timed --nodes 4 --hca a:rate=10) placement=(--oversubscribe -np 4)
  [[ -z $hosts ]] || fabric=() placement=(--host "$hosts" --map-by ppr:1:node)
  as_section "Collectives beside Open MPI's own, with the default thresholds" \
    "${fabric[@]}" "$build/bin/weft" tune --check "${launchers[$mpi]}" "${placement[@]}"
}

section_status() {
  as_section 'weft status on 128 ranks of 16 software nodes' bash -c \
    '"$@" 2>&1 | grep -E "^real|packets meanwhile"' - "$here/../tools/status" "$build" "$mpi" status_and_statistics_reach_128_ranks cycle
}

section_connect() {
  as_section 'Connection set-up in a Soft-RoCE guest' \
    "$here/../roce/run" "$here/connection-rate" "$build/bin/weft" 192.0.2.1 200 9
}

# footprint_of CONTENDER STATE FIGURE...: one job's use of the fabric, for each process.
footprint_of() {
  local contender=$1 state=$2 start=$EPOCHREALTIME lines
  shift 2
  lines=$(run_job "$contender" "$@" resident)
  grep '^failed' <<<"$lines" && return
  awk -v state="$state" -v ranks="$ranks" \
    '$3 == "resident" { print $1, $2, "resident-" state, ranks, $5 }' <<<"$lines"
  [[ $state == idle ]] &&
    echo "figure $contender start-up $ranks $(seconds_since "$start")"
  jq -r --arg who "figure $contender" --arg state "$state" --argjson ranks "$ranks" '
    "\($who) qps-\($state) \($ranks) \((.qps_peak | add) / $ranks)",
    "\($who) pinned-\($state) \($ranks) \(.registered_bytes_peak / $ranks / 1048576)"' \
    "$output/counters.json"
}

section_footprint() {
  local place=soft patience=300 ranks contender
  echo "title Footprint of a process on the software HCA, one rank a node, Open MPI 4"
  echo "note Busy is after 20 rounds of all-to-all. Start-up is an idle job's whole time."
  for ranks in 8 32 64; do
    printf 'target %s 0.25\n' "pinned-idle $ranks" "pinned-busy $ranks"
    for contender in weft ucx-rc openib; do
      footprint_of "$contender" idle
      footprint_of "$contender" busy all-to-all:20
    done
  done
} >>"$figures"

# Passes a job's lines on. The first, of a warm-up, starts 3 s of total loss instead.
interrupt_wire() {
  local line
  read -r line || return 0
  [[ $line == failed* ]] && echo "$line" && return
  guest outage 3
  cat
}

section_loss() {
  [[ $in_guest ]] || { enter_guests --guests 2 && return; }
  local place=guest patience=90 seconds=20 percent contender
  echo "title Two Soft-RoCE guests under loss, Open MPI 4"
  echo "note Checked exchanges of 8 B and 64 KiB in turn. A job that takes $patience s has failed."
  for percent in 1 10; do
    echo "target exchanges $percent 1.0"
    guest loss "$percent%"
    for contender in weft rxm rxd; do run_job "$contender" "exchanges:$percent"; done
  done
  guest loss 0
  echo "target outage 3 1.0"
  for contender in weft rxm rxd; do
    run_job "$contender" seconds:0.5 exchanges seconds:12 exchanges | interrupt_wire |
      sed 's/ exchanges 0 / outage 3 /'
  done
} >>"$figures"
