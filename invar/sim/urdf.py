"""Reading a URDF file as ROS shows it. MuJoCo alone drops its visuals and its packages' paths."""

import os
from collections.abc import Iterator
from pathlib import Path
from urllib.parse import unquote
from xml.etree import ElementTree
from xml.etree.ElementTree import Element

import mujoco

from invar.errors import InvarError

MESH_SUFFIXES = (".obj", ".stl", ".msh")
COLLISION_GROUP = 3
_VISUAL_GROUP = 1  # where MuJoCo puts a URDF's visuals


def read_urdf(path: Path, robot: Element, notes: list[str]) -> mujoco.MjSpec:
    """The spec of the URDF at `path`, whose parsed root is `robot`. It may add to `notes`."""
    if any("xacro" in element.tag for element in robot.iter()):
        raise InvarError(f"{path} has xacro macros. Expand them first: xacro {path} > robot.urdf")
    compiler = _child(_child(robot, "mujoco"), "compiler")
    folder = path.parent / compiler.attrib.pop("meshdir", "")
    # Fusing would merge the robot's base into the world.
    compiler.attrib |= {"discardvisual": "false", "fusestatic": "false", "strippath": "false"}
    files: dict[str, Path] = {}
    for link in robot.iter("link"):
        _locate_meshes(link, path, folder, files, notes)
    spec = mujoco.MjSpec.from_string(ElementTree.tostring(robot, encoding="unicode"))
    for mesh in spec.meshes:
        mesh.file = str(files[Path(mesh.file).name])
    for body in spec.bodies:
        if any(geom.group == _VISUAL_GROUP for geom in body.geoms):
            for geom in body.geoms:
                geom.group = geom.group or COLLISION_GROUP
    return spec


def _child(parent: Element, tag: str) -> Element:
    child = parent.find(tag)
    return ElementTree.SubElement(parent, tag) if child is None else child


def _locate_meshes(
    link: Element, path: Path, folder: Path, files: dict[str, Path], notes: list[str]
) -> None:
    """Find a link's meshes, and give each an alias in `files`. Drop those of other formats.

    MuJoCo names a mesh after its file, so visual/arm.stl and collision/arm.stl would be one.
    """
    unreadable = {}
    for number, shape in enumerate([*link.findall("visual"), *link.findall("collision")]):
        shape.attrib.setdefault("name", f"{link.get('name')}/{shape.tag}{number}")  # or 3.3 warns
        mesh = shape.find("geometry/mesh")
        if mesh is None:
            continue
        name = mesh.get("filename", "")
        if file := _find_mesh(name, path, folder):
            aliases = {known: alias for alias, known in files.items()}
            alias = aliases.get(file, f"{file.stem}_{len(files)}{file.suffix.lower()}")
            files[alias] = file
            mesh.set("filename", alias)
        else:
            unreadable[shape.tag] = name
            link.remove(shape)
    if "visual" not in unreadable:
        return
    problem = f"MuJoCo cannot read the mesh {unreadable['visual']}"
    fix = "Save an OBJ or STL file of the same name beside it."
    if link.find("collision") is None:
        raise InvarError(f"{problem}, and its link has no other shape. {fix}")
    for shape in link.findall("visual"):
        link.remove(shape)
    if not notes:
        notes.append(f"{problem}, so each such link is drawn by its collision shapes. {fix}")


def _find_mesh(name: str, path: Path, folder: Path) -> Path | None:
    """The file that a mesh's name means, or None if there is none in a format that MuJoCo reads."""
    is_readable = name.lower().endswith(MESH_SUFFIXES)
    for place in _places(name, path, folder):
        for file in [place] if is_readable else map(place.with_suffix, MESH_SUFFIXES):
            if file.is_file():
                return file.resolve()
    if is_readable:
        raise InvarError(
            f"The mesh {name} of {path} was not found. Keep the URDF inside its package, or add "
            "the folder that holds the package to ROS_PACKAGE_PATH."
        )
    return None


def _places(name: str, path: Path, folder: Path) -> Iterator[Path]:
    scheme, is_uri, rest = name.partition("://")
    if not is_uri:
        yield folder / name
        yield path.parent / name
    elif scheme == "file":
        yield path.parent / unquote(rest)
    else:
        package, _, inside = rest.partition("/")
        enclosing = list(path.absolute().parents)
        listed = [Path(root) for root in os.environ.get("ROS_PACKAGE_PATH", "").split(os.pathsep)]
        for root in enclosing + listed:
            if _package_name(root) == package:
                yield root / inside
            yield root / package / inside
    yield folder / Path(name).name  # This is where MuJoCo's `strippath` looks.


def _package_name(folder: Path) -> str:
    """A package's folder may have another name than the package, as a download's often does."""
    try:
        return (ElementTree.parse(folder / "package.xml").findtext("name") or "").strip()
    except (OSError, ElementTree.ParseError):
        return folder.name
