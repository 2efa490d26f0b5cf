# One encoder for many robots and scenes. This is the last stage of its training.
# The model card of invar-small-v3 has the commands, which add photographs and the adapters to
# start from.

render:
  pairs: 12000
  seed: 7
  holdout_share: 0.01
  pairs_per_shard: 200
  pairs_per_episode: 8
  varied_scenes: true
  height: 224
  width: 224
  heights: [112, 168, 224, 224, 224, 224, 224, 224, 224, 224, 280, 336, 448]
  fisheye_share: 0.05
  fixed: [clutter]  # Distractors would teach it to erase objects.
  own_colors: 0.55
  photo_share: 0.5
  mix:
    - {robot: panda, tasks: [play], weight: 10}
    - {robot: panda, tasks: [grasp, pick_place, stack], weight: 4}
    - {robot: panda_robotiq, tasks: [play], weight: 10}
    - {robot: panda_robotiq, tasks: [grasp, pick_place, sweep], weight: 4}
    - {robot: panda_bare, tasks: [play], weight: 2}
    - {robot: ur5e, tasks: [play, pick_place], weight: 6}
    - {robot: ur5e_bare, tasks: [play], weight: 2}
    - {robot: kinova3, tasks: [play, grasp], weight: 5}
    - {robot: kinova3_bare, tasks: [play], weight: 2}
    - {robot: sawyer, tasks: [play, stack], weight: 5}
    - {robot: sawyer_bare, tasks: [play], weight: 2}
    - {robot: iiwa, tasks: [play, pick_place], weight: 6}
    - {robot: iiwa_bare, tasks: [play], weight: 6}
    - {robot: jaco, tasks: [play], weight: 3}
    - {robot: builtin, tasks: [play, pick_place, stack, sweep], weight: 7}
    - {robot: allegro, tasks: [grasp, play], weight: 11}
    - {robot: aloha, tasks: [pick_place, stack, sweep, handover, play], weight: 12}
    - {robot: g1, tasks: [play], weight: 3}

pretrain:
  backbone: facebook/dinov2-small
  steps: 5000
  batch_size: 32
  seed: 4
  views:
    frame_size: 224
    teacher: {size: 112, scale: [0.2, 1.0]}
    student: [{size: 112, aligned: true}]
    sizes: [112, 154, 84, 210, 112]  # Policies on a CPU use the small ones, and probes the large.
    focus: 0.7
    compositing: {backdrop: 0.5, anchored: 0.5}
  loss:
    semantic: {weight: 1.0, photo_amplitude: 0.4, object_features: 0.9, fidelity: 1.0, chroma: 1.0}
    cls: {weight: 0.03}
  adapters: {rank: 64, blocks: 10}  # The most that fit in 8 MB.
  optim: {lr: 6.0e-4, warmup_share: 0.01, weight_decay: 0.3}
  validation: {pairs: 0, probe_pairs: 0, every: 100000, select_by: last}
  log_every: 100
  checkpoint_every: 400
