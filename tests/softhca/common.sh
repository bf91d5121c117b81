# What the scripts here share, on top of the harness. Each takes the weft command as its first
# argument.
# shellcheck shell=bash

weft=$(realpath "$1")
shift
# shellcheck source=tests/harness.sh
source "$(dirname "${BASH_SOURCE[0]}")/../harness.sh"
counters=$scratch/counters.json

# soft OPTION... COMMAND...
soft() {
  timeout "$patience" "$weft" soft --counters "$counters" "$@"
}

# counted EXPRESSION COMMAND...: the command succeeds, and jq finds its counters as expected.
counted() {
  local expression=$1
  shift
  "$@" || return
  jq --exit-status "$expression" "$counters" && return
  jq --compact-output 'del(.processes)' "$counters"
  return 1
}
