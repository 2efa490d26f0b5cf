# INVAR as published, for GPUs. The paper gives the backbone, 2 clean crops against 8 randomized
# ones, the prototypes, centering and sharpening. It gives no other value here: those follow
# DINOv2 and DINOv3, and the split of the 8 crops is our guess.

render:
  pairs: 6300000
  # The paper's shares of embodiments. Pouring, bottles, the mug and grasp_unseen stay out, with
  # their objects, so that they can test transfer. So does SO-101, the unseen robot.
  mix:
    - {robot: allegro, tasks: [grasp, play], weight: 70}
    - {robot: aloha, tasks: [pick_place, stack, sweep, handover, play], weight: 29.7}
    - {robot: g1, tasks: [play], weight: 0.3}
  pairs_per_episode: 20

pretrain:
  backbone: timm/vit_small_plus_patch16_dinov3.lvd1689m
  steps: 25000  # about one pass over 6.3M pairs
  batch_size: 256
  views:
    teacher: {count: 2, size: 224, scale: [0.32, 1.0]}
    student:
      - {count: 2, size: 224, scale: [0.32, 1.0]}
      - {count: 6, size: 96, scale: [0.05, 0.32]}
  loss:
    prototype:
      prototypes: 65536
      hidden: 2048
      bottleneck: 256
      student_temperature: 0.1
      teacher_temperature: [0.04, 0.07]
      centre_momentum: 0.9
  teacher:
    momentum: 0.994
  optim:
    lr: 5.0e-5
    head_lr: 1.0e-3
    layer_decay: 0.9
    weight_decay: 0.04
    clip_norm: 3.0
  validation:
    every: 1000
    select_by: action_probe
  log_every: 20
  checkpoint_every: 1000
