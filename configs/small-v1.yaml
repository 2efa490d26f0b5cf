# The recipe of the bundled invar-small-v1. Its model card has the command.

render:
  pairs: 8000
  holdout_share: 0.025
  pairs_per_shard: 200
  repaint_objects: true
  mix:
    - {robot: allegro, tasks: [grasp, play], weight: 35}
    - {robot: aloha, tasks: [pick_place, stack, sweep, handover, play], weight: 35}
    - {robot: builtin, tasks: [pick_place, stack, sweep, play], weight: 20}
    - {robot: g1, tasks: [play], weight: 10}

pretrain:
  backbone: facebook/dinov2-small
  steps: 2700
  batch_size: 16
  views:
    # Larger crops than the quickstart's, and closer ones, for frames of 480x640.
    teacher: {size: 196, scale: [0.15, 1.0]}
    student:
      - {size: 154, aligned: true}
      - {size: 126, aligned: true, clean: true}
  loss:
    patch: {weight: 1.0}
    cls: {weight: 0.2}
    relation: {weight: 0.3}
    contrast: {weight: 0.5}
  adapters: {rank: 48}  # 7.1 MB in fp16
  anchor: {frames: runs/data/droid-frames, share: 0.1875, jitter: 0.75}
  optim: {lr: 4.0e-4, warmup_share: 0.04}
  precision: bf16
  validation: {every: 400, probe_pairs: 0}
  log_every: 20
  checkpoint_every: 200
