# shellcheck shell=bash
# Runs servers with their clients and checks how both end. Sourced by test scripts.

logs=$(mktemp -d)
trap 'jobs -p | xargs -r kill 2>/dev/null; rm -rf "$logs"' EXIT

# A stock server's last word comes just before it listens, so its client tries a closed port again.
# shellcheck disable=SC2016,SC2034
patiently=(bash -c 'for _ in 1 2 3 4 5; do
  output=$("$@" 2>&1) && exec echo "$output"
  [[ $output == *"nothing listens"* ]] || break
done; echo "$output"; exit 1' --)

# report NAME STATUS: prints the verdict, and the logs of a failed case.
report() {
  if (($2 == 0)); then
    echo "ok: $1"
    return
  fi
  echo "FAILED: $1"
  tail -n 15 "$logs/$1".*
  touch "$logs/failed"
}

# await_line FILE PATTERN: waits a minute at most.
await_line() {
  local end=$((SECONDS + 60))
  while ((SECONDS < end)); do
    [[ -e $1 && $(<"$1") =~ $2 ]] && return
    sleep 0.1
  done
  return 1
}

# pair NAME READY EXPECTED SERVER... -- CLIENT...
# Starts the client once the server's output matches READY. Both must succeed, and the output of
# one must match EXPECTED. The client's word ADDRESS stands for where the server says it listens.
pair() {
  local name=$1 ready=$2 expected=$3 server=() status=0 pid address
  shift 3
  while [[ $1 != -- ]]; do server+=("$1") && shift; done
  shift
  timeout 120 "${server[@]}" >"$logs/$name.server" 2>&1 &
  pid=$!
  await_line "$logs/$name.server" "$ready" || status=1
  address=$(sed -n 's/^listening on \([^ ]*\).*/\1/p' "$logs/$name.server")
  timeout 120 "${@/#ADDRESS/$address}" >"$logs/$name.client" 2>&1 || { status=1 && kill "$pid" 2>/dev/null; }
  wait "$pid" || status=1
  grep -qE "$expected" "$logs/$name".* || status=1
  report "$name" "$status"
}

# refused NAME EXPECTED COMMAND...: the command must fail with a message that matches EXPECTED.
refused() {
  local name=$1 expected=$2 status=0
  shift 2
  timeout 120 "$@" >"$logs/$name.output" 2>&1 && status=1
  grep -qE -e "$expected" "$logs/$name.output" || status=1
  report "$name" "$status"
}

# Waits for cases in the background, and exits with the verdict on all.
finish() {
  wait
  [[ ! -e $logs/failed ]]
  exit
}
