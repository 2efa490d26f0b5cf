# `invar policy benchmark` at full size, for a GPU.
base: benchmark-cpu

demos:
  episodes: 500

policy:
  size: 224
  stride: 4
  validation_episodes: 50

benchmark:
  seeds: [0, 1, 2]
  conditions: [clean, lighting, surfaces, clutter, all, objects]
  tasks:
    - {task: grasp}
    - {task: bottles, rollout: {seed: 1}}
    - {task: pour}
    - {task: mug}
    - {task: pusht, demos: {episodes: 1000}, policy: {modes: 6, disturbance: 0.25}, rollout: {seed: 1}}
