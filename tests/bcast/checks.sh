# What the scripts that test collectives share, on top of the harness.
# shellcheck shell=bash

patience=800
# shellcheck source=tests/harness.sh
source "$(dirname "${BASH_SOURCE[0]}")/../harness.sh"
export OMPI_ALLOW_RUN_AS_ROOT=1 OMPI_ALLOW_RUN_AS_ROOT_CONFIRM=1

# logged COMMAND...: runs a job with fresh statistics.
logged() {
  rm -rf stats arrived-*
  FI_WEFT_STATS=$scratch/stats capture "$@"
}

# The sum of a statistic over the ranks.
total() {
  jq -s "map(.$1) | add" stats/*.json
}

expect_multicast_only() {
  expect_value 'multicast broadcasts' "$(total bcast.multicast)" -gt 0
  expect_value 'fall-backs' "$(total bcast.fallback)" -eq 0
  expect_value 'failed peers' "$(total peers_failed)" -eq 0
  expect_value 'malformed packets' "$(total dropped.malformed)" -eq 0
}

# expect_served COLLECTIVE...
expect_served() {
  local name
  for name; do expect_value "calls served: $name" "$(total "collectives.$name")" -gt 0; done
}
