#!/bin/bash
# A study on several Slurm nodes: sbatch examples/cluster/slurm.sbatch grid.yaml /shared/runs/mine
#
# Not run on a Slurm cluster; only its syntax is checked. On one node you need none of this:
# `orchestrator run` takes the job's allocation by itself.
#
# The environment must be active, and the output folder on a filesystem that all nodes share.
# If they have no network, run `orchestrator fetch` on the login node first.
#SBATCH --job-name=orchestrator
#SBATCH --nodes=4
#SBATCH --ntasks-per-node=1
#SBATCH --cpus-per-task=16
#SBATCH --gpus-per-node=4
#SBATCH --time=24:00:00
#SBATCH --requeue
set -euo pipefail
grid=$1 out=$2

mapfile -t nodes < <(scontrol show hostnames "$SLURM_JOB_NODELIST")
port=$((20000 + SLURM_JOB_ID % 10000))
address="${nodes[0]}:$port"
size=(--num-cpus "$SLURM_CPUS_PER_TASK" --num-gpus "${SLURM_GPUS_ON_NODE:-0}")

# Whoever can reach a Ray cluster can run code as you, so it gets a token of its own.
RAY_AUTH_TOKEN=$(python -c 'import secrets; print(secrets.token_hex(32))')
export RAY_AUTH_TOKEN RAY_AUTH_MODE=token RAY_USAGE_STATS_ENABLED=0

srun --nodes 1 --ntasks 1 --nodelist "${nodes[0]}" \
  ray start --head --port "$port" --include-dashboard false "${size[@]}" --block &
for _ in {1..60}; do
  ray health-check --address "$address" 2>/dev/null && break
  sleep 2
done
for node in "${nodes[@]:1}"; do
  srun --nodes 1 --ntasks 1 --nodelist "$node" ray start --address "$address" "${size[@]}" --block &
done

# Nodes that join late get work too. A requeued job goes on from the store.
orchestrator run "$grid" --out "$out" --address "$address"
