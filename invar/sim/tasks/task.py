"""The interface of a task."""

from abc import ABC, abstractmethod
from collections.abc import Sequence
from typing import ClassVar

import mujoco
import numpy as np

from invar.sim.robots.control import Controllers, Motion
from invar.sim.tasks.tabletop import Tabletop


class Task(ABC):
    """One episode's task: its objects, its success test and its scripted expert."""

    ROBOTS: ClassVar[tuple[str, ...]]
    """The robots that can do it."""
    SECONDS: ClassVar[float] = 15
    """The time limit of an episode."""
    HAS_GOAL: ClassVar[bool] = True
    FOR_TRANSFER: ClassVar[bool] = False
    """Whether it tests policies. No shipped pretraining recipe then holds it or its objects."""

    carried: Sequence[str] = ()
    """Bodies whose fall fails the episode, even if they land on the goal."""
    protected: Sequence[str] = ()
    """Bodies whose color the task depends on. Domain randomization never repaints them."""

    @abstractmethod
    def __init__(self, table: Tabletop) -> None:
        """Add the task's objects, sampling from `table.rng`."""

    @abstractmethod
    def solved(self, data: mujoco.MjData) -> bool:
        """Whether the goal holds now. It is asked once a control step, and must hold for 1 s."""

    def failed(self, data: mujoco.MjData) -> bool:
        """Whether this state fails the episode, whatever happens afterwards."""
        return False

    @abstractmethod
    def expert(self, rng: np.random.Generator, data: mujoco.MjData, arms: Controllers) -> Motion:
        """Controls that do the task. It may read `data`, and never writes to it."""
