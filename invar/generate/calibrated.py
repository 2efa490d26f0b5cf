"""Which camera of a calibration file stands for which camera of a scene."""

from collections.abc import Collection
from pathlib import Path

from invar.errors import InvarError
from invar.generate.config import RenderConfig
from invar.sim.render.camera_model import CameraModel, read_calibration

MAX_ASPECT_EXCESS = 1.02


def match_cameras(
    config: RenderConfig, path: Path, names: Collection[str], moving: Collection[str]
) -> dict[str, CameraModel]:
    """The calibration of each rendered camera, by name. A file's only camera may be unnamed.

    `moving` names the free cameras.
    """
    cameras = read_calibration(path)
    first = next(iter(cameras.values()))
    if len(cameras) == 1 and (len(names) == 1 or first.plate is None):
        cameras = dict.fromkeys(names, first)
    if missing := sorted(set(names) - set(cameras)):
        raise InvarError(
            f"{path} has nothing for the camera '{missing[0]}'. Render only what it was fitted "
            f"for, with --camera. The file has: {', '.join(cameras) or 'one, unnamed'}. The scene "
            f"has: {', '.join(sorted(names))}."
        )
    for name in names:
        plate = cameras[name].plate
        if plate and name in moving:
            raise InvarError(
                f"A background plate suits a fixed camera, and '{name}' moves. Add a camera to "
                "the scene where the real one stands, or calibrate with --no-plate."
            )
        if plate and config.width / config.height > MAX_ASPECT_EXCESS * plate.width / plate.height:
            raise InvarError(
                f"The frames are wider than the plate in {path}. Render with --height "
                f"{config.height} --width {round(config.height * plate.width / plate.height)}."
            )
    return {name: cameras[name] for name in names}
