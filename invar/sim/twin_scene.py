"""Worker jobs that compile a scene. Each imports MuJoCo only when it is called."""

from dataclasses import dataclass
from pathlib import Path
from typing import NamedTuple

import numpy as np

from invar.errors import InvarError, suggest


class SceneInfo(NamedTuple):
    """What a scene turns out to be once it is compiled."""

    hash: str
    tools: list[str]
    mounted_cameras: list[str]  # These ride on a moving body.
    untracked_objects: list[str]


@dataclass(frozen=True)
class DescribeScene:
    """A job that checks a twin's scene against its states and cameras, and describes it."""

    scene: Path
    qpos: np.ndarray
    cameras: list[str]
    tools: tuple[str, ...] = ()

    def __call__(self) -> SceneInfo:
        from invar.sim import mjcf
        from invar.sim.render import camera
        from invar.sim.tool_frames import find_tools, untracked_objects

        scene = mjcf.load_scene(self.scene)
        model = scene.model
        if self.qpos.shape[1] != model.nq:
            raise InvarError(
                f"The states beside {self.scene} are {self.qpos.shape[1]} wide, but its qpos is "
                f"{model.nq} wide. Save data.qpos alone, a row for each frame."
            )
        if problem := next(mjcf.implausible(model, self.qpos), None):
            raise InvarError(f"In the states beside {self.scene}, {problem}.")
        cameras = camera.names(model)
        for name in self.cameras:
            if name not in cameras:
                raise InvarError(
                    f"There are frames of a camera '{name}', which {self.scene} lacks. "
                    + suggest(name, cameras)
                )
        is_mounted = model.body_treeid[model.cam_bodyid] >= 0
        return SceneInfo(
            scene.hash,
            [tool.name for tool in find_tools(scene, self.tools)],
            [name for name in self.cameras if is_mounted[cameras.index(name)]],
            [model.body(body).name for body in untracked_objects(scene, self.qpos)],
        )


@dataclass(frozen=True)
class HashScene:
    """A job that hashes a scene's content, wherever its files are."""

    scene: Path

    def __call__(self) -> str:
        from invar.sim import mjcf

        return mjcf.load_scene(self.scene).hash
