"""What a task is."""

from abc import ABC, abstractmethod
from collections.abc import Sequence
from typing import ClassVar

import mujoco
import numpy as np

from invar.sim.robots.control import IKController, Motion
from invar.sim.tasks.tabletop import Tabletop


class Task(ABC):
    """One episode's task. Making it lays the table."""

    ROBOTS: ClassVar[tuple[str, ...]]
    """The robots that can do it."""
    SECONDS: ClassVar[float] = 15
    """When the episode is cut short."""
    HAS_GOAL: ClassVar[bool] = True
    FOR_TRANSFER: ClassVar[bool] = False
    """It tests policies, so no shipped pretraining recipe holds it or its objects."""

    carried: Sequence[str] = ()
    """Bodies whose fall fails the episode, even if they land on the goal."""

    @abstractmethod
    def __init__(self, table: Tabletop) -> None:
        """Add the task's objects, drawing from `table.rng`."""

    @abstractmethod
    def solved(self, data: mujoco.MjData) -> bool:
        """Whether the goal holds now. It is asked once a control step, and must hold for 1 s."""

    @abstractmethod
    def expert(
        self, rng: np.random.Generator, data: mujoco.MjData, arms: list[IKController]
    ) -> Motion:
        """Controls that do the task. It may read `data`, and never writes to it."""
