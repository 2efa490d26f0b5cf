"""What a task is, and the questions about contact that success tests ask."""

from abc import ABC, abstractmethod
from typing import ClassVar

import mujoco
import numpy as np

from invar.sim.control import Motion, Pilot
from invar.sim.tabletop import Tabletop


class Task(ABC):
    """One episode's task. Making it lays the table."""

    ROBOTS: ClassVar[tuple[str, ...]]
    """The robots that can do it."""
    SECONDS: ClassVar[float] = 15
    """When the episode is cut short."""
    HAS_GOAL: ClassVar[bool] = True
    FOR_TRANSFER: ClassVar[bool] = False
    """It tests policies, so no shipped pretraining recipe holds it or its objects."""

    @abstractmethod
    def __init__(self, table: Tabletop) -> None:
        """Add the task's objects, drawing from `table.rng`."""

    @abstractmethod
    def solved(self, data: mujoco.MjData) -> bool:
        """Whether the goal holds now. It is asked once a control step, and must hold for 1 s."""

    @abstractmethod
    def expert(self, rng: np.random.Generator, data: mujoco.MjData, arms: list[Pilot]) -> Motion:
        """Controls that do the task. It may read `data`, and never writes to it."""


def touching(data: mujoco.MjData, body: str) -> set[str]:
    """The names of the bodies that `body` is in contact with."""
    model = data.model
    pairs = model.geom_bodyid[data.contact.geom]  # (contacts, 2)
    own = pairs == model.body(body).id
    return {model.body(other).name for other in np.unique(pairs[own[:, ::-1]])}


def at_rest(data: mujoco.MjData, body: str) -> bool:
    velocity = data.qvel[data.model.body(body).dofadr[0] :][:6]
    return bool(np.linalg.norm(velocity[:3]) < 0.02 and np.linalg.norm(velocity[3:]) < 0.5)
