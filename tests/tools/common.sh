# What the tests of `weft info`, `doctor` and `report` share, on top of the MPI tests' helpers.
# shellcheck shell=bash

# shellcheck source=tests/mpi/common.sh
source "$(dirname "${BASH_SOURCE[0]}")/../mpi/common.sh"
PATH=$build/bin:$PATH

# expect_json STATUS CONDITION COMMAND...: the command ends so, and the jq condition holds of what
# it prints.
expect_json() {
  local status=0
  echo "+ ${*:3}"
  timeout --kill-after 10 "$patience" "${@:3}" </dev/null >output || status=$?
  [[ $status == "$1" && $(jq "$2" output) == true ]] && return
  cat output
  fail "expected status $1 (it is $status) and $2"
}
