"""What differs between the versions of MuJoCo that we support, from 3.3 to 4."""

import mujoco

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
