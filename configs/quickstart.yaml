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
  steps: 300
  batch_size: 16
  views:
    # The teacher sees 11x11 patches of the clean render, and the student a random 8x8 window of
    # them in the randomized one, so that position gives nothing away.
    teacher: {size: 154, scale: [0.3, 0.7]}
    student:
      - {size: 112, aligned: true}
    clean_share: 0.125
  loss:
    patch: {weight: 1.0}
    cls: {weight: 0.2}
    relation: {weight: 0.3}
  teacher:
    momentum: 1.0  # frozen
  optim:
    lr: 4.0e-5
  validation:
    every: 150
  log_every: 10
  checkpoint_every: 100

demos:
  task: lift
  episodes: 100

policy:
  size: 84
  stride: 4
  epochs: 100
  validation_episodes: 10

rollout:
  episodes: 20
  videos: 1

benchmark:
  tasks: [{task: lift}]
