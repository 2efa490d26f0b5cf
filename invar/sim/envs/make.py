"""`invar.make_env`, which picks an OpenGL backend and imports MuJoCo only when it is called."""

from contextlib import suppress
from typing import TYPE_CHECKING

from invar.errors import require_extras
from invar.sim.render.gl import find_backend

if TYPE_CHECKING:
    from invar.sim.envs.base import SimEnv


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

    Args:
        robot: Such as "builtin", "aloha" or "allegro".
        task: Such as "pick_place" or "pour".
        split: "train", "val" or "test", which picks the kinds of object.
        render_mode: "rgb_array" makes `render()` give the clean view.
        camera: The camera that it renders from. By default "front", or "fixed" for Push-T.
        size: The frame's height and width, in pixels.
    """
    require_extras("sim")
    if render_mode:
        find_backend().activate()
        # Importing triton after Mesa has loaded crashes, and policy code is likely to import it.
        with suppress(ImportError):
            __import__("triton")
    from invar.sim.envs.registry import open_env

    return open_env(robot, task, split, render_mode, camera, size)
