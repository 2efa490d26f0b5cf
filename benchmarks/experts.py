"""How often each scripted expert succeeds, beside a robot that stands still.

python benchmarks/experts.py [--seeds 50] [--first 1000] [ROBOT/TASK ...]
"""

import argparse
import time

from scipy.stats import binomtest

from invar.sim.envs.task_env import TaskEnv, run_expert
from invar.sim.robots.control import CONTROL_HZ
from invar.sim.tasks import TASKS

STILL_STEPS = 30  # This is longer than a success must hold.


def succeeds_standing_still(env: TaskEnv, seed: int) -> bool:
    env.reset(seed=seed)
    return any(env.step(env.data.ctrl.copy())[2] for _ in range(STILL_STEPS))


def main() -> None:
    names = [f"{r}/{name}" for name, task in TASKS.items() if task.HAS_GOAL for r in task.ROBOTS]
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("names", nargs="*", default=names, metavar="ROBOT/TASK")
    parser.add_argument("--seeds", type=int, default=50)
    parser.add_argument("--first", type=int, default=1000, help="tune on seeds below 1000")
    parser.add_argument("--split", default="train")
    args = parser.parse_args()
    seeds = range(args.first, args.first + args.seeds)

    print("| Robot | Task | Expert | 95% interval | Standing still | Episode (s) | CPU (s) |")
    print("|---|---|---|---|---|---|---|")
    for name in args.names:
        robot, task = name.split("/")
        env = TaskEnv(robot, task, args.split)
        started = time.process_time()
        episodes = [run_expert(env, seed) for seed in seeds]
        cpu = (time.process_time() - started) / len(seeds)
        wins = sum(episode.success for episode in episodes)
        low, high = binomtest(wins, len(seeds)).proportion_ci(method="wilson")
        still = sum(succeeds_standing_still(env, seed) for seed in seeds)
        length = sum(len(episode.states) for episode in episodes) / len(seeds) / CONTROL_HZ
        print(
            f"| {robot} | {task} | {wins}/{len(seeds)} | {low:.0%} to {high:.0%} "
            f"| {still}/{len(seeds)} | {length:.1f} | {cpu:.2f} |",
            flush=True,
        )


if __name__ == "__main__":
    main()
