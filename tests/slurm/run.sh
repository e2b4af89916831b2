#!/usr/bin/env bash
# Starts a one-node Slurm on 127.0.0.1, runs check_sweep.py against it, and stops it.
#
#   sudo apt-get install slurmctld slurmd slurm-client munge
#   sudo tests/slurm/run.sh .venv/bin/python
set -euo pipefail
python=${1:-python3}
cd "$(dirname "$0")/../.."
state=$(mktemp -d)
chmod 755 "$state"
export SLURM_CONF=$state/slurm.conf

stop() {
  scancel --user="$(id -un)" 2>/dev/null || true
  sleep 1
  kill $(jobs -p) 2>/dev/null || true
  wait
  rm -rf "$state"
}
trap stop EXIT

cat >"$SLURM_CONF" <<CONF
ClusterName=distjax
SlurmctldHost=$(hostname -s)(127.0.0.1)
SlurmctldPort=16817
SlurmdPort=16818
CommunicationParameters=NoCtldInAddrAny,NoInAddrAny
SlurmUser=root
StateSaveLocation=$state/controller
SlurmdSpoolDir=$state/node
SlurmctldPidFile=$state/slurmctld.pid
SlurmdPidFile=$state/slurmd.pid
ProctrackType=proctrack/linuxproc
TaskPlugin=task/none
MpiDefault=none
SelectType=select/cons_tres
SelectTypeParameters=CR_CPU
SlurmdParameters=config_overrides
SchedulerParameters=sched_interval=2,batch_sched_delay=0
# A requeued job waits for its old credential to expire.
AuthInfo=socket=$state/munge.socket,cred_expire=5
PreemptType=preempt/partition_prio
PreemptMode=REQUEUE
ReturnToService=2
NodeName=node NodeHostname=$(hostname -s) NodeAddr=127.0.0.1 CPUs=1
PartitionName=low Nodes=node Default=YES PriorityTier=1
PartitionName=high Nodes=node PriorityTier=2 PreemptMode=OFF
CONF

mkdir "$state/controller" "$state/node"
mungekey --create --keyfile="$state/munge.key"
munged --foreground --force --key-file="$state/munge.key" --socket="$state/munge.socket" \
  --pid-file="$state/munge.pid" --seed-file="$state/munge.seed" 2>"$state/munge.log" &
sleep 1
slurmctld -D 2>"$state/controller.log" &
slurmd -D -N node 2>"$state/node.log" &
for _ in $(seq 30); do
  [ "$(sinfo --noheader --partition=low --format=%T 2>/dev/null)" = idle ] && break
  sleep 1
done

"$python" -m tests.slurm.check_sweep "$state" || {
  tail -n 20 "$state"/*.log "$state"/sweep/logs/slurm/*.{out,err}
  exit 1
}
