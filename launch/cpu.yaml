# Two ranks on the CPU. With MULTI_CPU, accelerate would silently start one. MULTI_GPU makes it
# start both, and invar then runs them on the CPU because there is no GPU. On a machine that has
# one, put CUDA_VISIBLE_DEVICES= before the command.
compute_environment: LOCAL_MACHINE
distributed_type: MULTI_GPU
num_machines: 1
num_processes: 2
mixed_precision: "no"  # the recipe's `precision` decides
