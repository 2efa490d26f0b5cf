"""All that the rest of the simulator needs to know of a robot."""

from collections.abc import Callable
from dataclasses import dataclass

import mujoco


@dataclass(frozen=True, kw_only=True)
class Robot:
    name: str
    build: Callable[[], mujoco.MjSpec]
    """The robot and its cameras, with the table top at z = 0 and its workspace about the origin."""
    home: dict[str, float]
    """The arm's joints at rest (rad). Each has a position actuator of the same name."""
    tool: str
    """A site between the fingers: z points out of the hand, and the fingers close along y."""
    hand_open: dict[str, float]
    """Controls, by actuator."""
    hand_closed: dict[str, float]
    workspace: tuple[float, float]
    """Half the depth (x) and half the width (y) of the area that it can reach (m)."""
