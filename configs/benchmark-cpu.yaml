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
  videos: 1

benchmark:
  conditions: [clean, all]
  tasks:
    - {task: lift, demos: {episodes: 100}, policy: {size: 84, stride: 4}}  # as in the quickstart
    - {task: red_one, policy: {stride: 6}}
    - {task: grasp, demos: {episodes: 600}}
    - {task: bottles, demos: {episodes: 700}, policy: {stride: 20, lr: 2e-3, epochs: 80}}
    - {task: pour}
    - task: mug
      demos: {episodes: 600, noise: 0.2}
      policy: {lr: 2e-3, epochs: 80}
    # The expert has several ways round the block.
    - {task: pusht, demos: {episodes: 1000}, policy: {stride: 8, modes: 6}}
