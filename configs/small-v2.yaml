# The recipe of the bundled invar-small-v2, which goes on from v1 with whole frames at a policy's size.
base: small-v1

render:
  pairs: 6000
  seed: 2
  height: 128
  width: 128
  draws: 2
  pairs_per_episode: 10
  fisheye_share: 0.05

pretrain:
  backbone: invar-small-v1
  steps: 1000
  batch_size: 16
  views:
    frame_size: 128
    teacher: {size: 112, scale: [0.7, 1.0]}
    student:
      - {size: 98, aligned: true}
      - {size: 98, aligned: true, clean: true}
  loss:
    patch: {weight: 2.0}
    cls: {weight: 0.2}
    relation: {weight: 0.3}
    contrast: {weight: 0.25}
    agreement: {weight: 6.0}
  adapters: {rank: 32}
  anchor: {share: 0.125}
  optim: {lr: 6.0e-4, warmup_share: 0.04}
  precision: auto
  validation: {every: 400, probe_pairs: 0}
  log_every: 10
  checkpoint_every: 50
