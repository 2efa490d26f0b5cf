"""The tasks, by name."""

from invar.sim.tasks import (
    bottles,
    grasp,
    handover,
    lift,
    mug,
    pick_place,
    play,
    pour,
    red_one,
    stack,
    sweep,
)
from invar.sim.tasks.task import Task

TASKS: dict[str, type[Task]] = {
    "play": play.Play,
    "lift": lift.Lift,
    "pick_place": pick_place.PickPlace,
    "stack": stack.Stack,
    "sweep": sweep.Sweep,
    "handover": handover.Handover,
    "grasp": grasp.Grasp,
    "grasp_unseen": grasp.GraspUnseen,
    "pour": pour.Pour,
    "bottles": bottles.Bottles,
    "mug": mug.Mug,
    "red_one": red_one.RedOne,
}

__all__ = ["TASKS", "Task"]
