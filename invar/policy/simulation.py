"""What a worker does: it records a demonstration, draws one again, or plays a policy's episode."""

from contextlib import closing
from pathlib import Path
from typing import Any

import mujoco
import numpy as np

from invar.data.real.video import video_writer
from invar.errors import InvarError
from invar.policy.cameras import Cameras
from invar.policy.episodes import (
    CameraRig,
    Demo,
    EpisodeResult,
    EpisodeSpec,
    PhotoFolders,
    PolicyObservation,
    ShiftConfig,
)
from invar.sim.envs.base import Observation, SimEnv
from invar.sim.envs.registry import open_env, robots_for
from invar.sim.render import camera

NOISE_MEMORY = 0.8  # from one step to the next
LAYOUT_TOLERANCE = 1e-6
FILM_FPS, FILM_SIDE = 10, 192


def _begin(layout: EpisodeSpec) -> tuple[SimEnv, Observation]:
    world = open_env(layout.robot, layout.task)
    return world, world.reset(seed=layout.seed)[0]


def _posed(world: SimEnv, state: np.ndarray) -> mujoco.MjData:
    world.data.qpos[:] = state
    mujoco.mj_fwdKinematics(world.scene.model, world.data)
    return world.data


def describe(robot: str | None, task: str) -> dict[str, Any]:
    robot = robot or robots_for(task)[0]
    world, _ = _begin(EpisodeSpec(robot, task, 0))
    if task == "play":
        raise InvarError("'play' has no goal, so there is nothing to learn. Choose another --task.")
    return {
        "robot": robot,
        "task": task,
        "hz": world.metadata["render_fps"],
        "cameras": ["fixed", *camera.names(world.scene.model)],
        "default_cameras": ["fixed", *world.own_cameras],
    }


def column_names(layout: EpisodeSpec) -> tuple[list[str], list[str]]:
    """Of each number in the proprioception, and in an action."""
    world, seen = _begin(layout)
    model = world.scene.model
    if not model.nu:  # Push-T, which MuJoCo only draws
        return ["x", "y"], ["x", "y"]
    joints = [model.joint(joint).name for joint in range(len(seen["qpos"]))]
    return joints, [model.actuator(control).name for control in range(model.nu)]


def record(layout: EpisodeSpec, noise: float) -> tuple[Demo, np.ndarray] | None:
    """A success, and where its objects were put. The noise is carried out, but is not recorded."""
    world, seen = _begin(layout)
    rng, arm = np.random.default_rng([layout.seed, 0]), world.arm_controls
    rows: list[tuple[np.ndarray, ...]] = []
    offset = np.zeros(world.action_space.shape or ())
    for action in world.expert():
        # It grows with the arm's speed, and so has died away where the expert slows to grasp.
        stride = np.linalg.norm((action - rows[-1][2])[arm]) if rows else 0
        offset[arm] = NOISE_MEMORY * offset[arm] + noise * stride * rng.standard_normal(len(arm))
        rows.append((world.data.qpos.copy(), seen["qpos"], action))
        seen, _, success, out_of_time, _ = world.step(action + offset)
        if success:
            return Demo(*map(np.array, zip(*rows, strict=True))), world.scene.model.qpos0.copy()
        if out_of_time or world.is_lost:
            break
    return None


def draw(
    layout: EpisodeSpec,
    placed: np.ndarray,
    states: np.ndarray,
    rig: CameraRig,
    draws: int,
    photos: PhotoFolders,
) -> np.ndarray:
    """(states, views, cameras, H, W, 3): the clean view if `draws` is 0, or else those draws."""
    world, _ = _begin(layout)
    now = world.scene.model.qpos0
    if now.shape != placed.shape or not np.allclose(now, placed, atol=LAYOUT_TOLERANCE):
        raise InvarError(
            f"'{layout.task}' lays its table differently than when these demonstrations were "
            "recorded. Record them again."
        )
    rng = np.random.default_rng([layout.seed, 2])
    with closing(Cameras(world, rig, ShiftConfig(photos=photos), layout.seed)) as cameras:
        if draws:
            return np.array([cameras.randomized(_posed(world, s), rng, draws) for s in states])
        return np.array([cameras.see(_posed(world, state), 0)[None] for state in states])


class _Episode:
    def __init__(self, layout: EpisodeSpec, rig: CameraRig, look: ShiftConfig) -> None:
        self.world, self.seen = _begin(layout)
        self.cameras = Cameras(self.world, rig, look, layout.seed)
        self.states = [self.world.data.qpos.copy()]
        self.coverages: list[float] = []

    def sight(self) -> PolicyObservation:
        return PolicyObservation(
            self.cameras.see(self.world.data, len(self.states) - 1), self.seen["qpos"]
        )

    def play(self, actions: np.ndarray) -> PolicyObservation | EpisodeResult:
        for action in actions:
            self.seen, _, success, out_of_time, info = self.world.step(action)
            self.states.append(self.world.data.qpos.copy())
            self.coverages += [info["coverage"]] if "coverage" in info else []
            if success or out_of_time or self.world.is_lost:
                return EpisodeResult(
                    success, max(self.coverages, default=None), np.array(self.states)
                )
        return self.sight()


_playing: dict[int, _Episode] = {}


def begin(number: int, layout: EpisodeSpec, rig: CameraRig, look: ShiftConfig) -> PolicyObservation:
    _playing[number] = _Episode(layout, rig, look)
    return _playing[number].sight()


def play(number: int, actions: np.ndarray) -> PolicyObservation | EpisodeResult:
    if isinstance(result := _playing[number].play(actions), EpisodeResult):
        _playing.pop(number).cameras.close()
    return result


def film(
    layout: EpisodeSpec, names: tuple[str, ...], look: ShiftConfig, states: np.ndarray, path: Path
) -> None:
    """The cameras side by side."""
    world, _ = _begin(layout)
    stride = world.metadata["render_fps"] // FILM_FPS
    cameras = Cameras(world, CameraRig(names, (FILM_SIDE, FILM_SIDE)), look, layout.seed)
    with closing(cameras), video_writer(path, FILM_FPS) as add:
        for step in range(0, len(states), stride):
            add(np.hstack(list(cameras.see(_posed(world, states[step]), step))))
