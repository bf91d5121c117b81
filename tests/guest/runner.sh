# shellcheck shell=bash
# Boots QEMU guests on Debian's kernel and the host's files, and runs a command in the first.
#
# tests/FABRIC/run sets `here`, sources this, defines these functions and calls run_in_guests:
#
#   prepare_fabric   checks its own options, and may put files in $control
#   export_fabric    exports what its guests need
#   add_devices N    adds to QEMU's `arguments` for guest N
#   is_hub_ready     whether the other guests may start, if there are any
#
# Each guest loads the modules that tests/guest/image lists for the fabric, and then sources
# tests/FABRIC/guest/set-up.

: "${here:?}"
fabric=${here##*/}
machinery=$here/../guest
options=(shared cpus memory timeout accel)
guests=1 shared='' cpus='' memory=2048 timeout=1800 accel=''

# Everything after panic= only shortens the boot or speeds up an emulated processor.
kernel_options=(console=ttyS0 quiet panic=-1 mitigations=off cryptomgr.notests no_timer_check
  init_on_alloc=0 audit=0 nowatchdog lsm=yama)

usage() {
  sed -n '2,/^set /s/^# \?//p' "$0"
}

die() {
  echo "tests/$fabric/run: $1" >&2
  exit "${2:-125}"
}

require_count() {
  [[ $2 =~ ^[1-9][0-9]{0,6}$ ]] || die "--$1 takes a whole number from 1, not '$2'" 2
}

check_options() {
  require_count guests "$guests"
  ((guests <= 32)) || die "--guests takes at most 32" 2
  require_count cpus "${cpus:=$((guests == 1 ? 2 : 1))}"
  require_count memory "$memory"
  require_count timeout "$timeout"
  [[ -z $shared || -d $shared ]] || die "--shared takes a folder, and '$shared' is none" 2
  command -v qemu-system-x86_64 >/dev/null || die "QEMU is missing; run 'tools/packages test'"
}

# Some virtual machines offer /dev/kvm without the processor's support; no stock kernel boots there.
choose_processor() {
  [[ -r /dev/kvm && -w /dev/kvm ]] && grep -qwE 'vmx|svm' /proc/cpuinfo && : "${accel:=kvm}"
  case ${accel:-tcg} in
    kvm) processor=(-accel kvm -cpu host) ;;
    tcg)
      processor=(-accel tcg -cpu 'qemu64,+ssse3,+sse4.1,+sse4.2,+popcnt,+rdrand')
      # Translated code is kept by address: at random addresses each process would translate anew.
      kernel_options+=(tsc=reliable norandmaps)
      ;;
    *) die "--accel takes kvm or tcg, not '$accel'" 2 ;;
  esac
}

print_environment() (
  unset TMPDIR XDG_RUNTIME_DIR DISPLAY GUEST_NUMBER
  export GUEST_HOME=$here/guest GUEST_COUNT=$guests GUEST_SHARED=$shared
  export PATH=$here/guest/bin:$PATH:/usr/sbin:/sbin
  export OMPI_ALLOW_RUN_AS_ROOT=1 OMPI_ALLOW_RUN_AS_ROOT_CONFIRM=1 OMPI_MCA_mpi_yield_when_idle=1
  export OMPI_MCA_rmaps_base_oversubscribe=1 OMPI_MCA_hwloc_base_binding_policy=none
  export PRTE_MCA_rmaps_default_mapping_policy=node:oversubscribe
  export_fabric
  export -p
)

write_control_files() {
  print_environment >"$control/environment"
  echo "cd ${PWD@Q} && exec ${*@Q}" >"$control/command"
  cp "$machinery/boot" "$control/boot"
  : >"$control/stdout"
  : >"$control/stderr"
}

start_guest() {
  local guest=$1 arguments=() files=local,security_model=none,multidevs=remap
  add_devices "$guest"
  setpriv --pdeathsig KILL qemu-system-x86_64 "${processor[@]}" \
    -nodefaults -no-user-config -display none -no-reboot -smp "$cpus" -m "$memory" \
    -kernel "$image/vmlinux" -initrd "$image/initramfs.cpio" \
    -append "${kernel_options[*]} GUEST_FABRIC=$fabric GUEST_NUMBER=$guest" \
    -serial "file:$control/console.$guest" \
    -virtfs "$files,mount_tag=host,path=/,readonly=on" \
    -virtfs "$files,mount_tag=control,path=$control" \
    -virtfs "$files,mount_tag=shared,path=${shared//,/,,}" \
    "${arguments[@]}" </dev/null >"$control/qemu.$guest" 2>&1 &
  machines+=($!)
}

start_guests() {
  local guest
  start_guest 1
  until ((guests == 1)) || is_hub_ready; do
    kill -0 "${machines[0]}" 2>/dev/null || return 0
    sleep 0.05
  done
  for ((guest = 2; guest <= guests; guest++)); do start_guest "$guest"; done
}

stop_guests() {
  kill -KILL "${machines[@]}" "${timer[@]}" || true
  wait "${machines[@]}" "${timer[@]}" || true
  machines=() timer=()
} 2>/dev/null

await_command() {
  local timed_out follow=(setpriv --pdeathsig KILL tail --bytes +1 --follow --sleep-interval 0.1
    --pid "${machines[0]}")
  "${follow[@]}" "$control/stdout" &
  "${follow[@]}" "$control/stderr" >&2 &
  setpriv --pdeathsig KILL sleep "$timeout" >/dev/null 2>&1 &
  timer=($!)
  wait -n "${machines[@]}" "${timer[@]}" || true
  kill -0 "${timer[@]}" 2>/dev/null && timed_out=false || timed_out=true
  stop_guests
  wait

  [[ -s $control/status ]] && exit "$(<"$control/status")"
  tail --lines 30 "$control"/{qemu,console}.* >&2
  $timed_out && die "the command did not finish in $timeout seconds" 124
  die "a guest stopped before the command finished"
}

run_in_guests() {
  while [[ ${1:-} == -* ]]; do
    case $1 in
      -h | --help) usage && exit ;;
      --) shift && break ;;
    esac
    [[ $1 == --* && " ${options[*]} " == *" ${1#--} "* ]] || die "there is no option $1; see --help" 2
    (($# > 1)) || die "$1 needs a value" 2
    declare -g "${1#--}=$2"
    shift 2
  done
  (($#)) || { usage >&2 && exit 2; }
  check_options
  choose_processor

  machines=() timer=()
  control=$(mktemp -d /tmp/weft-guest.XXXXXX)
  trap 'stop_guests; rm -rf "$control"' EXIT
  mkdir "$control/shared"
  shared=$(realpath "${shared:-$control/shared}")
  prepare_fabric
  image=$("$machinery/image") || exit 125
  write_control_files "$@"
  start_guests
  await_command
}
