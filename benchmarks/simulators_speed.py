"""The cost of a frame from `invar.randomize`, beside the environment's own render of that size.

python benchmarks/simulators_speed.py fetch|pusher|lift|aloha [--size 224]
"""

import argparse
import time
from collections.abc import Callable
from typing import Any

import numpy as np

import invar
from invar.sim.render.gl import find_backend

EPISODES = 4
OwnRender = Callable[[], np.ndarray]


def fetch(side: int) -> tuple[Any, OwnRender]:
    import gymnasium

    name = "gymnasium_robotics:FetchPickAndPlace-v4"
    env: Any = gymnasium.make(name, render_mode="rgb_array", width=side, height=side)
    return env, env.render


def pusher(side: int) -> tuple[Any, OwnRender]:
    import gymnasium

    env: Any = gymnasium.make("Pusher-v5", render_mode="rgb_array", width=side, height=side)
    return env, env.render


def lift(side: int) -> tuple[Any, OwnRender]:
    import robosuite

    env = robosuite.make("Lift", robots="Panda", use_camera_obs=False, hard_reset=False)
    return env, lambda: env.sim.render(side, side, camera_name="agentview")


def aloha(side: int) -> tuple[Any, OwnRender]:
    import gymnasium

    name = "gym_aloha:gym_aloha/AlohaTransferCube-v0"
    env = gymnasium.make(name, visualization_width=side, visualization_height=side)
    return env, env.render  # type: ignore[return-value]


def milliseconds(render: OwnRender, frames: int) -> float:
    render()
    start = time.perf_counter()
    for _ in range(frames):
        render()
    return 1000 * (time.perf_counter() - start) / frames


def main() -> None:
    makers = {"fetch": fetch, "pusher": pusher, "lift": lift, "aloha": aloha}
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("env", choices=makers)
    parser.add_argument("--size", type=int, default=224)
    parser.add_argument("--frames", type=int, default=5, help="in each of four episodes")
    args = parser.parse_args()
    backend = find_backend()
    backend.activate()
    env, own_render = makers[args.env](args.size)
    times = {}
    size = (args.size, args.size)
    for condition, antialias in (("clean", True), ("all", True), ("all", False)):
        wrapped = invar.randomize(env, condition, size=size, observe=False, antialias=antialias)
        episodes = []
        for seed in range(EPISODES):
            wrapped.reset(seed=seed)
            episodes.append(milliseconds(wrapped.render, args.frames))
        times[f"{condition}, {antialias=}"] = np.mean(episodes)
    own = milliseconds(own_render, args.frames)
    print(f"{args.env}, {args.size} px, {backend.renderer}\nown render: {own:.1f} ms")
    for condition, taken in times.items():
        print(f"{condition}: {taken:.1f} ms ({taken / own:.2f}x)")


if __name__ == "__main__":
    main()
