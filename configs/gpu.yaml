# The default for GPUs: the quickstart's method on the paper's backbone and robots. Its sizes are
# scaled up from the quickstart's, and have not been tuned. See docs/training.md.
base: quickstart

render:
  pairs: 400000
  pairs_per_shard: 1000
  pairs_per_episode: 20
  mix:
    - {robot: allegro, tasks: [grasp, play], weight: 45}
    - {robot: aloha, tasks: [pick_place, stack, sweep, handover, play], weight: 45}
    - {robot: g1, tasks: [play], weight: 10}

pretrain:
  backbone: timm/vit_small_plus_patch16_dinov3.lvd1689m
  steps: 3000
  batch_size: 256
  views:
    teacher: {size: 224, scale: [0.15, 1.0]}
    student: [{size: 224, aligned: true}]
  adapters: {rank: 48}
  optim: {warmup_share: 0.04}
  validation: {every: 500}
  log_every: 20
  checkpoint_every: 500
