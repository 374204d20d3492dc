#!/bin/sh
# Runs the script in $1 beside a two-node Slurm on loopback, without root. The cluster has a network and processes of its
# own, so it needs no authentication, and it ends with the script.
set -eu
if [ $$ != 1 ]; then
    exec unshare --map-current-user --keep-caps --net --pid --fork --mount-proc --kill-child sh "$0" "$@"
fi
PATH=$PATH:/usr/sbin:/sbin
ip link set lo up
# Without a second address, Slurm's look-up of the first fails.
ip address add 127.0.0.2/8 dev lo

state=$(mktemp -d -p "$HOME")
export SLURM_CONF="$state/slurm.conf"
cat > "$SLURM_CONF" <<END
ClusterName=test
SlurmctldHost=$(uname -n | cut -d. -f1)(127.0.0.1)
SlurmUser=$(id -un)
SlurmdUser=$(id -un)
AuthType=auth/none
CredType=cred/none
ProctrackType=proctrack/linuxproc
SlurmdParameters=config_overrides
SchedulerParameters=batch_sched_delay=0,sched_min_interval=0
MaxArraySize=5
StateSaveLocation=$state
SlurmdSpoolDir=$state/%n
SlurmctldPidFile=$state/controller.pid
SlurmdPidFile=$state/%n.pid
NodeName=one NodeHostname=one NodeAddr=127.0.0.1 Port=7001 CPUs=1
NodeName=two NodeHostname=two NodeAddr=127.0.0.1 Port=7002 CPUs=1
PartitionName=closed Nodes=one,two Default=YES State=DOWN
PartitionName=open Nodes=one,two MaxTime=60
END
slurmctld -D > "$state/controller.log" 2>&1 &
until scontrol ping > /dev/null 2>&1; do sleep 0.1; done
for node in one two; do
    slurmd -D -N $node > "$state/$node.log" 2>&1 &
done
until [ "$(sinfo --noheader --partition open --states idle --format %D)" = 2 ]; do sleep 0.1; done
sh -ec "$1"
