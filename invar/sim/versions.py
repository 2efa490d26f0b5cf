"""What differs between the versions of MuJoCo that we support, from 3.3 to 4."""

import mujoco
import numpy as np

# Older versions have neither. They take a texture from its material, and let every geom cast.
GEOMS_HAVE_TEXTURES = hasattr(mujoco.MjvGeom, "texid")
GEOMS_CHOOSE_SHADOWS = hasattr(mujoco.MjvGeom, "castshadow")
_LIGHTS_HAVE_TYPES = hasattr(mujoco.MjvLight, "type")


def forward_kinematics(model: mujoco.MjModel, data: mujoco.MjData) -> None:
    """Place all that is rendered: bodies, cameras, lights, flexes and tendons."""
    mujoco.mj_kinematics(model, data)
    mujoco.mj_comPos(model, data)
    mujoco.mj_camlight(model, data)
    mujoco.mj_flex(model, data)
    mujoco.mj_tendon(model, data)


def is_directional(light: mujoco.MjvLight) -> bool:
    if _LIGHTS_HAVE_TYPES:
        return bool(light.type == mujoco.mjtLightType.mjLIGHT_DIRECTIONAL)
    return bool(light.directional)


def set_directional(light: mujoco.MjvLight, directional: bool) -> None:
    """Make a light directional, or else a spot light."""
    if _LIGHTS_HAVE_TYPES:
        kinds = mujoco.mjtLightType
        light.type = kinds.mjLIGHT_DIRECTIONAL if directional else kinds.mjLIGHT_SPOT
    else:
        light.directional = directional


def cast_ray(
    model: mujoco.MjModel,
    data: mujoco.MjData,
    start: np.ndarray,
    direction: np.ndarray,
    groups: np.ndarray | None,
    skipped_body: int = -1,
) -> tuple[float, int]:
    """The distance to the first geom of these groups along a ray, and its id. Both may be -1."""
    hit = np.zeros(1, np.int32)
    distance = mujoco.mj_ray(model, data, start, direction, groups, True, skipped_body, hit)
    return distance, int(hit[0])
