# Several GPUs in one machine. Add --num_processes N if you do not have eight.
compute_environment: LOCAL_MACHINE
distributed_type: MULTI_GPU
num_machines: 1
num_processes: 8
mixed_precision: "no"  # the recipe's `precision` decides
