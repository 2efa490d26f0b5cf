# `invar adapt` on a GPU: more pairs, larger crops and a longer run. These sizes are not tuned.
base: adapt

render:
  pairs: 4000
  pairs_per_shard: 100

pretrain:
  steps: 3600
  batch_size: 32
  views:
    teacher: {size: 168, scale: [0.4, 1.0]}
    student: [{size: 168, aligned: true}]
  checkpoint_every: 600
