#!/bin/sh
# A one-node Slurm on loopback, with its configuration and state in FOLDER.
#
#   one_node.sh start FOLDER [PORT]     then: export SLURM_CONF=FOLDER/slurm.conf
#   one_node.sh stop FOLDER
#
# It needs Debian's slurm-wlm and munge, and uses PORT and the one after it.
set -eu
PATH="$PATH:/usr/sbin"
folder=$(realpath "$2")
export SLURM_CONF="$folder/slurm.conf"

start() {
    port=${1:-16817}
    mkdir -p "$folder/state" "$folder/spool"
    (umask 077 && head -c 128 /dev/urandom > "$folder/munge.key")
    munged --force --key-file="$folder/munge.key" --socket="$folder/munge.socket" \
        --pid-file="$folder/munged.pid" --log-file="$folder/munged.log" \
        --seed-file="$folder/munged.seed"
    cat > "$SLURM_CONF" <<CONF
ClusterName=test
SlurmctldHost=localhost(127.0.0.1)
SlurmctldPort=$port
SlurmdPort=$((port + 1))
CommunicationParameters=NoCtldInAddrAny,NoInAddrAny
SlurmUser=$(id -un)
SlurmdUser=$(id -un)
AuthType=auth/munge
AuthInfo=socket=$folder/munge.socket,cred_expire=5
StateSaveLocation=$folder/state
SlurmdSpoolDir=$folder/spool
SlurmctldPidFile=$folder/slurmctld.pid
SlurmdPidFile=$folder/slurmd.pid
SlurmctldLogFile=$folder/slurmctld.log
SlurmdLogFile=$folder/slurmd.log
ProctrackType=proctrack/linuxproc
TaskPlugin=task/none
MpiDefault=none
MailProg=/bin/true
SelectType=select/cons_tres
SelectTypeParameters=CR_CPU
SlurmdParameters=config_overrides
SchedulerParameters=sched_interval=1,batch_sched_delay=0
PreemptType=preempt/partition_prio
PreemptMode=REQUEUE
KillWait=2
ReturnToService=2
NodeName=localhost NodeAddr=127.0.0.1 CPUs=2 RealMemory=64000
PartitionName=main Nodes=localhost Default=YES PriorityTier=1
PartitionName=urgent Nodes=localhost PriorityTier=2
CONF
    slurmctld
    slurmd -N localhost
    for _ in $(seq 60); do
        [ "$(sinfo --noheader --partition=main --format=%T)" = idle ] && return
        sleep 1
    done
    tail "$folder"/*.log >&2
    return 1
}

stop() {
    if [ -f "$folder/slurmctld.pid" ]; then
        scancel --me || true
        for _ in $(seq 20); do
            [ -z "$(squeue --noheader)" ] && break
            sleep 1
        done
    fi
    for daemon in slurmd slurmctld munged; do
        if [ -f "$folder/$daemon.pid" ]; then
            kill "$(cat "$folder/$daemon.pid")" || true
            sleep 1
        fi
    done
}

case $1 in
    start) start "${3:-}" ;;
    stop) stop ;;
    *) echo "usage: $0 start|stop FOLDER [PORT]" >&2 && exit 2 ;;
esac
