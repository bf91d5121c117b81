# A Slurm cluster of one host, for a script that runs in namespaces of its own. Its daemons keep
# their state in $scratch, and end with the script's process namespace.
# shellcheck shell=bash disable=SC2154

clean_up() {
  [[ ! -e .failed ]] || cat slurm*.log
}

start_slurm() {
  hostname localhost
  ip link set lo up
  ip link add name wire type veth # Slurm's name lookups want an address that is not loopback.
  ip address add 192.0.2.1/24 dev wire
  ip link set wire up
  ip link set veth0 up
  export SLURM_CONF=$scratch/slurm.conf
  cat >"$SLURM_CONF" <<END
ClusterName=test
SlurmctldHost=localhost(127.0.0.1)
SlurmUser=root
AuthType=auth/none
CredType=cred/none
ProctrackType=proctrack/pgid
TaskPlugin=task/none
SelectType=select/cons_tres
SlurmdParameters=config_overrides
SchedulerParameters=sched_min_interval=0
ReturnToService=2
MailProg=/bin/true
TmpFS=$scratch
StateSaveLocation=$scratch/state
SlurmdSpoolDir=$scratch/spool
SlurmctldPidFile=$scratch/slurmctld.pid
SlurmdPidFile=$scratch/slurmd.pid
NodeName=localhost NodeAddr=127.0.0.1 CPUs=8
PartitionName=all Nodes=ALL Default=YES State=UP
END
  mkdir state spool
  slurmctld -D >slurmctld.log 2>&1 &
  await slurmctld scontrol ping >/dev/null
  slurmd -D -N localhost >slurmd.log 2>&1 &
  await slurmd slurm_is_idle
}

slurm_is_idle() {
  [[ $(sinfo --noheader --format %T 2>/dev/null) == idle ]]
}
