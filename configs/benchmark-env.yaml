# `invar policy benchmark` with --env or --data, sized for a CPU.
base: quickstart

policy:
  size: 112
  stride: 2

rollout:
  episodes: 50
  videos: 2
