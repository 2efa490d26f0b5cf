"""The tasks, by name."""

from invar.sim.tasks import bottles, handover, mug, play
from invar.sim.tasks.task import Task

TASKS: dict[str, type[Task]] = {
    "play": play.Play,
    "handover": handover.Handover,
    "bottles": bottles.Bottles,
    "mug": mug.Mug,
}

__all__ = ["TASKS", "Task"]
