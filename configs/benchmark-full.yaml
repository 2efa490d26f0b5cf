# `invar policy benchmark` at full size, for a GPU.
base: benchmark-cpu

demos:
  episodes: 500

policy:
  size: 224
  stride: 4
  validation_episodes: 50

rollout:
  videos: 2

benchmark:
  seeds: [0, 1, 2]
  conditions: [clean, lighting, surfaces, clutter, all, objects]
  tasks:
    - {task: lift}
    - {task: red_one}
    - {task: grasp}
    - {task: bottles}
    - {task: pour}
    - {task: mug, demos: {noise: 0.2}}
    - {task: pusht, demos: {episodes: 1000}, policy: {modes: 6}}
