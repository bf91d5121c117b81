# The sections on what programs do: exchanges and whole applications. See sections.sh.
# shellcheck shell=bash disable=SC2034,SC2129,SC2154

# workloads 'CONTENDER...'
workloads() {
  printf 'target %s\n' 'exchange 1024 0.95' 'exchange 16384 0.9' 'exchange '{262144,4194304}' 1.0' \
    'vector 262144 1.0'
  compare "$1" exchange:{1024,16384,262144,4194304} {column,vector,rows}:262144 \
    {rotating,overlap}:{16384,262144}
  # A peer may hang here.
  repeats=$(fewer_repeats 5) patience=15 compare "$1" threads:1024
}

section_exchange() {
  echo "title Exchanges on one node, Open MPI 4"
  workloads 'weft vader ucx'
} >>"$figures"

section_exchange_openmpi5() {
  echo "title Exchanges on one node, Open MPI 5"
  mpi=openmpi5 workloads 'weft sm ucx'
} >>"$figures"

section_exchange_hca() {
  echo "title Exchanges, $(fabric_name), Open MPI 4"
  place=hca workloads 'weft ucx-rc openib'
} >>"$figures"

# run_application CONTENDER PROGRAM...: in $output. Debian's programs take either Open MPI.
run_application() (
  local options=()
  [[ $mpi == openmpi4 ]] || options=(-x "LD_LIBRARY_PATH=$(dirname "${launchers[$mpi]}")/../lib")
  cd "$output" && run_program "$1" "${options[@]}" "${@:2}"
)

# applications 'CONTENDER...'
applications() {
  local contender repeat start
  if ! command -v lmp >/dev/null || [[ -z ${launchers[$mpi]:-} ]]; then
    echo "note Skipped, since LAMMPS or $mpi is not installed; see tools/packages bench."
    return
  fi
  printf 'target %s 1.0\n' 'lammps 2048' 'hpcc 1000'
  # Lines 6, 8 and 11 hold the matrix's order, its block size and the rows of ranks.
  sed '6s/.*/1000/; 8s/.*/80/; 11s/.*/1/' "$here/../mpi/hpccinf.txt" >"$output/hpccinf.txt"
  for ((repeat = 0; repeat < $(fewer_repeats 7); repeat++)); do
    for contender in $1; do
      run_application "$contender" lmp -log none -in "$here/liquid.lammps" |
        awk -v who="$contender" '/^Loop time of/ { print "figure", who, "lammps 2048", $4 }'
      rm -f "$output/hpccoutf.txt"
      start=$EPOCHREALTIME
      run_application "$contender" hpcc >>"$log"
      grep -q '^Success=1' "$output/hpccoutf.txt" || echo "failed $contender $output/hpccoutf.txt"
      echo "figure $contender hpcc 1000 $(seconds_since "$start")"
    done
  done
}

section_applications() {
  echo "title Applications on one node, Open MPI 4"
  applications 'weft vader ucx'
} >>"$figures"

section_applications_openmpi5() {
  echo "title Applications on one node, Open MPI 5"
  mpi=openmpi5 applications 'weft sm ucx'
} >>"$figures"

section_applications_hca() {
  echo "title Applications, $(fabric_name), Open MPI 4"
  place=hca applications 'weft ucx-rc openib'
} >>"$figures"
