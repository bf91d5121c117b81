# shellcheck shell=bash
# What the scripts here share. Each takes the weft command as its first argument.

weft=$1
shift
scratch=$(mktemp -d)
trap 'rm -rf "$scratch"' EXIT
counters=$scratch/counters.json
failures=0

# check SENTENCE COMMAND...: runs a case, and shows its output if it fails.
check() {
  local sentence=$1
  shift
  if "$@" >"$scratch/output" 2>&1; then
    echo "ok: $sentence"
  else
    echo "FAILED: $sentence"
    tail -n 40 "$scratch/output"
    failures=$((failures + 1))
  fi
}

# soft OPTION... COMMAND...
soft() {
  timeout 240 "$weft" soft --counters "$counters" "$@"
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

# prints PATTERN COMMAND...: the command succeeds, and its output, as one line, matches.
prints() {
  local pattern=$1 output
  shift
  output=$("$@") || return
  echo "$output"
  [[ ${output//$'\n'/ } =~ $pattern ]]
}
