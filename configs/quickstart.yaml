# The whole job on two CPU cores, in under twenty minutes.

render:
  pairs: 2400
  holdout_share: 0.08
  pairs_per_shard: 100
  mix:
    - {robot: builtin, tasks: [play], weight: 1}
    - {robot: builtin, tasks: [pick_place, stack, sweep], weight: 1}

pretrain:
  backbone: facebook/dinov2-small
  steps: 220
  batch_size: 16
  views:
    # The teacher sees 11x11 patches of the clean render. The student sees two random 8x8 windows
    # of them, one randomized and one clean, so that position gives nothing away.
    teacher: {size: 154, scale: [0.3, 0.7]}
    student:
      - {size: 112, aligned: true}
      - {size: 112, aligned: true, clean: true}
  loss:
    patch: {weight: 1.0}
    cls: {weight: 0.2}
    relation: {weight: 0.3}
    contrast: {weight: 0.5}
  teacher:
    momentum: 1.0  # frozen
  adapters: {rank: 32}
  optim:
    lr: 5.0e-4
  validation:
    every: 110
  log_every: 10
  checkpoint_every: 55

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
