# The recipe of `invar adapt`, shrunk until a step takes milliseconds.
base: adapt

render: {pairs: 16, holdout_share: 0.2, height: 64, width: 80, cameras: [side], workers: 1}

pretrain:
  backbone: random:test_vit
  steps: 4
  views:
    frame_size: 64
    teacher: {size: 48}
    student: [{size: 48, aligned: true}]
  adapters: {rank: 2, blocks: 1}
  log_every: 1
