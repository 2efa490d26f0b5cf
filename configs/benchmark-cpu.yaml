# `invar policy benchmark` for two CPU cores. More episodes help more than more frames of each.
base: quickstart

demos:
  episodes: 300

policy:
  size: 112
  stride: 12
  epochs: 40
  validation_episodes: 10

rollout:
  episodes: 50
  videos: 2

benchmark:
  seeds: [0, 1]
  conditions: [clean, all]
  tasks:
    - {task: grasp, demos: {episodes: 600}}
    - {task: bottles, demos: {episodes: 700}, policy: {stride: 20, lr: 2e-3}, rollout: {seed: 1}}
    - {task: pour, policies: [invar, backbone], seeds: [0]}
    - {task: mug, policies: [invar, backbone], seeds: [0]}
    - task: pusht
      policies: [invar, backbone]
      seeds: [0]
      demos: {episodes: 1000}
      # The expert has several ways round the block, and the block fills little of the frame.
      policy: {stride: 8, modes: 6, disturbance: 0.25}
      rollout: {seed: 1}
