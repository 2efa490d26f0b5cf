"""Arms and grippers from the files of the robosuite package, which is never imported."""

import importlib.util
from pathlib import Path
from xml.etree import ElementTree

import mujoco

from invar.errors import InvarError

VERSION = "1.5.2"
# Its dependencies pin an older MuJoCo and mink than our tasks need.
INSTALL = f"pip install --no-deps robosuite=={VERSION}"
VISUAL_GROUP = 1
COLLISION_GROUP = 3
# These serve robosuite's own controllers and markers.
UNUSED = ("actuator", "sensor", "tendon", "equality", "site", "camera", "compiler")


def credit(model: str, description_license: str | None = None) -> str:
    """`description_license` is that of the maker's own description, if the package states one."""
    owners = "Stanford Vision and Learning Lab and UT Robot Perception and Learning Lab"
    upstream = f"; the maker's description is {description_license}" if description_license else ""
    return f"{model}, from robosuite ({owners}, MIT{upstream})"


def find(file: str) -> Path:
    """A file in the installed package's folder of models."""
    package = importlib.util.find_spec("robosuite")
    for root in (package and package.submodule_search_locations) or ():
        if (path := Path(root, "models", "assets", file)).is_file():
            return path
    raise InvarError(f"This robot needs the model {file} from robosuite. Run: {INSTALL}")


def load(file: str) -> mujoco.MjSpec:
    """A model's bodies, joints and geoms, prepared to stand at a table."""
    path = find(file)
    root = ElementTree.parse(path).getroot()
    for parent in list(root.iter()):
        for child in [child for child in parent if child.tag in UNUSED]:
            parent.remove(child)
    for assets in root.findall("asset"):
        meshes = assets.findall("mesh")
        by_name = {mesh.get("name"): mesh for mesh in reversed(meshes)}  # One file repeats a name.
        for mesh in meshes:
            mesh.set("file", str(path.parent / mesh.attrib["file"]))
            if by_name[mesh.get("name")] is not mesh:
                assets.remove(mesh)
    root.insert(0, ElementTree.Element("compiler", angle="radian"))
    spec = mujoco.MjSpec.from_string(ElementTree.tostring(root, encoding="unicode"))
    for body in spec.bodies[1:]:  # Real arms compensate gravity too, or they would sag.
        body.gravcomp = 1
    for geom in spec.geoms:
        if geom.group != VISUAL_GROUP:
            geom.group = COLLISION_GROUP
            # The robot touches the table and the objects, but not itself.
            geom.contype = 2
            geom.conaffinity = 1
    return spec
