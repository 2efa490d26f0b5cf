"""`invar.make_env` and `invar.randomize`, which pick an OpenGL backend before importing MuJoCo."""

import os
from collections.abc import Sequence
from typing import TYPE_CHECKING, Any, Literal

from invar.errors import require_extras
from invar.sim.render.gl import find_backend

if TYPE_CHECKING:
    from invar.sim.envs.base import SimEnv
    from invar.sim.envs.wrapper import RandomizedEnv


def make_env(
    robot: str,
    task: str,
    *,
    split: str = "train",
    render_mode: str | None = None,
    camera: str | None = None,
    size: tuple[int, int] = (256, 256),
) -> "SimEnv":
    """A robot at a task, as a Gymnasium environment.

    With a `render_mode`, this sets MUJOCO_GL for the rest of the process, unless it is set.

    Args:
        robot: Such as "builtin", "aloha" or "allegro".
        task: Such as "pick_place" or "pour".
        split: "train", "val" or "test", which picks the kinds of object.
        render_mode: "rgb_array" makes `render()` give the clean view.
        camera: The camera that it renders from. By default "front", or "fixed" for Push-T.
        size: The frame's height and width, in pixels.
    """
    require_extras("sim", "tasks")
    if render_mode:
        find_backend().activate()
    from invar.sim.envs.registry import open_env

    return open_env(robot, task, split, render_mode, camera, size)


def randomize(
    env: Any,
    condition: str | Sequence[str] = "all",
    cameras: Sequence[str] | None = None,
    size: tuple[int, int] = (224, 224),
    *,
    resample: Literal["episode", "step"] = "episode",
    split: str = "train",
    seed: int | None = None,
    observe: bool = True,
    masks: bool = False,
    antialias: bool = True,
    protect: Sequence[str] = (),
    textures: str | os.PathLike[str] | None = None,
    backgrounds: str | os.PathLike[str] | None = None,
) -> "RandomizedEnv":
    """Visual domain randomization for a MuJoCo environment, as a Gymnasium wrapper.

    The frames are rendered from a copy of the simulation, so the physics is never touched. This
    sets MUJOCO_GL for the rest of the process, unless it is set.

    Args:
        env: A Gymnasium, dm_control or robosuite environment, or an `invar.CustomEnv`.
        condition: "clean", "lighting", "surfaces", "clutter" or "all", or a list of factors.
        cameras: The model's cameras, or "free". By default, those that the environment uses.
        size: The frames' height and width, in pixels.
        resample: Whether each episode or each step has a new appearance.
        split: "train", "val" or "test", which share no family of lights or textures.
        seed: Mixed with the seed of `reset`, so that one episode can be seen in many appearances.
        observe: Whether observations hold the frames. Otherwise only `render()` draws them.
        masks: Whether observations hold masks too: 0 is scenery, 1 the robot and 2 an object.
        antialias: Whether to smooth edges, by rendering at twice the size.
        protect: Names or patterns of the bodies and geoms that keep their colors.
        textures: A folder of photographs for surfaces.
        backgrounds: A folder of photographs for backgrounds.
    """
    require_extras("sim")
    find_backend().activate()
    from invar.sim.envs.wrapper import RandomizedEnv

    return RandomizedEnv(
        env,
        condition=condition,
        cameras=[cameras] if isinstance(cameras, str) else cameras,
        size=size,
        resample=resample,
        split=split,
        seed=seed,
        observe=observe,
        masks=masks,
        antialias=antialias,
        protect=[protect] if isinstance(protect, str) else protect,
        textures=os.fspath(textures) if textures else None,
        backgrounds=os.fspath(backgrounds) if backgrounds else None,
    )
