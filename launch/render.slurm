#!/usr/bin/env bash
# Render one corpus with a Slurm array. Each task takes its own range of the shards.
#
#   sbatch launch/render.slurm --config gpu --out /shared/corpus
#
# Submit it again to finish whatever was cut short. The array must count from 0 without gaps.
# Add --gpus-per-node to sbatch to render through EGL on GPUs.
#SBATCH --job-name=invar-render
#SBATCH --array=0-63
#SBATCH --cpus-per-task=16
#SBATCH --mem-per-cpu=2G
#SBATCH --time=04:00:00
#SBATCH --requeue
set -euo pipefail

exec invar render "$@" \
  --jobs "$SLURM_ARRAY_TASK_COUNT" --job "$SLURM_ARRAY_TASK_ID" --workers "$SLURM_CPUS_PER_TASK"
