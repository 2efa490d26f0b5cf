"""Two outside tasks with scripted experts: robosuite's Lift and gymnasium-robotics' pick and place.

    python benchmarks/simulators.py lift.hdf5 --episodes 100   # robomimic's format
    invar policy benchmark --env benchmarks/simulators.py:lift --data lift.hdf5 --out lift
    invar policy demos --env benchmarks/simulators.py:fetch --out fetch-demos

In both, the object's place is seen only in the frames, and varies too much for a blind policy.
"""

import argparse
import json
from collections.abc import Iterator
from itertools import count
from pathlib import Path
from typing import Any

import numpy as np

import invar

OPEN_PANDA = -1  # The two simulators give the gripper's action opposite signs.
OPEN_FETCH = 1
METERS_PER_ACTION = 0.05  # in both
CUBE_RANGE = 0.12  # m. robosuite's own 0.03 is within the gripper's opening.
MARGIN = 0.03  # m between where the object may lie and the clutter
LIFT = {"robots": "Panda", "control_freq": 20, "horizon": 100, "hard_reset": False}
FETCH_CAMERA = {"lookat": (1.34, 0.75, 0.45), "distance": 0.75, "azimuth": 180, "elevation": -40}
MIN_CARRY = 0.12  # m from the block to the goal
NOISE = 0.1  # on the executed actions, so that the demonstrations show how to recover


def lift() -> invar.CustomEnv:
    import robosuite

    env = robosuite.make("Lift", has_offscreen_renderer=False, use_camera_obs=False, **LIFT)
    env.placement_initializer.x_range = [-CUBE_RANGE, CUBE_RANGE]
    env.placement_initializer.y_range = [-CUBE_RANGE, CUBE_RANGE]
    area = (-CUBE_RANGE - MARGIN, CUBE_RANGE + MARGIN)
    return invar.CustomEnv(env, expert=lift_expert, cameras=["agentview"], workspace=(area, area))


def lift_expert(env: Any) -> Iterator[np.ndarray]:
    hand = env.robots[0].eef_site_id["right"]

    def offset() -> np.ndarray:
        return env.sim.data.body_xpos[env.cube_body_id] - env.sim.data.site_xpos[hand]

    def action(move: np.ndarray, gripper: float) -> np.ndarray:
        return np.array([*move, 0, 0, 0, gripper])

    while np.linalg.norm(offset()) > 0.01:
        yield action(_approach(offset(), gain=2), OPEN_PANDA)
    for _ in range(6):
        yield action(_towards(offset()), -OPEN_PANDA)
    while True:
        yield action(np.array([0, 0, 1]), -OPEN_PANDA)


def fetch() -> invar.CustomEnv:
    import gymnasium
    import gymnasium_robotics

    class DistantGoal(gymnasium.Wrapper):
        """Resets again until the block does not start near the goal."""

        def reset(self, *, seed: int | None = None, options: Any = None) -> Any:
            seen, info = self.env.reset(seed=seed, options=options)
            while np.linalg.norm(seen["achieved_goal"] - seen["desired_goal"]) < MIN_CARRY:
                seen, info = self.env.reset(options=options)
            return seen, info

    gymnasium.register_envs(gymnasium_robotics)
    env: Any = gymnasium.make("FetchPickAndPlace-v4", max_episode_steps=60)
    env.unwrapped.target_in_the_air = False  # One camera cannot tell a floating goal's height.
    reach = env.unwrapped.obj_range + MARGIN
    return invar.CustomEnv(
        DistantGoal(env),
        expert=fetch_expert,
        proprioception=fetch_proprioception,
        free_cameras={"front": FETCH_CAMERA},
        workspace=[
            (middle - reach, middle + reach) for middle in env.unwrapped.initial_gripper_xpos[:2]
        ],
    )


def fetch_proprioception(env: Any) -> dict[str, np.ndarray]:
    data = env.unwrapped.data
    fingers = [data.joint(f"robot0:{side}_gripper_finger_joint").qpos[0] for side in "lr"]
    return {"gripper_pos": data.site("robot0:grip").xpos, "fingers": np.array(fingers)}


def fetch_expert(env: Any) -> Iterator[np.ndarray]:
    data = env.unwrapped.data

    def offset() -> np.ndarray:
        return data.site("object0").xpos - data.site("robot0:grip").xpos

    while np.linalg.norm(offset()) > 0.01:
        yield np.append(_approach(offset(), gain=0.6, limit=0.5), OPEN_FETCH)
    for _ in range(3):
        yield np.append(_towards(offset(), gain=0.6), -OPEN_FETCH)
    while True:
        above_goal = env.unwrapped.goal + np.array([0, 0, 0.015])
        yield np.append(_towards(above_goal - data.site("object0").xpos, limit=0.5), -OPEN_FETCH)


def _towards(offset: np.ndarray, gain: float = 1, limit: float = 1) -> np.ndarray:
    move = gain * offset / METERS_PER_ACTION
    return move / max(1, np.abs(move).max() / limit)


def _approach(offset: np.ndarray, gain: float, limit: float = 1) -> np.ndarray:
    """Descend through a funnel, so that the fingers clear the object."""
    height = np.clip(4 * (np.linalg.norm(offset[:2]) - 0.008), 0, 0.07)
    return _towards(offset + np.array([0, 0, height]), gain, limit)


def write_lift_demos(path: Path, episodes: int, seed: int = 0) -> float:
    """Write successful episodes in robomimic's format. Returns the expert's success rate."""
    import h5py

    from invar.sim.envs.external import ExternalEnv

    custom = lift()
    env = ExternalEnv(custom)
    with h5py.File(path, "w") as file:
        data = file.create_group("data")
        data.attrs["env_args"] = json.dumps({"env_name": "Lift", "type": 1, "env_kwargs": LIFT})
        data.attrs["total"] = 0
        for attempt in count(1):
            rng = np.random.default_rng([seed, attempt])
            observation, _ = env.reset(seed=int(rng.integers(2**31)))
            xml = custom.env.sim.model.get_xml()
            rows = []
            for action in env.expert():
                row = {f"obs/{key}": observation[key] for key in env.proprioception_keys}
                row |= {"states": custom.env.sim.get_state().flatten(), "actions": action}
                push = np.append(NOISE * rng.standard_normal(3), np.zeros(4))
                observation, reward, success, truncated, _ = env.step(action + push)
                rows.append(row | {"rewards": reward, "dones": int(success)})
                if success or truncated:
                    break
            if success:
                demo = data.create_group(f"demo_{len(data)}")
                demo.attrs.update(model_file=xml, num_samples=len(rows))
                for key in rows[0]:
                    demo[key] = np.array([row[key] for row in rows])
                data.attrs["total"] += len(rows)
            if len(data) == episodes:
                break
    return episodes / attempt


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description="Write demonstrations of Lift.")
    parser.add_argument("out", type=Path)
    parser.add_argument("--episodes", type=int, default=100)
    parser.add_argument("--seed", type=int, default=0)
    args = parser.parse_args()
    rate = write_lift_demos(args.out, args.episodes, args.seed)
    print(f"Wrote {args.out}. The expert succeeded in {rate:.0%} of its attempts.")
