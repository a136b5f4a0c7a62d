#!/bin/bash
# A study on several Slurm nodes: sbatch examples/cluster/slurm.sbatch grid.yaml /shared/runs/mine
#
# On one node you need none of this: `orchestrator run` takes the job's allocation by itself.
#
# The environment must be active, and the output folder on a filesystem that all nodes share.
# Compute nodes often have no network, so the job asks for none. Run this on the login node first:
#   orchestrator fetch grid.yaml --out /shared/runs/mine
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
host=$(scontrol show node "${nodes[0]}" | grep -oP 'NodeAddr=\K\S+')
address="$host:$port"
size=(--num-cpus "$SLURM_CPUS_PER_TASK" --num-gpus "${SLURM_GPUS_ON_NODE:-0}")

# Whoever can reach a Ray cluster can run code as you, so it gets a token of its own.
RAY_AUTH_TOKEN=$(python -c 'import secrets; print(secrets.token_hex(32))')
export RAY_AUTH_TOKEN RAY_AUTH_MODE=token RAY_USAGE_STATS_ENABLED=0
export HF_HUB_OFFLINE=${HF_HUB_OFFLINE:-1}

srun --nodes 1 --ntasks 1 --nodelist "${nodes[0]}" \
  ray start --head --port "$port" --include-dashboard false "${size[@]}" --block &
until ray health-check --address "$address" 2>/dev/null; do
  ((SECONDS < 300)) || { echo "Ray's head did not start." >&2; exit 1; }
  sleep 2
done
for node in "${nodes[@]:1}"; do
  srun --nodes 1 --ntasks 1 --nodelist "$node" ray start --address "$address" "${size[@]}" --block &
done

# Wait for them all, since the run checks its requests against the nodes that are there.
python - "$address" "${#nodes[@]}" <<'PYTHON'
import sys, time, ray

ray.init(sys.argv[1], logging_level="ERROR")
deadline = time.monotonic() + 600
while (joined := sum(node["Alive"] for node in ray.nodes())) < int(sys.argv[2]):
    if time.monotonic() > deadline:
        sys.exit(f"Only {joined} of {sys.argv[2]} nodes joined Ray.")
    time.sleep(2)
PYTHON

# A requeued job goes on from the store.
orchestrator run "$grid" --out "$out" --address "$address"
