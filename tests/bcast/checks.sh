# shellcheck shell=bash
# What the broadcast test scripts share. They keep a job's output in $work/log and its statistics
# in $work/stats.

: "${work:?}"
export OMPI_ALLOW_RUN_AS_ROOT=1 OMPI_ALLOW_RUN_AS_ROOT_CONFIRM=1

fail() {
  echo "FAILED: $*" >&2
  exit 1
}

# logged COMMAND...: runs a job with fresh statistics.
logged() {
  rm -rf "$work/stats" "$work"/arrived-*
  FI_WEFT_STATS=$work/stats timeout --kill-after 10 "${WEFT_TEST_PATIENCE:-800}" "$@" 2>&1 | tee "$work/log"
}

# The sum of a statistic over the ranks.
total() {
  jq -s "map(.$1) | add" "$work"/stats/*.json
}

# expect WHAT VALUE COMPARISON LIMIT
expect() {
  echo "$1: $2"
  test "$2" "$3" "$4" || fail "$1 is $2, and should be $3 $4"
}

expect_lines() {
  expect "lines with '$1'" "$(grep -c -- "$1" "$work/log")" -eq "$2"
}

expect_multicast_only() {
  expect 'multicast broadcasts' "$(total bcast.multicast)" -gt 0
  expect 'fall-backs' "$(total bcast.fallback)" -eq 0
  expect 'failed peers' "$(total peers_failed)" -eq 0
  expect 'malformed packets' "$(total dropped.malformed)" -eq 0
}

# expect_served COLLECTIVE...
expect_served() {
  local name
  for name; do expect "calls served: $name" "$(total "collectives.$name")" -gt 0; done
}
