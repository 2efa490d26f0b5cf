"""From the names of a robot and a task, or from a user's spec, to an environment."""

import numpy as np

from invar.errors import InvarError, require_extras, suggest
from invar.sim.envs.base import SimEnv
from invar.sim.envs.external import ExternalEnv
from invar.sim.envs.spec import EnvSpec

PUSHER = "pusher"
PUSHT = "pusht"

_object_areas: dict[EnvSpec, np.ndarray | None] = {}  # A worker opens one spec many times.


def open_external(spec: EnvSpec) -> SimEnv:
    """The user's environment, which has been reset once."""
    env = spec.build()
    if isinstance(env, SimEnv):
        env.reset(seed=0)
        return env
    external = ExternalEnv(env, _object_areas.get(spec))
    _object_areas[spec] = external.object_area
    return external


def robots_for(task: str) -> tuple[str, ...]:
    require_extras("tasks")
    from invar.sim.tasks import TASKS

    if task != PUSHT and task not in TASKS:
        raise InvarError(f"There is no task '{task}'. {suggest(task, [*TASKS, PUSHT])}")
    return (PUSHER,) if task == PUSHT else TASKS[task].ROBOTS


def open_env(
    robot: str,
    task: str,
    split: str = "train",
    render_mode: str | None = None,
    camera: str | None = None,
    size: tuple[int, int] = (256, 256),
) -> SimEnv:
    if PUSHER not in robots_for(task):
        from invar.sim.envs.task_env import TaskEnv

        return TaskEnv(robot, task, split, render_mode, camera or "front", size)
    if robot != PUSHER:
        raise InvarError(f"'{robot}' cannot do '{PUSHT}'. Its robot is '{PUSHER}'.")
    require_extras("pusht")
    from invar.sim.envs.pusht.env import PushT

    return PushT(render_mode, camera or "fixed", size)
