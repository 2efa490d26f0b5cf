# DDP over several machines. Run the same command on each, and add:
#   --num_machines M --num_processes GPUS_IN_ALL --machine_rank I --main_process_ip FIRST_MACHINE
# launch/pretrain.slurm does that under Slurm.
compute_environment: LOCAL_MACHINE
distributed_type: MULTI_GPU
num_machines: 2
num_processes: 16
machine_rank: 0
main_process_port: 29500
rdzv_backend: static
same_network: true
mixed_precision: "no"  # the recipe's `precision` decides
