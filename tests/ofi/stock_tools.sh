#!/bin/bash
# Runs libfabric's own fi_info and fi_pingpong on the provider.
# Usage: stock_tools.sh WEFT PROVIDER_FOLDER
set -euo pipefail
weft=$1
folder=$2
unset FI_PROVIDER FI_PROVIDER_PATH FI_LOG_LEVEL

# expect SENTENCE PATTERN COUNT COMMAND...: COUNT lines of the output match ("+" for any but none).
expect() {
  local sentence=$1 pattern=$2 wanted=$3 output found
  shift 3
  output=$(timeout 120 "$@" 2>&1 | tr -d '\0') || output+=$'\n'"exit status $?"
  found=$(grep -Ec -- "$pattern" <<<"$output" || true)
  if [[ $found == "$wanted" || ($wanted == + && $found != 0) ]]; then
    echo "ok: $sentence"
  else
    printf 'FAILED: %s (%s lines match "%s")\n%s\n' "$sentence" "$found" "$pattern" "$output"
    exit 1
  fi
}

# Both ends of fi_pingpong, which meet on a loopback port. The client tries until the server listens.
pingpong() {
  local port server try
  port=$((20000 + $$ % 10000))
  while grep -qi ":$(printf %04x "$port") " /proc/net/tcp; do port=$((port + 1)); done
  timeout 100 fi_pingpong -p weft -c -I 10 -B "$port" "$@" &
  server=$!
  for ((try = 0; try < 600; try++)); do
    grep -qi ":$(printf %04x "$port") 00000000:0000 0A" /proc/net/tcp && break
    sleep 0.1
  done
  timeout 100 fi_pingpong -p weft -c -I 10 -P "$port" "$@" 127.0.0.1 && wait "$server" && echo passed
}
export -f pingpong

# A prefix with libfabric in it and Weft in libfabric's own provider folder, as a package leaves it.
prefix=$(mktemp -d)
trap 'rm -rf "$prefix"' EXIT
ln -s "$(ldd "$(command -v fi_info)" | awk '/libfabric/ { print $3 }')" "$prefix/"
ln -s "$folder" "$prefix/libfabric"
installed=(env LD_LIBRARY_PATH="$prefix" FI_PROVIDER_PATH="$prefix/libfabric")
listed='^provider: weft$'
expect "being installed does not make it answer" "$listed" 0 "${installed[@]}" fi_info
expect "nor does being left out" "$listed" 0 "${installed[@]}" FI_PROVIDER=^tcp,weft fi_info
expect "hints that name it do" "$listed" + "${installed[@]}" fi_info -p weft
expect "so does FI_PROVIDER" "$listed" + "${installed[@]}" FI_PROVIDER=tcp,Weft fi_info
expect "so does Open MPI's parameter" "$listed" + \
  "${installed[@]}" OMPI_MCA_mtl_ofi_provider_include=weft fi_info
expect "a job that did not ask hears nothing of its settings" 'banana' 0 \
  "${installed[@]}" FI_WEFT_MAX_CONNECTIONS=banana fi_info

export FI_PROVIDER_PATH=$folder
expect "a provider path of its own asks for it" "$listed" + fi_info
expect "no utility provider stacks on it" 'weft;' 0 fi_info
expect "its settings are listed" '^# FI_WEFT_(LANES|DEVICE|PEER_TIMEOUT):' 3 fi_info -e
expect "a refusal names the hint" 'FI_EP_RDM: caps.*FI_HMEM' + \
  env FI_LOG_LEVEL=warn fi_info -p weft -c FI_HMEM
expect "an invalid setting is explained once" 'banana' 1 \
  env FI_WEFT_MAX_CONNECTIONS=banana fi_info -p weft
expect "an invalid setting stops start-up" "$listed" 0 \
  env FI_WEFT_MAX_CONNECTIONS=banana fi_info -p weft
expect "a device that is not there stops start-up" 'absent_0|^exit status' 2 \
  "$weft" soft env FI_WEFT_DEVICE=absent_0 fi_info -p weft
expect "the port is described" 'state: FI_LINK_UP' 1 "$weft" soft fi_info -p weft -t FI_EP_DGRAM -v

for mode in msg tagged; do
  expect "fi_pingpong runs $mode messages on shm" '^passed' 1 \
    env FI_WEFT_LANES=shm bash -c "pingpong -e rdm -m $mode"
done
expect "fi_pingpong runs on the software HCA" '^passed' 1 \
  "$weft" soft env FI_WEFT_LANES=ud,rc bash -c "pingpong -e rdm"
expect "fi_pingpong runs datagrams" '^passed' 1 "$weft" soft bash -c "pingpong -e dgram"
