# DeepSpeed ZeRO-3 on the GPUs of one machine. Add --num_processes N if you do not have eight.
# It needs: pip install '.[deepspeed]'
compute_environment: LOCAL_MACHINE
distributed_type: DEEPSPEED
deepspeed_config:
  zero_stage: 3
  zero3_init_flag: false
  deepspeed_multinode_launcher: standard
num_machines: 1
num_processes: 8
mixed_precision: "no"  # the recipe's `precision` decides
