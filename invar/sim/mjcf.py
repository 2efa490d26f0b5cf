"""A user's own scene: loading it, and posing it at random."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import mujoco
import numpy as np

from invar.data.real.states import RecordedEpisode
from invar.errors import InvarError
from invar.sim.scene import Scene
from invar.sim.state import SceneState
from invar.sim.versions import forward_kinematics
from invar.sim.visibility import Visibility

Joint = mujoco.mjtJoint
MAX_MJCF_BYTES = 50_000_000
POSE_TRIES = 40
PENETRATION_M = 0.003


def load_spec(path: Path) -> mujoco.MjSpec:
    if not path.is_file():
        raise InvarError(f"{path.absolute()} is not a file. Give --mjcf the scene's top XML file.")
    if path.stat().st_size > MAX_MJCF_BYTES:
        raise InvarError(f"{path} is over {MAX_MJCF_BYTES // 10**6} MB. Is it the scene's XML?")
    with compiling(str(path)):
        return mujoco.MjSpec.from_file(str(path.absolute()))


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
    with compiling(str(path)):
        scene = Scene(load_spec(path), visibility=visibility)
    if not len(scene.geoms("robot", "object")):
        raise InvarError(
            f"Nothing in {path} can move, so it has no robot or object to learn from. "
            "Give --mjcf a scene with at least one joint."
        )
    return scene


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


def recorded_states(scene: Scene, episode: RecordedEpisode) -> Sequence[SceneState]:
    """The states of a recorded episode. Each is made when it is asked for."""
    return _RecordedStates(scene, episode)


class _RecordedStates(Sequence[SceneState]):
    def __init__(self, scene: Scene, episode: RecordedEpisode) -> None:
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


def sample_state(rng: np.random.Generator, scene: Scene, spread: float) -> SceneState:
    return SceneState(sample_pose(rng, scene, spread))


def sample_pose(rng: np.random.Generator, scene: Scene, spread: float) -> np.ndarray:
    """A qpos near one of the keyframes, in which nothing has been pushed into anything else."""
    model = scene.model
    data = rest_state(model, int(rng.integers(max(model.nkey, 1))))
    rest = data.qpos.copy()
    allowed = _penetration(model, data) + PENETRATION_M
    # Each try stays nearer to the rest pose, so that a crowded scene still gives a pose.
    for shrink in np.linspace(1, 0, POSE_TRIES) ** 0.5:
        data.qpos[:] = _perturb(rng, model, rest, spread * shrink)
        if _penetration(model, data) <= allowed:
            return data.qpos.copy()
    return rest


def _penetration(model: mujoco.MjModel, data: mujoco.MjData) -> float:
    mujoco.mj_fwdPosition(model, data)
    return float(-data.contact.dist.min(initial=0))


def _perturb(
    rng: np.random.Generator, model: mujoco.MjModel, rest: np.ndarray, spread: float
) -> np.ndarray:
    qpos = rest.copy()
    for joint, (kind, start) in enumerate(zip(model.jnt_type, model.jnt_qposadr, strict=True)):
        limited = model.jnt_limited[joint]
        (low, high) = model.jnt_range[joint]
        if kind == Joint.mjJNT_FREE:  # It slides and turns on whatever it stands on.
            qpos[start : start + 2] += spread * 0.4 * model.stat.extent * rng.uniform(-1, 1, 2)
            half_yaw = spread * 2 * np.pi * rng.uniform(-1, 1)
            turn = np.array([np.cos(half_yaw), 0, 0, np.sin(half_yaw)])
            mujoco.mju_mulQuat(qpos[start + 3 : start + 7], turn, rest[start + 3 : start + 7])
        elif kind == Joint.mjJNT_BALL:
            swing = rng.uniform(-1, 1, 3) * spread * (high if limited else np.pi)
            mujoco.mju_quatIntegrate(qpos[start : start + 4], swing, 1)
        else:
            # Slides are mostly fingers and drawers, which use more of their travel.
            span = np.pi if kind == Joint.mjJNT_HINGE else 0.5 * model.stat.extent
            if limited:
                span = min(span, high - low) if kind == Joint.mjJNT_HINGE else 2 * (high - low)
            ends = qpos[start] + spread * span * np.array([-1, 1])
            qpos[start] = rng.uniform(*(ends.clip(low, high) if limited else ends))
    couple_joints(model, qpos)
    return qpos


def couple_joints(model: mujoco.MjModel, qpos: np.ndarray) -> None:
    """Enforce the joint equalities in place, such as that between a gripper's two fingers."""
    for index in np.flatnonzero((model.eq_type == mujoco.mjtEq.mjEQ_JOINT) & model.eq_active0):
        follower = model.eq_obj1id[index]
        leader = model.eq_obj2id[index]
        start, source = model.jnt_qposadr[[follower, leader]]
        moved = qpos[source] - model.qpos0[source] if leader >= 0 else 0
        qpos[start] = model.qpos0[start] + np.polyval(model.eq_data[index, 4::-1], moved)


def joint_columns(model: mujoco.MjModel) -> dict[str, int]:
    """The index in qpos of each named hinge and slide."""
    scalar = (model.jnt_type == Joint.mjJNT_HINGE) | (model.jnt_type == Joint.mjJNT_SLIDE)
    joints = [model.joint(index) for index in np.flatnonzero(scalar)]
    return {joint.name: int(joint.qposadr[0]) for joint in joints if joint.name}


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
                    f"{low:g} to {high:g}. Check that the units are radians and metres"
                )
