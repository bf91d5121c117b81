# What all test scripts share. Sourcing it moves the script to a folder of its own, $scratch.
#
# A script fails if `fail` was called anywhere, also in a subshell or in the background. One that
# cannot run calls `skip`, which CTest shows.
# shellcheck shell=bash

patience=${WEFT_TEST_PATIENCE:-${patience:-240}}
scratch=$(mktemp -d "${GUEST_SHARED:-${TMPDIR:-/tmp}}/weft-test.XXXXXX") && cd "$scratch" || exit

# A script may replace this.
clean_up() { :; }

# ends_within SECONDS PID
ends_within() {
  timeout "$1" tail --pid "$2" --sleep-interval 0.02 --follow /dev/null
}

end_test() {
  local status=$? job
  clean_up || status=1
  # One that is ending may still write to the folder.
  for job in $(jobs -pr); do
    { kill "$job" && ends_within 10 "$job"; } 2>/dev/null || true
  done
  [[ ! -e $scratch/.failed ]] || status=1
  rm -rf "$scratch"
  exit "$status"
}
trap end_test EXIT

fail() {
  echo "FAILED: $*" >&2
  touch "$scratch/.failed"
  exit 1
}

skip() {
  echo "Skipped, since $*."
  exit 77
}

require_program() {
  local program
  for program; do command -v "$program" >/dev/null || skip "$program is not installed"; done
}

# check SENTENCE COMMAND...: one case of many. If it fails, its output is shown and the rest go on.
check() {
  local log
  log=$(mktemp "$scratch/check.XXXXXX")
  if ("${@:2}") >"$log" 2>&1; then
    echo "ok: $1"
  else
    tail -n 40 "$log"
    (fail "$1") || true
  fi
}

# await WHAT COMMAND...: until the command succeeds.
await() {
  local deadline=$((SECONDS + patience))
  until "${@:2}"; do
    ((SECONDS < deadline)) || fail "no end to the wait for $1"
    sleep 0.05
  done
}

# while_running COMMAND...: for await, while the process $running lasts. Asking often would slow it.
while_running() {
  # In a trap, a bare `return` gives the status from before the trap.
  "$@" && return 0
  kill -0 "${running:?}" || { "$@" && return 0; } || fail 'the job has ended'
  sleep 0.15
  return 1
}

# Runs a command to its end, shows what it printed and keeps that in the file `output`. A function
# must bound its own time.
capture() {
  local bound=(timeout --kill-after 10 "$patience")
  [[ $(type -t "$1") != function ]] || bound=()
  echo "+ $*"
  "${bound[@]}" "$@" </dev/null 2>&1 | tee output
  return "${PIPESTATUS[0]}"
}

# expect_status STATUS COMMAND...
expect_status() {
  local status=0
  capture "${@:2}" || status=$?
  ((status == $1)) || fail "the status is $status, not $1"
}

expect_output() {
  grep -Eq -- "$1" output || fail "the output lacks /$1/"
}

expect_no_output() {
  [[ -e output ]] || fail 'no command has run'
  ! grep -Eq -- "$1" output || fail "the output has /$1/"
}

# expect_value WHAT VALUE COMPARISON LIMIT: with the comparisons of `test`.
expect_value() {
  echo "$1: $2"
  test "$2" "$3" "$4" || fail "$1 is '$2', and should be $3 '$4'"
}

# expect_lines PATTERN COUNT
expect_lines() {
  expect_value "lines with /$1/" "$(grep -Ec -- "$1" output)" -eq "$2"
}

# prints PATTERN COMMAND...: the command succeeds, and its standard output, as one line, matches.
prints() {
  local text
  text=$("${@:2}") || fail "the status is $?"
  echo "$text"
  [[ ${text//$'\n'/ } =~ $1 ]] || fail "the output lacks /$1/"
}

# fails STATUS PATTERN COMMAND...
fails() {
  expect_status "$1" "${@:3}"
  [[ -z $2 ]] || expect_output "$2"
}
