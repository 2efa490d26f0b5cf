pretrain:
  backbone: backbone
  steps: 6
  batch_size: 4
  seed: 0
  views:
    teacher:
      count: 1
      size: 48
      scale:
      - 0.3
      - 0.7
    student:
    - count: 1
      size: 32
      scale:
      - 0.32
      - 1.0
      aligned: true
      clean: false
    - count: 1
      size: 32
      scale:
      - 0.32
      - 1.0
      aligned: true
      clean: true
    frame_size: 64
    flip: true
  loss:
    prototype:
      weight: 0.5
      prototypes: 16
      hidden: 16
      bottleneck: 8
      student_temperature: 0.1
      teacher_temperature:
      - 0.04
      - 0.07
      warmup_share: 0.3
      centre_momentum: 0.9
      init_crops: 8
    patch:
      weight: 1.0
      salience: 1.0
    cls:
      weight: 0.2
    relation:
      weight: 0.3
      student_temperature: 0.07
      teacher_temperature: 0.05
      salience: 1.0
    contrast:
      weight: 0.5
      temperature: 0.05
      salience: 1.0
    agreement:
      weight: 1.0
      salience: 0.5
  teacher:
    momentum: 0.5
    sees: clean
  optim:
    lr: 0.01
    head_lr: 0.001
    layer_decay: 1.0
    warmup_share: 0.1
    final_lr_share: 0.02
    weight_decay: 0.04
    clip_norm: 3.0
  adapters:
    rank: 2
  data:
    weights: []
    share: 1.0
    robots: []
    tasks: []
    objects: []
  anchor: null
  validation:
    every: 1000
    pairs: 0
    probe_pairs: null
    select_by: patch_matching
  accumulation_steps: null
  precision: fp32
  compile: null
  workers: null
  log_every: 1
  trackers: []
  checkpoint_every: 3
  keep_checkpoints: 2
  max_damaged_share: 0.05
  stop_on_collapse: true
