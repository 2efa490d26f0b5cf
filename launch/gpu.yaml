# One GPU, which CUDA_VISIBLE_DEVICES chooses. MULTI_GPU makes accelerate start it with torchrun,
# which allows 30 s to save after a signal. Its launcher for one process allows only 5.
compute_environment: LOCAL_MACHINE
distributed_type: MULTI_GPU
num_machines: 1
num_processes: 1
main_process_port: 0  # any free one, so that several runs can share a machine
mixed_precision: "no"  # the recipe's `precision` decides
