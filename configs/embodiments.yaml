# Three real robots at their tasks, at a size for a CPU. It trains as the quickstart does.
base: quickstart

render:
  pairs: 6000
  holdout_share: 0.05
  mix:
    - {robot: allegro, tasks: [grasp, play], weight: 45}
    - {robot: aloha, tasks: [pick_place, stack, sweep, handover, play], weight: 40}
    - {robot: g1, tasks: [play], weight: 15}
