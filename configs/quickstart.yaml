# The whole job on two CPU cores, in about a quarter of an hour.

render:
  pairs: 2400
  holdout_share: 0.08
  pairs_per_shard: 100
  own_colors: 0.8
  mix:
    - {robot: builtin, tasks: [play], weight: 1}
    - {robot: builtin, tasks: [pick_place, stack, sweep], weight: 1}

pretrain:
  backbone: facebook/dinov2-small
  steps: 600
  batch_size: 8
  views:
    # Teacher and student see the same 8x8 patches, mostly placed over the robot or an object. The
    # student's are relit and pasted into a cluttered room, anew at every step.
    teacher: {size: 112, scale: [0.15, 0.6]}
    student: [{size: 112, aligned: true}]
    focus: 0.8
    compositing: {}
  loss:
    foreground: {weight: 1.0}
    cls: {weight: 0.1}
  teacher:
    momentum: 1.0  # frozen
  adapters: {rank: 32, blocks: 6}
  optim:
    lr: 1.0e-3
  validation: {every: 300, select_by: last}
  log_every: 20
  checkpoint_every: 150

demos:
  task: lift
  episodes: 100

policy:
  size: 84
  stride: 4
  epochs: 40
  validation_episodes: 10

rollout:
  episodes: 20
  videos: 1

benchmark:
  tasks: [{task: lift}]
