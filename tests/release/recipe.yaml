# The recipe of the fixtures. It has no base, since the named recipes change between releases.

render:
  pairs: 18
  holdout_share: 0.17
  pairs_per_episode: 3
  pairs_per_shard: 6
  mix: [{robot: builtin}]
  height: 64
  width: 64
  workers: 1

# Every loss term, LoRA and an EMA teacher, so that a checkpoint holds every kind of state.
pretrain:
  backbone: backbone
  steps: 6
  batch_size: 4
  views:
    frame_size: 64
    teacher: {size: 48, scale: [0.3, 0.7]}
    student:
      - {size: 32, aligned: true}
      - {size: 32, aligned: true, clean: true}
  loss:
    prototype: {weight: 0.5, prototypes: 16, hidden: 16, bottleneck: 8, init_crops: 8}
    patch: {weight: 1.0}
    cls: {weight: 0.2}
    relation: {weight: 0.3}
    contrast: {weight: 0.5}
    agreement: {weight: 1.0}
  teacher: {momentum: 0.5}
  adapters: {rank: 2}
  optim: {lr: 1.0e-2}
  validation: {pairs: 0}
  precision: fp32
  log_every: 1
  checkpoint_every: 3

demos:
  task: lift
  episodes: 3
  workers: 1

policy:
  size: 32
  stride: 8
  chunk: 8
  execute: 8
  width: 8
  queries: 2
  epochs: 40
  lr: 1.0e-2
  dropout: 0  # Its masks differ between builds of torch.
  validation_episodes: 0
  precision: fp32
  workers: 1

rollout:
  episodes: 1
  videos: 0
  precision: fp32
  workers: 1
