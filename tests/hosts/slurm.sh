#!/usr/bin/env bash
# Runs examples/cluster/slurm.sbatch on two Slurm nodes, which share this machine.
# It needs root, the active environment, and Debian's slurmctld, slurmd, slurm-client and munge.
source "$(dirname "$0")/common.sh"
write_study "$work/study" 2

chmod 755 "$work"
mungekey --create --keyfile "$work/munge.key"
munged --force --foreground --key-file "$work/munge.key" --socket "$work/munge.socket" \
  --pid-file "$work/munge.pid" --seed-file "$work/munge.seed" >"$work/munge.log" 2>&1 &
wait_for test -S "$work/munge.socket"

# Slurm resolves no address on a machine that has only loopback.
ip link add name eth0 type veth peer name unplugged
ip address add 10.77.0.1/24 dev eth0
ip link set dev eth0 up

export SLURM_CONF=$work/slurm.conf RAY_TMPDIR=$work
host=$(hostname --short)
cat >"$SLURM_CONF" <<CONF
ClusterName=test
SlurmctldHost=$host(127.0.0.1)
AuthInfo=socket=$work/munge.socket
StateSaveLocation=$work/state
SlurmdSpoolDir=$work/spool-%n
SlurmctldPidFile=$work/controller.pid
SlurmdPidFile=$work/%n.pid
SlurmdParameters=config_overrides
ProctrackType=proctrack/linuxproc
NodeName=first NodeHostname=$host NodeAddr=127.0.0.1 Port=17001 CPUs=1
NodeName=second NodeHostname=$host NodeAddr=127.0.0.1 Port=17002 CPUs=1
PartitionName=all Nodes=ALL Default=YES
CONF
mkdir "$work"/{state,spool-first,spool-second}
slurmctld -D >"$work/controller.log" 2>&1 &
for node in first second; do slurmd -D -N "$node" >"$work/$node.log" 2>&1 & done
both_are_idle() { [ "$(sinfo --noheader --states idle --format %D)" = 2 ]; }
wait_for both_are_idle

grep -v -e --gpus-per-node "$root/examples/cluster/slurm.sbatch" >"$work/job.sbatch"
sbatch --wait --nodes 2 --cpus-per-task 1 --chdir "$work" --output "$work/job.log" \
  "$work/job.sbatch" "$work/study/grid.yaml" "$work/out"
same_as_local "$work/out"
