# What to train on: objectives, teachers, anchors, adapters and data. See README.md.

pretrain:
  backbone: facebook/dinov2-small
  batch_size: 16
  views:
    teacher: {size: 154, scale: [0.3, 0.7]}
    student: [{size: 112, aligned: true}]
  loss:
    patch:
  optim: {lr: 4.0e-5}
  validation: {pairs: 0}
  log_every: 20
  checkpoint_every: 100

ablate:
  teraflops: 60
  unseen: runs/data/so101
  pairs: 240
  real: runs/data/franka-one-rig
  camera: 0
  limit: 195
  davis: [runs/data/clip, runs/data/bins]
  depth: runs/data/bins
  depth_unit: 1.0e-4

  variants:
    paper:
      batch_size: 8
      views:
        teacher: {count: 2, size: 112, scale: [0.32, 1.0]}
        student: [{count: 2, size: 112}, {count: 6, size: 56, scale: [0.05, 0.32]}]
      loss: {patch: null, prototype: {}}
      teacher: {momentum: 0.97}  # the paper's 0.994 would hardly move in so few steps
      optim: {lr: 2.0e-5, layer_decay: 0.9}
    paper-randomized: {base: paper, teacher: {sees: randomized}}

    patch:
    patch-ema: {base: patch, teacher: {momentum: 0.97}}
    both: {base: patch-ema, loss: {prototype: {weight: 0.05}}}
    relation: {base: patch, seeds: [0, 1], loss: {cls: {weight: 0.2}, relation: {weight: 0.3}}}

    real: {base: relation, seeds: [0, 1], anchor: {frames: runs/data/droid-frames}}

    adapters: {base: real, seeds: [0, 1], adapters: {rank: 32}, optim: {lr: 5.0e-4}}
    # Episodes are drawn by lot, and these shares give both runs a quarter of the pairs.
    quarter: {base: adapters, seeds: [0, 1], data: {share: 0.28}}
    one-robot: {base: quarter, seeds: [0, 1], data: {robots: [allegro], share: 0.51}}

    jitter: {base: adapters, anchor: {jitter: 0.75}}
    sharp:
      base: jitter
      loss: {relation: {weight: 1.0, student_temperature: 0.05, teacher_temperature: 0.02}}
    contrast:
      base: jitter
      seeds: [0, 1]
      views:
        student: [{size: 112, aligned: true}, {size: 112, aligned: true, clean: true}]
      loss: {contrast: {weight: 0.5}}
    contrast-no-real: {base: contrast, seeds: [0, 1], anchor: null}
    contrast-full: {base: contrast-no-real, seeds: [1], adapters: null, optim: {lr: 4.0e-5}}
