"""All that the rest of the simulator needs to know of a robot."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property

import mujoco


@dataclass(frozen=True, kw_only=True)
class Arm:
    """One arm of a robot: its joints, its tool frame and its hand."""

    home: dict[str, float]
    """The arm's joints, and their angles at rest (rad). Each has a position actuator."""
    tool: str
    """The site where it holds things: z points out of the hand, and the fingers close along y."""
    hand_poses: dict[str, dict[str, float]]
    """Controls by actuator, for "open", "closed" and any other pose."""
    heading: float = 0.0
    """The direction in which it reaches over the table, from the x axis (rad)."""
    orientation_cost: float = 0.3
    """IK's weight on orientation error, in meters for each radian. Lower it for a stiff wrist."""
    has_fixed_jaw: bool = False
    """Whether only one side of the gripper moves as it opens."""
    roams: bool = False
    """Whether `play` also takes it through random joint angles, far from the table."""

    @property
    def has_hand(self) -> bool:
        """False for a bare flange, whose `hand_poses` hold no controls."""
        return bool(self.hand_poses["closed"])


@dataclass(frozen=True, kw_only=True, eq=False)
class Robot:
    """A robot's model, its arms, and how the table and cameras are laid out around it."""

    name: str
    build: Callable[[], mujoco.MjSpec]
    """Makes the robot and its cameras, with the table top at z = 0 and the workspace at (0, 0)."""
    arms: tuple[Arm, ...]
    workspace: tuple[float, float]
    """Half the sides, along x and y, of the area that it can reach (m)."""
    table: tuple[float, float, float, float]
    """The table top's least and greatest x, then y (m)."""
    facing: float = 0.0
    """The azimuth of the camera in front of it (degrees from the x axis)."""
    view_scale: float = 1.0
    """How far off outside cameras stand, and how high they look, relative to the built-in arm's."""
    object_scale: float = 1.0
    """The size of the objects that it is given."""
    credits: tuple[str, ...] = ()
    """The source and license of each model that it is made of, as lines for a model card."""

    @cached_property
    def spec(self) -> mujoco.MjSpec:
        """The robot's spec, which is built once. Copy it before adding to it."""
        return self.build()

    @cached_property
    def model(self) -> mujoco.MjModel:
        """The robot alone. In a scene, its joints and actuators come first."""
        return self.spec.compile()

    @cached_property
    def bodies(self) -> frozenset[str]:
        return frozenset(body.name for body in self.spec.bodies[1:])
