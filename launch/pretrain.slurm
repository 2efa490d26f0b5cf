#!/usr/bin/env bash
# Train on several nodes. Submit it from the clone, with its environment active:
#
#   sbatch --nodes 4 launch/pretrain.slurm --config paper --data /shared/corpus --out /shared/run
#
# Before its time runs out, the job saves and puts itself back in the queue. When it is preempted
# or a node fails, Slurm does that. Either way, the same command then resumes.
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
ranks_per_node=${INVAR_RANKS_PER_NODE:-${SLURM_GPUS_ON_NODE:?ask for GPUs, or set INVAR_RANKS_PER_NODE}}
nodes=$(scontrol show hostnames "$SLURM_JOB_NODELIST")

# Each node expands its own rank, so that variable is in single quotes.
srun --kill-on-bad-exit=1 bash -c 'exec accelerate launch --machine_rank "$SLURM_NODEID" "$@"' _ \
  --config_file "$config" \
  --num_machines "$SLURM_JOB_NUM_NODES" \
  --num_processes $((SLURM_JOB_NUM_NODES * ranks_per_node)) \
  --main_process_ip "${INVAR_FIRST_NODE:-${nodes%%$'\n'*}}" \
  --main_process_port $((20000 + SLURM_JOB_ID % 10000)) \
  train/pretrain.py "$@" &
step=$!

save_and_requeue() {
  scancel --signal=TERM "$SLURM_JOB_ID"
  wait "$step" || scontrol requeue "$SLURM_JOB_ID"
  exit
}
trap save_and_requeue USR1
trap 'wait "$step"' TERM  # Slurm has sent it to the ranks too. Stay until they have saved.
wait "$step"
