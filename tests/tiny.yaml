# The quickstart with the objective of invar-small-v1, shrunk until a step takes milliseconds.
base: quickstart

render:
  pairs: 48
  holdout_share: 0.17
  pairs_per_shard: 10
  mix: [{robot: builtin}]
  height: 96
  width: 96
  own_colors: 0

pretrain:
  backbone: random:test_vit
  steps: 6
  batch_size: 4
  views:
    frame_size: 96
    teacher: {size: 80, scale: [0.3, 0.7]}
    student:
      - {size: 48, aligned: true}
      - {size: 48, aligned: true, clean: true}
    focus: 0
    compositing: null
  loss:
    foreground: null
    patch: {weight: 1.0}
    cls: {weight: 0.2}
    relation: {weight: 0.3}
    contrast: {weight: 0.5}
  adapters: null  # so that tests see every weight move
  optim: {lr: 1e-3}
  validation: {pairs: 8, probe_pairs: 16, every: 110, select_by: patch_matching}
  precision: fp32  # so that results do not depend on the processor
  checkpoint_every: 55
  log_every: 1

demos:
  episodes: 3

policy:
  size: 32
  stride: 16
  chunk: 40
  execute: 40
  width: 8
  queries: 2
  epochs: 5
  validation_episodes: 1

rollout:
  episodes: 2
  videos: 0
