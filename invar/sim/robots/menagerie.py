"""Models from MuJoCo Menagerie, which its package downloads on first use."""

import mujoco
import mujoco_menagerie

from invar._utils.compat import tar_filter_argument
from invar.errors import InvarError, first_line


def credit(model: str, owner: str, license_: str) -> str:
    return f"{model}, from MuJoCo Menagerie ({owner}, {license_})"


def published(name: str, entry: str) -> mujoco.MjSpec:
    """Load one named XML of a model, unchanged. The default would add a floor and lights."""
    try:
        with tar_filter_argument():
            return mujoco_menagerie.get(name).spec(entry)
    except (mujoco_menagerie.MenagerieError, OSError, ValueError) as error:
        raise InvarError(
            f"The Menagerie model '{name}' could not be loaded ({first_line(error)}). Check the "
            "network, or set MENAGERIE_ROOT to a checkout of mujoco_menagerie that holds it."
        ) from None


def load(name: str, entry: str) -> mujoco.MjSpec:
    """Load a model as `published` does, and prepare it to stand at a table."""
    spec = published(name, entry)
    for key in list(spec.keys):  # Keyframes would not fit once objects are added.
        spec.delete(key)
    for body in spec.bodies[1:]:  # Real arms compensate gravity too, or they would sag.
        body.gravcomp = 1
    return spec
