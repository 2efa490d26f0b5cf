#!/usr/bin/env bash
# Train on several nodes. Submit it from the clone, with its environment active:
#
#   sbatch --nodes 4 launch/pretrain.slurm --config gpu --data /shared/corpus --out /shared/run
#
# Three minutes before its time runs out, and when it is preempted, the job saves, puts itself back
# in the queue, and later resumes. Slurm requeues it if a node fails. After scancel it saves and ends.
#
# INVAR_LAUNCH_CONFIG=launch/zero2.yaml trains under ZeRO. Each GPU gets one rank, whichever option
# asks for the GPUs. On nodes without any, give sbatch --gpus-per-node 0 and set INVAR_RANKS_PER_NODE.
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

fail() {
  echo "invar: $*" >&2
  exit 1
}

count_gpus() {
  local requested=${SLURM_GPUS_PER_NODE:-0} # such as 8 or h100:8
  if [[ ${requested##*:} != 0 ]]; then
    echo "${requested##*:}"
  else
    # Ask a step, since an exclusive job also holds GPUs that srun hides from the ranks.
    srun bash -c 'echo "${SLURM_GPUS_ON_NODE:-0}"' | sort -u | paste -sd ' '
  fi
}

newest_checkpoint() {
  local saved=("$out"/checkpoints/step-*)
  echo "${saved[${#saved[@]} - 1]}"
}

is_preempted() {
  [[ $(scontrol show job "$SLURM_JOB_ID") =~ [[:space:]]PreemptTime=[0-9] ]]
}

out=
previous=
for argument; do
  [[ $previous == --out ]] && out=$argument
  [[ $argument == --out=* ]] && out=${argument#--out=}
  previous=$argument
done
[[ $out ]] || fail "Give --out a folder that every node can see."

config=${INVAR_LAUNCH_CONFIG:-launch/multi-node.yaml}
ranks_per_node=${INVAR_RANKS_PER_NODE:-$(count_gpus)}
[[ $ranks_per_node =~ ^[1-9][0-9]*$ ]] ||
  fail "Every node needs the same number of GPUs, and these have: $ranks_per_node." \
    "Give sbatch --gpus-per-node N, or set INVAR_RANKS_PER_NODE."
nodes=$(scontrol show hostnames "$SLURM_JOB_NODELIST")
resumed_from=$(newest_checkpoint)
export TORCH_ELASTIC_SHUTDOWN_TIMEOUT=150 # or the launcher kills ranks that take 30 s to save

received=
# The warning reaches only this script, so it is passed on. Slurm sends SIGTERM to the ranks too.
trap 'received=${received:-USR1}; scancel --signal=TERM "$SLURM_JOB_ID" || true' USR1
trap 'received=TERM' TERM

# Each node expands its own rank, so that variable is in single quotes.
srun --kill-on-bad-exit=1 bash -c 'exec accelerate launch --machine_rank "$SLURM_NODEID" "$@"' _ \
  --config_file "$config" \
  --num_machines "$SLURM_JOB_NUM_NODES" \
  --num_processes $((SLURM_JOB_NUM_NODES * ranks_per_node)) \
  --main_process_ip "${nodes%%$'\n'*}" \
  --main_process_port $((20000 + SLURM_JOB_ID % 10000)) \
  train/pretrain.py "$@" &
step=$!

# A signal interrupts `wait`, and the script must stay until the ranks have saved.
while kill -0 "$step" 2>/dev/null; do wait "$step" || true; done
wait "$step" && exit
code=$?

# Slurm has cancelled or requeued the job itself.
[[ $received == TERM ]] && exit "$code"
# Preemption with a grace time signals only the ranks. If the script just ended then, Slurm would
# count a failure, or a requeue of its own, and it holds a job after five of those.
if ! is_preempted; then
  [[ $received == USR1 ]] || exit "$code"
  [[ $(newest_checkpoint) != "$resumed_from" ]] ||
    fail "The time ran out before a step was saved, so the job is not requeued. Raise --time."
fi
scontrol requeue "$SLURM_JOB_ID"
