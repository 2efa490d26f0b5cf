"""Writing a scene with its fitted cameras, into a folder that needs nothing outside it."""

import tempfile
import zipfile
from collections.abc import Mapping
from pathlib import Path, PurePosixPath
from xml.etree import ElementTree

import mujoco
import numpy as np

from invar.eval.sysid.pose.pinhole import Pinhole

ASSETS = "assets"
PIXEL_PITCH_M = 1e-5  # Only ratios of the sensor's lengths matter.


def export_scene(spec: mujoco.MjSpec, cameras: Mapping[str, Pinhole], folder: Path) -> str:
    """Copy the assets into `folder`, and return the MJCF that belongs beside them."""
    for name, pinhole in cameras.items():
        _set_camera(spec.camera(name), pinhole)
    with tempfile.TemporaryDirectory() as scratch:
        bundle = Path(scratch) / "scene.mjz"
        spec.encode(str(bundle), spec.compile())
        with zipfile.ZipFile(bundle) as archive:
            return _unpack(archive, folder / ASSETS)


def _set_camera(camera: mujoco.MjsCamera, pinhole: Pinhole) -> None:
    if camera.frame is not None:  # The pose is relative to the body, and not to a <frame> in it.
        camera.set_frame(camera.parent.add_frame())
    camera.pos = pinhole.position
    camera.quat = pinhole.quaternion
    camera.alt.type = mujoco.mjtOrientation.mjORIENTATION_QUAT
    resolution = np.array(pinhole.size[::-1])
    camera.resolution = resolution
    camera.sensor_size = PIXEL_PITCH_M * resolution
    camera.focal_length = [0, 0]
    camera.principal_length = [0, 0]
    camera.focal_pixel = [pinhole.focal, pinhole.focal]
    camera.principal_pixel = resolution / 2 - pinhole.principal
    camera.distortion[:] = 0  # The twin's frames are undistorted.


def _unpack(archive: zipfile.ZipFile, assets: Path) -> str:
    """Flatten the archive's files into `assets`, since it spells absolute paths as folders."""
    root = ElementTree.fromstring(archive.read("model.xml"))
    compiler = root.find("compiler")
    settings = {} if compiler is None else compiler.attrib
    meshdir = settings.pop("meshdir", "")
    texturedir = settings.pop("texturedir", "")
    names: dict[str, str] = {}
    for element in root.iter():
        for attribute in [key for key in element.attrib if key.startswith("file")]:
            directory = texturedir if element.tag == "texture" else meshdir
            member = PurePosixPath(directory, element.attrib[attribute])
            if str(member) not in names:
                name = member.name
                while name.casefold() in map(str.casefold, names.values()):
                    name = f"_{name}"
                names[str(member)] = name
                assets.mkdir(exist_ok=True)
                (assets / name).write_bytes(archive.read(str(member)))
            element.set(attribute, f"{assets.name}/{names[str(member)]}")
    return ElementTree.tostring(root, encoding="unicode") + "\n"
