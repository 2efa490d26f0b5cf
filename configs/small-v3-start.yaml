# The first stage of small-v3, which takes its checkpoint at step 2000.
base: small-v3

pretrain:
  steps: 3000
  batch_size: 16
  seed: 0
  views:
    sizes: []
    compositing: {backdrop: 0.6, anchored: 0.4}
  loss:
    semantic:
      object_amplitude: 0.65
      photo_amplitude: 0.15
      robot_features: 0.5
      object_features: 0.6
      robot_centroid: 1.0
      fidelity: 0
      chroma: 0
  adapters: {blocks: 6}
  optim: {lr: 1.0e-3, warmup_share: 0.02, final_lr_share: 0.1, weight_decay: 0.04}
  checkpoint_every: 500
  keep_checkpoints: 3
