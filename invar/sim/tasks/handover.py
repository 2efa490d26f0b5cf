"""The nearer arm picks up a long object, and passes it to the other."""

import mink
import mujoco
import numpy as np

from invar.sim.objects import household
from invar.sim.robots.control import UP, Controllers, IKController, Motion, together
from invar.sim.tasks.bodies import touching
from invar.sim.tasks.tabletop import Tabletop
from invar.sim.tasks.task import Task

# These kinds have room for two hands. The number is the piece that both take hold of.
HANDLES: dict[household.Kind, int] = {
    household.hammer: 0,
    household.screwdriver: 0,
    household.carton: 1,
    household.toy_car: 0,
    household.banana: 1,
    household.brush: 0,
    household.stapler: 2,
    household.flashlight: 0,
}
SIDES = ("left", "right")
CLEAR_HEIGHT = 0.05  # of the object's base (m)
GRIP_OFFSET = 0.02  # of each hand from the middle of the handle (m)
GRIP_DEPTH = 0.005  # m. The fingertips meet first, so they must pass the widest part.
PICK_TILT = 0.55  # rad. With much more, the wrist nears its singularity.
PASS_TILT = 0.7  # rad. Leaning back, the wrist cameras clear each other.


class Handover(Task):
    """Succeeds once the object has passed from hand to hand without touching anything else."""

    ROBOTS = ("aloha",)

    def __init__(self, table: Tabletop) -> None:
        rng = table.rng
        kinds = [kind for kind in household.KINDS[table.split] if kind in HANDLES]
        kind = kinds[rng.integers(len(kinds))]
        self.giver = int(rng.integers(2))
        self.receiver = 1 - self.giver
        x = rng.uniform(0.04, 0.16) * (1 if self.giver else -1)
        self.object = table.add(kind, table.reserve(np.array([x, rng.uniform(-0.18, 0.18)]), 0.12))
        table.spec.body(self.object).geoms[HANDLES[kind]].name = "handle"
        self._robot = table.robot.bodies
        self._given = False
        table.scatter(int(rng.integers(2, 5)))

    def solved(self, data: mujoco.MjData) -> bool:
        touched = touching(data, self.object)
        if touched - self._robot:  # Putting it down for the other hand is not a handover.
            self._given = False
        elif touched >= _fingers(self.giver):
            self._given = True
        alone = all(name.startswith(SIDES[self.receiver]) for name in touched)
        clear = data.body(self.object).xpos[2] > CLEAR_HEIGHT
        return bool(self._given and touched >= _fingers(self.receiver) and alone and clear)

    def expert(self, rng: np.random.Generator, data: mujoco.MjData, arms: Controllers) -> Motion:
        giver = arms[self.giver]
        receiver = arms[self.receiver]
        meeting = rng.uniform((-0.03, -0.03, 0.2), (0.03, 0.03, 0.25))
        yield from self._pick(data, giver)
        ready = receiver.down(tilt=PASS_TILT)
        yield from together(
            giver.move(meeting, giver.down(tilt=PASS_TILT), speed=0.6),
            receiver.move(meeting - 0.14 * ready.apply(UP), ready, speed=0.5),
        )
        yield from giver.wait(0.2)
        point, yaw = self._grip(data, receiver)
        yield from _close_on(receiver, point, receiver.down(yaw, PASS_TILT))
        yield from giver.hand("open")
        yield from _back_off(giver, 0.1)
        yield from _back_off(receiver, 0.06)

    def _grip(self, data: mujoco.MjData, arm: IKController) -> tuple[np.ndarray, float]:
        """The arm's own end of the handle, and the yaw at which its hand lies along it."""
        along = data.body(self.object).xmat[::3]
        along = along * np.sign(along[0] * np.cos(arm.arm.heading))
        point = data.geom("handle").xpos - GRIP_OFFSET * along - GRIP_DEPTH * UP
        return point, np.arctan2(along[1], along[0]) - arm.arm.heading

    def _pick(self, data: mujoco.MjData, arm: IKController) -> Motion:
        point, yaw = self._grip(data, arm)
        point[2] = max(point[2], 0.011)  # Any lower, the fingertips would strike the table.
        rotation = arm.down(yaw, PICK_TILT)
        yield from arm.move(point + 0.12 * UP - 0.02 * rotation.apply(UP), rotation, speed=0.55)
        yield from _close_on(arm, point, rotation)
        yield from arm.move(point + 0.14 * UP, speed=0.7)


def _fingers(arm: int) -> set[str]:
    return {f"{SIDES[arm]}/{finger}_finger_link" for finger in ("left", "right")}


def _close_on(arm: IKController, point: np.ndarray, rotation: mink.SO3) -> Motion:
    yield from arm.move(point, rotation, speed=0.5)
    yield from arm.wait(0.15)
    yield from arm.hand("closed", 0.4)
    yield from arm.wait(0.25)


def _back_off(arm: IKController, distance: float) -> Motion:
    forward = arm.pose.rotation().apply(UP)
    yield from arm.move(arm.pose.translation() - distance * forward, speed=0.7)
