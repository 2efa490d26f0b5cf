#!/usr/bin/env bash
# Train on several nodes. Submit it from the clone, with its environment active:
#
#   sbatch --nodes 4 launch/pretrain.slurm --config gpu --data /shared/corpus --out /shared/run
#
# Three minutes before its time runs out, the job saves, puts itself back in the queue, and later
# resumes. Slurm requeues it when it is preempted or a node fails. After scancel it saves and ends.
#
# INVAR_LAUNCH_CONFIG=launch/zero2.yaml trains under ZeRO. Each GPU gets one rank. On nodes without
# GPUs, give sbatch --gpus-per-node 0 and set INVAR_RANKS_PER_NODE.
#SBATCH --job-name=invar-pretrain
#SBATCH --nodes=2
#SBATCH --ntasks-per-node=1
#SBATCH --gpus-per-node=8
#SBATCH --exclusive
#SBATCH --mem=0
#SBATCH --time=04:00:00
#SBATCH --signal=B:USR1@180
#SBATCH --requeue
#SBATCH --open-mode=append
set -euo pipefail

config=${INVAR_LAUNCH_CONFIG:-launch/multi-node.yaml}
# Such as 8 or h100:8. SLURM_GPUS_ON_NODE would also count GPUs that srun hides from the ranks.
ranks_per_node=${INVAR_RANKS_PER_NODE:-${SLURM_GPUS_PER_NODE##*:}}
nodes=$(scontrol show hostnames "$SLURM_JOB_NODELIST")
export TORCH_ELASTIC_SHUTDOWN_TIMEOUT=150  # or the launcher kills ranks that take 30 s to save

# Each node expands its own rank, so that variable is in single quotes.
srun --kill-on-bad-exit=1 bash -c 'exec accelerate launch --machine_rank "$SLURM_NODEID" "$@"' _ \
  --config_file "$config" \
  --num_machines "$SLURM_JOB_NUM_NODES" \
  --num_processes $((SLURM_JOB_NUM_NODES * ranks_per_node)) \
  --main_process_ip "${nodes%%$'\n'*}" \
  --main_process_port $((20000 + SLURM_JOB_ID % 10000)) \
  train/pretrain.py "$@" &
step=$!

save_and_requeue() {
  scancel --signal=TERM "$SLURM_JOB_ID"
  wait "$step" || scontrol requeue "$SLURM_JOB_ID"
  exit
}
trap save_and_requeue USR1
trap 'wait "$step"; exit' TERM  # Slurm has sent it to the ranks too. Stay until they have saved.
wait "$step"
