# shellcheck shell=bash
# Runs servers with their clients and checks how both end. Sourced by test scripts.

# shellcheck source=tests/harness.sh
source "$(dirname "${BASH_SOURCE[0]}")/../../harness.sh"

# A stock server's last word comes just before it listens, so its client tries a closed port again.
# shellcheck disable=SC2016,SC2034
patiently=(bash -c 'for _ in 1 2 3 4 5; do
  output=$("$@" 2>&1) && exec echo "$output"
  [[ $output == *"nothing listens"* ]] || break
done; echo "$output"; exit 1' --)

has_line() {
  [[ -e $1 && $(<"$1") =~ $2 ]]
}

run_pair() {
  local ready=$1 expected=$2 server=() status=0 pid address
  shift 2
  while [[ $1 != -- ]]; do server+=("$1") && shift; done
  shift
  cd "$(mktemp -d "$scratch/pair.XXXXXX")" || return
  timeout "$patience" "${server[@]}" >server 2>&1 &
  pid=$!
  await 'the server' has_line server "$ready"
  address=$(sed -n 's/^listening on \([^ ]*\).*/\1/p' server)
  timeout "$patience" "${@/#ADDRESS/$address}" >client 2>&1 || { status=1 && kill "$pid"; }
  wait "$pid" || status=1
  cat server client | tee output
  expect_output "$expected"
  return "$status"
}

# pair NAME READY EXPECTED SERVER... -- CLIENT...
# Starts the client once the server's output matches READY. Both must succeed, and the output of
# one must match EXPECTED. The client's word ADDRESS stands for where the server says it listens.
pair() {
  check "$1" run_pair "${@:2}"
}

is_refused() {
  ! capture "${@:2}" && expect_output "$1"
}

# refused NAME EXPECTED COMMAND...: the command must fail with a message that matches EXPECTED.
refused() {
  check "$1" is_refused "${@:2}"
}
