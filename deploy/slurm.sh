#!/usr/bin/env bash
#SBATCH --nodes=2 --ntasks-per-node=1 --cpus-per-task=8 --gpus-per-node=1 --time=2:00:00
# sbatch deploy/slurm.sh lbf_7x7 --lake /shared/lake
# With bte's environment active, and a home folder that the nodes share. It has never been run.
set -euo pipefail

ray get-auth-token --generate >/dev/null
head=$(hostname)
start=(ray start --block --num-cpus="$SLURM_CPUS_PER_TASK")

srun --nodes=1 --ntasks=1 --nodelist="$head" "${start[@]}" --head --port=6379 \
  --include-dashboard=false --disable-usage-stats &
until ray status --address="$head:6379" >/dev/null 2>&1; do sleep 2; done

if ((others = SLURM_JOB_NUM_NODES - 1)); then
  srun --nodes="$others" --ntasks="$others" --exclude="$head" "${start[@]}" --address="$head:6379" &
fi
# bte sizes its work by the nodes that have joined.
until [ "$(ray status --address="$head:6379" | grep -c ' node_')" -ge "$SLURM_JOB_NUM_NODES" ]; do
  sleep 2
done

bte run "$@" --address="$head:6379"
