# `invar adapt` on a CPU: the quickstart's method, on one scene and from the bundled encoder.
# See docs/adapt.md.
base: quickstart

render:
  pairs: 700
  holdout_share: 0.06
  pairs_per_shard: 50
  height: 192
  width: 320
  fisheye_share: 0
  state_jitter: 0.2

pretrain:
  backbone: invar-small-v3
  # At equal compute, many small steps gain more than a few large ones.
  steps: 2400
  batch_size: 4
  views:
    frame_size: 192
    teacher: {scale: [0.25, 0.7]}
  validation: {pairs: 0, probe_pairs: 0, every: 100000}
  log_every: 50
  checkpoint_every: 200
