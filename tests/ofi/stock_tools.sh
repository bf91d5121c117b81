#!/bin/bash
# Runs libfabric's own fi_info and fi_pingpong on the provider.
# Usage: stock_tools.sh WEFT PROVIDER_FOLDER
set -euo pipefail
weft=$(realpath "$1") folder=$(realpath "$2")
# shellcheck source=tests/harness.sh
source "$(dirname "$0")/../harness.sh"
require_program fi_info fi_pingpong
unset FI_PROVIDER FI_PROVIDER_PATH FI_LOG_LEVEL

# lists PATTERN COUNT COMMAND...: COUNT lines of the output match ("+" for any but none).
lists() {
  local status=0
  capture "${@:3}" || status=$?
  ((status < 124)) || fail "the status is $status"
  echo "exit status $status" >>output
  if [[ $2 == + ]]; then expect_output "$1"; else expect_lines "$1" "$2"; fi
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
prefix=$scratch
ln -s "$(ldd "$(command -v fi_info)" | awk '/libfabric/ { print $3 }')" "$prefix/"
ln -s "$folder" "$prefix/libfabric"
installed=(env LD_LIBRARY_PATH="$prefix" FI_PROVIDER_PATH="$prefix/libfabric")
listed='^provider: weft$'
check "being installed does not make it answer" lists "$listed" 0 "${installed[@]}" fi_info
check "nor does being left out" lists "$listed" 0 "${installed[@]}" FI_PROVIDER=^tcp,weft fi_info
check "hints that name it do" lists "$listed" + "${installed[@]}" fi_info -p weft
check "so does FI_PROVIDER" lists "$listed" + "${installed[@]}" FI_PROVIDER=tcp,Weft fi_info
check "so does Open MPI's parameter" lists "$listed" + \
  "${installed[@]}" OMPI_MCA_mtl_ofi_provider_include=weft fi_info
check "a job that did not ask hears nothing of its settings" lists 'banana' 0 \
  "${installed[@]}" FI_WEFT_MAX_CONNECTIONS=banana fi_info

export FI_PROVIDER_PATH=$folder
check "a provider path of its own asks for it" lists "$listed" + fi_info
check "no utility provider stacks on it" lists 'weft;' 0 fi_info
check "its settings are listed" lists '^# FI_WEFT_(LANES|DEVICE|PEER_TIMEOUT):' 3 fi_info -e
check "a refusal names the hint" lists 'FI_EP_RDM: caps.*FI_HMEM' + \
  env FI_LOG_LEVEL=warn fi_info -p weft -c FI_HMEM
check "an invalid setting is explained once" lists 'banana' 1 \
  env FI_WEFT_MAX_CONNECTIONS=banana fi_info -p weft
check "an invalid setting stops start-up" lists "$listed" 0 \
  env FI_WEFT_MAX_CONNECTIONS=banana fi_info -p weft
check "a device that is not there stops start-up" lists 'absent_0|^exit status [^0]' 2 \
  "$weft" soft env FI_WEFT_DEVICE=absent_0 fi_info -p weft
check "the port is described" lists 'state: FI_LINK_UP' 1 "$weft" soft fi_info -p weft -t FI_EP_DGRAM -v

for mode in msg tagged; do
  check "fi_pingpong runs $mode messages on shm" lists '^passed' 1 \
    env FI_WEFT_LANES=shm bash -c "pingpong -e rdm -m $mode"
done
check "fi_pingpong runs on the software HCA" lists '^passed' 1 \
  "$weft" soft env FI_WEFT_LANES=ud,rc bash -c "pingpong -e rdm"
check "fi_pingpong runs datagrams" lists '^passed' 1 "$weft" soft bash -c "pingpong -e dgram"
