# `invar policy train` on your own data: every frame, at the size that ViTs are trained on.
base: quickstart

policy:
  size: 224
  stride: 1
  epochs: 100
  validation_episodes: 20
