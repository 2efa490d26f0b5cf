"""A user's own scene: loading it, and giving it states."""

import math
import re
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any, Protocol
from xml.etree import ElementTree

import mujoco
import numpy as np

from invar.errors import InvarError
from invar.sim.scene import Scene
from invar.sim.state import SceneState
from invar.sim.urdf import read_urdf
from invar.sim.versions import forward_kinematics
from invar.sim.visibility import Visibility

Joint = mujoco.mjtJoint
MAX_MJCF_BYTES = 50_000_000
MAX_ELEMENTS = 100_000  # that <replicate>, <composite> and <flexcomp> may add


def load_spec(path: Path) -> mujoco.MjSpec:
    """The spec of an MJCF or a URDF file."""
    return _read(path, [])[0]


def _read(path: Path, notes: list[str]) -> tuple[mujoco.MjSpec, bool]:
    """The file's spec, and whether it is a URDF."""
    if not path.is_file():
        raise InvarError(f"{path.absolute()} is not a file. Give --mjcf the scene's top XML file.")
    if path.stat().st_size > MAX_MJCF_BYTES:
        raise InvarError(f"{path} is over {MAX_MJCF_BYTES // 10**6} MB. Is it the scene's XML?")
    root = _parse(path)
    with compiling(str(path)):
        if root.tag == "robot":
            return read_urdf(path, root, notes), True
        _check_expansion(path, root)
        return mujoco.MjSpec.from_file(str(path.absolute())), False


def _parse(path: Path) -> ElementTree.Element:
    try:
        if not path.is_file() or path.stat().st_size > MAX_MJCF_BYTES:
            return ElementTree.Element("unreadable")
        return ElementTree.parse(path).getroot()
    except (OSError, ValueError, LookupError, ElementTree.ParseError):
        # MuJoCo takes some XML that is not well formed, such as "--" in a comment.
        with suppress(OSError, ElementTree.ParseError):
            text = re.sub(r"<!--.*?-->|<\?.*?\?>", "", path.read_text(errors="replace"), flags=re.S)
            return ElementTree.fromstring(text.strip())
        return ElementTree.Element("unreadable")  # MuJoCo reports it better.


def _check_expansion(path: Path, root: ElementTree.Element) -> None:
    """Refuse a small file that expands to a huge model. MuJoCo would expand it while parsing."""
    added = 0
    seen = {path.resolve()}
    pending = [(root, path.parent, 1)]
    while pending:
        element, folder, copies = pending.pop()
        if element.tag in ("replicate", "composite", "flexcomp"):
            counts = re.findall(r"\d{1,18}", element.get("count", ""))
            copies *= math.prod(max(1, int(count)) for count in counts)
        added += copies - 1
        if added > MAX_ELEMENTS:
            raise InvarError(
                f"{path} expands to over {MAX_ELEMENTS} elements. Lower the `count` of its "
                "<replicate>, <composite> and <flexcomp>."
            )
        if element.tag in ("include", "model") and (name := element.get("file")):
            for file in {(base / name).resolve() for base in (path.parent, folder)} - seen:
                seen.add(file)
                pending.append((_parse(file), file.parent, copies))
        pending += [(child, folder, copies) for child in element]


@contextmanager
def compiling(name: str) -> Iterator[None]:
    """Turn MuJoCo's errors about the model file `name` into an `InvarError`."""
    try:
        yield
    except (ValueError, mujoco.FatalError) as error:
        reason = " ".join(str(error).split()).removeprefix("Error: ")
        if "decoder" in reason and not name.endswith(".xml"):
            raise InvarError(
                f"MuJoCo does not read {name} by that name. Rename it to .xml."
            ) from None
        raise InvarError(
            f"MuJoCo cannot load {name}: {reason.rstrip('.')}. Correct the file, and keep its "
            "includes, meshes and textures where it expects them."
        ) from None


