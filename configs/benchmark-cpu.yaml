# `invar policy benchmark` for two CPU cores.
base: quickstart

demos:
  episodes: 300

policy:
  size: 112
  stride: 4
  epochs: 100
  validation_episodes: 20

rollout:
  episodes: 50
  videos: 2

benchmark:
  seeds: [0, 1]
  conditions: [clean, all]
  tasks:
    - {task: grasp}
    - {task: bottles}
    - {task: pour, policies: [invar, backbone], seeds: [0]}
    - {task: mug, policies: [invar, backbone], seeds: [0]}
    - {task: pusht, policies: [invar, backbone], seeds: [0], policy: {stride: 2}}
