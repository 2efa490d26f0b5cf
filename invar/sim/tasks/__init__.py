"""The tasks, by name."""

from invar.sim.tasks import play
from invar.sim.tasks.task import Task

TASKS: dict[str, type[Task]] = {
    "play": play.Play,
}

__all__ = ["TASKS", "Task"]
