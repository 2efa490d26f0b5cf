# The recipe of the bundled invar-small-v3, which goes on from v2 on a GPU. Its card has the command.
base: small-v2

render:
  pairs: 9000
  seed: 3
  holdout_share: 0.007
  pairs_per_shard: 60
  pairs_per_episode: 20
  draws: 3
  meshes: runs/data/shapes
  mix:
    - {robot: aloha, tasks: [play], weight: 35}
    - {robot: aloha, tasks: [pick_place, stack, sweep, handover], weight: 20}
    - {robot: allegro, tasks: [grasp, play], weight: 25}
    - {robot: builtin, tasks: [pick_place, stack, sweep, play], weight: 20}

pretrain:
  backbone: invar-small-v2
  steps: 2400
  batch_size: 256
  views:
    shuffle_channels: true
    teacher: {size: 126, scale: [0.7, 1.0]}
    student:
      - {size: 112, aligned: true}
      - {size: 112, aligned: true, clean: true}
  adapters: {rank: 48}
  anchor: {share: 0.0625}
  optim: {lr: 1.0e-3}
  validation: {every: 500}
  log_every: 50
  checkpoint_every: 500
