"""The scene of a recorded episode, from the MJCF that was stored with it on another machine."""

import importlib.util
import re
import tempfile
from collections.abc import Collection
from pathlib import Path

import mujoco

from invar.errors import InvarError
from invar.sim import mjcf

# Asset paths are absolute, and lead into one of these packages as it was installed then.
ASSET_PACKAGES = ("robosuite", "robocasa", "mimicgen", "libero", "gymnasium_robotics")
RENAMED_FOLDERS = {"mounts": "bases"}  # by robosuite 1.5


def load_stored_spec(xml: str, name: str, folder: Path) -> mujoco.MjSpec:
    """Parse an episode's MJCF, and find its assets: in the installed packages, or in `folder`."""
    with tempfile.TemporaryDirectory() as scratch:
        path = Path(scratch, "model_file.xml")
        path.write_text(xml, encoding="utf-8")
        try:
            spec = mjcf.load_spec(path)
        except InvarError as error:
            raise InvarError(str(error).replace(str(path), name)) from None
    spec.modelfiledir = f"{folder.absolute()}/"
    for asset in (*spec.meshes, *spec.textures, *spec.hfields, *spec.skins):
        if asset.file:
            asset.file = _relocate(asset.file, name)
    return spec


def hide_markers(spec: mujoco.MjSpec, keep: Collection[str]) -> None:
    """Make the sites transparent, as a reset of robosuite does, except those named in `keep`.

    A teleoperator's model is saved with its aiming line and markers on. No rollout shows them.
    """
    for site in spec.sites:
        if site.rgba[3] > 0 and site.name not in keep:
            site.rgba[3] = 0


def _relocate(file: str, name: str) -> str:
    """The file in the installed copy of the package that its path leads into, if it does."""
    parts = re.split(r"[/\\]", file)
    packages = [(index, part) for index, part in enumerate(parts) if part in ASSET_PACKAGES]
    for index, package in reversed(packages):
        found = importlib.util.find_spec(package)  # This imports nothing.
        inside = parts[index + 1 :]
        renamed = [RENAMED_FOLDERS.get(part, part) for part in inside]
        for root in (found and found.submodule_search_locations) or ():
            for moved in (Path(root, *inside), Path(root, *renamed)):
                if moved.is_file():
                    return str(moved)
    if packages and not Path(file).is_file():
        index, package = packages[-1]
        raise InvarError(
            f"{name} needs {'/'.join(parts[index:])}. Install the version of {package} that it "
            "was recorded with."
        )
    return file