def load_scene(path: Path, visibility: Visibility = Visibility()) -> Scene:  # noqa: B008
    notes: list[str] = []
    spec, is_urdf = _read(path, notes)
    robot = []
    if is_urdf:
        # It describes one robot, and often leaves out masses, which rendering does not need.
        spec.compiler.boundmass = spec.compiler.boundinertia = 1e-6
        spec.compiler.balanceinertia = True
        robot = [name for root in spec.worldbody.bodies for name in _jointed_tree(root)]
    with compiling(str(path)):
        scene = Scene(spec, visibility=visibility, robot=robot)
    scene.notes += notes
    if not (len(scene.geoms("robot", "object")) or scene.model.nflex):
        raise InvarError(
            f"Nothing in {path} can move, so it has no robot or object to learn from. "
            "Give --mjcf a scene with at least one joint."
        )
    return scene


def _jointed_tree(root: mujoco.MjsBody) -> list[str]:
    """The names of a body and its descendants, if there is any hinge or slide among them."""
    joints = root.find_all(mujoco.mjtObj.mjOBJ_JOINT)
    if all(joint.type == Joint.mjJNT_FREE for joint in joints):
        return []
    return [body.name for body in (root, *root.find_all(mujoco.mjtObj.mjOBJ_BODY))]


def rest_state(model: mujoco.MjModel, keyframe: int = 0) -> mujoco.MjData:
    data = mujoco.MjData(model)
    if model.nkey:
        mujoco.mj_resetDataKeyframe(model, data, keyframe)
    return data


def posed(model: mujoco.MjModel, qpos: np.ndarray) -> mujoco.MjData:
    """The model at `qpos`, with its kinematics computed so that it can be rendered."""
    data = rest_state(model)
    data.qpos[:] = qpos
    forward_kinematics(model, data)
    return data


class HasStates(Protocol):
    """A recorded episode. Its mocap poses and its bodies' poses may each be None."""

    @property
    def qpos(self) -> np.ndarray: ...


def recorded_states(scene: Scene, episode: HasStates) -> Sequence[SceneState]:
    """The states of a recorded episode. Each is made when it is asked for."""
    return _RecordedStates(scene, episode)


class _RecordedStates(Sequence[SceneState]):
    def __init__(self, scene: Scene, episode: HasStates) -> None:
        self._scene = scene
        names = ("qpos", "mocap_pos", "mocap_quat", "body_pos", "body_quat")
        arrays = {name: getattr(episode, name) for name in names}
        self._arrays = {name: array for name, array in arrays.items() if array is not None}

    def __len__(self) -> int:
        return len(self._arrays["qpos"])

    def __getitem__(self, step: Any) -> Any:
        if isinstance(step, slice):
            return [self[index] for index in range(len(self))[step]]
        return self._scene.state(**{name: array[step] for name, array in self._arrays.items()})


def implausible(model: mujoco.MjModel, states: np.ndarray) -> Iterator[str]:
    """Describe each sign that `states` (steps, nq) are in other units, or in another order."""
    for joint, kind in enumerate(model.jnt_type.tolist()):
        start = model.jnt_qposadr[joint]
        name = model.joint(joint).name or f"joint {joint}"
        if kind in (Joint.mjJNT_FREE, Joint.mjJNT_BALL):
            start += 3 * (kind == Joint.mjJNT_FREE)
            if np.abs(np.linalg.norm(states[:, start : start + 4], axis=1) - 1).max() > 0.1:
                yield (
                    f"columns {start} to {start + 3} ({name}) are not a unit quaternion. Check "
                    "that they hold w, x, y, z"
                )
        elif model.jnt_limited[joint]:
            low, high = model.jnt_range[joint]
            worst = states[np.abs(states[:, start] - (low + high) / 2).argmax(), start]
            if not low - (high - low) <= worst <= high + (high - low):
                yield (
                    f"column {start} ({name}) reaches {worst:g}, far outside its range of "
                    f"{low:g} to {high:g}. Check that the units are radians and meters"
                )
