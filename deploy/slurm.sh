#!/usr/bin/env bash
#SBATCH --nodes=2 --ntasks-per-node=1 --cpus-per-task=8 --gpus-per-node=1 --time=2:00:00
# sbatch deploy/slurm.sh lbf_7x7 --lake /shared/lake
# With bte's environment active, and a home folder that the nodes share. It has never been run.
set -euo pipefail

# Ray's sockets do not fit below a job's usual TMPDIR.
export RAY_TMPDIR=${RAY_TMPDIR:-/tmp}
ray get-auth-token --generate >/dev/null
head=$SLURMD_NODENAME
address=$(hostname):6379
launch=(srun --cpus-per-task="$SLURM_CPUS_PER_TASK" --kill-on-bad-exit)
start=(ray start --block --num-cpus="$SLURM_CPUS_PER_TASK")
steps=()

# bte sizes its work by the nodes that have joined.
await_nodes() {
  local deadline=$((SECONDS + 600))
  until (($(ray status --address="$address" 2>/dev/null | grep -c ' node_') >= $1)); do
    if ((SECONDS > deadline)); then
      echo "Ray did not get $1 nodes in 10 minutes." >&2
      exit 1
    fi
    for step in "${steps[@]}"; do
      kill -0 "$step" 2>/dev/null || { echo "Ray failed to start on a node." >&2 && exit 1; }
    done
    sleep 2
  done
}

"${launch[@]}" --nodes=1 --ntasks=1 --nodelist="$head" "${start[@]}" --head --port=6379 \
  --include-dashboard=false --disable-usage-stats &
steps+=($!)
await_nodes 1

if ((others = SLURM_JOB_NUM_NODES - 1)); then
  "${launch[@]}" --nodes="$others" --ntasks="$others" --exclude="$head" "${start[@]}" \
    --address="$address" &
  steps+=($!)
fi
await_nodes "$SLURM_JOB_NUM_NODES"

bte run "$@" --address="$address"
