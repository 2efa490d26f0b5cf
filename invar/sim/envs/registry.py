"""From the names of a robot and a task to an environment."""

from invar.errors import InvarError, require_extras, suggest
from invar.sim.envs.base import SimEnv
from invar.sim.envs.task_env import TaskEnv
from invar.sim.tasks import TASKS

PUSHER = "pusher"
PUSHT = "pusht"


def robots_for(task: str) -> tuple[str, ...]:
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
        return TaskEnv(robot, task, split, render_mode, camera or "front", size)
    if robot != PUSHER:
        raise InvarError(f"'{robot}' cannot do '{PUSHT}'. Its robot is '{PUSHER}'.")
    require_extras("pusht")
    from invar.sim.envs.pusht.env import PushT

    return PushT(render_mode, camera or "fixed", size)
