"""Pick up the red one of three pegs, which tests whether a policy can see an object's color."""

import colorsys

import mujoco
import numpy as np

from invar.sim.tasks.lift import Lift
from invar.sim.tasks.tabletop import Tabletop

PEGS = 3
RADIUS = 0.02  # m
HEIGHT = 0.06  # m
SPACING = 0.11  # m between pegs, which leaves room for the open gripper
DENSITY = 1200  # kg/m^3. Contacts are as soft as a body is light, and fingers would sink in.
LIFTED = 0.02  # m. The center of a peg that is only knocked over rises by less.

# Hues are fractions of the color wheel. Warm light would turn orange or purple into red.
RED_HUES = (-0.015, 0.015)
OTHER_HUES = (0.18, 0.72)
# Every peg takes these from the same ranges, so that only its hue marks the red one.
SATURATIONS = (0.75, 0.95)
VALUES = (0.6, 0.95)


class RedOne(Lift):
    """Succeeds once both fingers alone hold the red peg 8 cm up. Lifting another fails."""

    FOR_TRANSFER = True

    def __init__(self, table: Tabletop) -> None:
        rng = table.rng
        places = _places(table)
        red = int(rng.integers(PEGS))
        self.protected = [f"colored_peg_{index}" for index in range(PEGS)]
        self.item = self.protected[red]
        self.others = [name for name in self.protected if name != self.item]
        for name, place in zip(self.protected, places, strict=True):
            hue = rng.uniform(*(RED_HUES if name == self.item else OTHER_HUES)) % 1
            color = colorsys.hsv_to_rgb(hue, rng.uniform(*SATURATIONS), rng.uniform(*VALUES))
            _add_peg(table, name, place, color)

    def failed(self, data: mujoco.MjData) -> bool:
        return any(data.body(name).xipos[2] > HEIGHT / 2 + LIFTED for name in self.others)


def _places(table: Tabletop) -> np.ndarray:
    """(PEGS, 2) in m. A crowded layout is rejected whole, so every peg has one distribution."""
    while True:
        places = table.rng.uniform(-0.8, 0.8, (PEGS, 2)) * table.robot.workspace
        distances = np.linalg.norm(places[:, None] - places, axis=2)
        if distances[np.triu_indices(PEGS, 1)].min() > SPACING:
            return places


def _add_peg(table: Tabletop, name: str, place: np.ndarray, color: tuple[float, ...]) -> None:
    """`Tabletop.add` would give each peg its own proportions."""
    body = table.spec.worldbody.add_body(name=name, pos=(*place, 0.004))
    body.add_freejoint()
    body.add_geom(
        type=mujoco.mjtGeom.mjGEOM_CYLINDER,
        size=(RADIUS, HEIGHT / 2, 0),
        pos=(0, 0, HEIGHT / 2),
        rgba=(*color, 1),
        density=DENSITY,
        condim=4,
    )
