"""The files and names of a render config, opened and checked."""

import json
import zlib
from fnmatch import fnmatchcase
from pathlib import Path

import mujoco
import numpy as np

from invar._utils import images
from invar._utils.files import sha256
from invar._utils.progress import console
from invar.data.shards.manifest import CorpusInputs
from invar.errors import InvarError, suggest
from invar.generate.calibrated import match_cameras
from invar.generate.cameras import CameraTally
from invar.generate.config import RenderConfig
from invar.generate.sources import TaskRollouts, open_source
from invar.sim.asset_folder import AssetFolder
from invar.sim.objects import meshes
from invar.sim.objects.catalog import MORE_KINDS
from invar.sim.objects.household import KINDS
from invar.sim.randomization import DomainRandomizer, photos
from invar.sim.randomization.texture_bank import TextureBank, kind_of, matching, matching_parts
from invar.sim.render import camera
from invar.sim.render.orbit import SAMPLERS
from invar.sim.scene import Scene
from invar.sim.workers import heartbeat

# The shares of the views of varied scenes. The cameras that fit a pattern split its share.
VARIED_CAMERAS = {
    "*wrist*": 0.15,
    camera.CLOSEUP: 0.17,
    camera.ORBIT: 0.2,
    camera.DISTANT: 0.23,
    "*": 0.25,
}


class RenderSetup:
    """What a worker renders with: a source of states, a domain randomizer and the cameras."""

    def __init__(self, config: RenderConfig) -> None:
        self.config = config
        self.photos = {
            field: AssetFolder(folder, images.SUFFIXES, field)
            for field in ("textures", "backgrounds")
            if (folder := getattr(config, field))
        }
        bank = TextureBank(**self.photos, photo_share=config.photo_share, protect=config.protect)
        self.randomizer = DomainRandomizer(bank, config.fixed, config.repaint_objects)
        self.source = open_source(config, bank)
        self.is_built_in = isinstance(self.source, TaskRollouts)
        # Corpora of two scenes are often trained on together, and both made with the default seed.
        inputs = json.dumps(self.source.identity(), sort_keys=True).encode()
        self.appearance_key = () if self.is_built_in else (zlib.crc32(inputs),)
        self.calibration = Path(config.calibration).expanduser() if config.calibration else None
        if self.calibration:
            scenes = self.source.examples()
            names = {name for scene in scenes for name in self._cameras(scene)}
            moving = set(camera.FREE).difference(*(camera.names(scene.model) for scene in scenes))
            self.randomizer.calibrated = match_cameras(config, self.calibration, names, moving)

    def identity(self) -> CorpusInputs:
        """Hashes of the files that the config names."""
        hashes = self.source.identity()
        if textures := self.photos.get("textures"):
            hashes["textures"] = textures.hash
        if backgrounds := self.photos.get("backgrounds"):
            hashes["backgrounds"] = backgrounds.hash
        if self.calibration:
            hashes["calibration"] = sha256(self.calibration)[:16]
            # With these, the OOD probe can refuse to hold out a frame that is in a plate.
            hashes["plate_sources"] = {}
            for model in self.randomizer.calibrated.values():
                hashes["plate_sources"] |= model.plate_sources
        return hashes

    def check(self) -> None:
        """Try every file and name now, so that none can stop a long job half-way."""
        config = self.config
        for folder in self.photos.values():
            for name in folder.names:
                photos.read_photo(folder.folder / name)
                heartbeat()
        if config.meshes:
            folder = AssetFolder(config.meshes, meshes.SUFFIXES, "meshes")
            for name in folder.names:
                meshes.read_mesh(folder.folder / name)
                heartbeat()
        scenes = self.source.examples()
        for note in dict.fromkeys(note for scene in scenes for note in scene.notes):
            console.print(note)
        cameras = {name for scene in scenes for name in self._cameras(scene)}
        for pattern in config.cameras:
            if not any(fnmatchcase(name, pattern) for name in cameras):
                choices = set(camera.FREE).union(*map(_own_cameras, scenes))
                raise InvarError(f"There is no camera '{pattern}'. {suggest(pattern, choices)}")
        for pattern in config.protect:
            if not any(
                matching(scene, pattern) + matching_parts(scene, pattern) for scene in scenes
            ):
                self._report_unknown(pattern, scenes)

    def _report_unknown(self, pattern: str, scenes: list[Scene]) -> None:
        names = {kind_of(scene.parts[part].name) for scene in scenes for part in scene.geom_part}
        problem = f"no geom or body '{pattern}' to protect"
        if not self.is_built_in:
            raise InvarError(f"There is {problem}. {suggest(pattern, names)}")
        # A task's objects vary from one episode to the next, so a later one may still have it.
        kinds = {kind.__name__ for kinds in KINDS.values() for kind in kinds}
        kinds |= {kind.__name__ for kind in MORE_KINDS}
        if not any(fnmatchcase(kind, pattern) for kind in kinds):
            console.print(f"The first scenes have {problem}. {suggest(pattern, names | kinds)}")

    def sample_viewpoint(
        self, rng: np.random.Generator, scene: Scene, data: mujoco.MjData, tally: CameraTally
    ) -> camera.Viewpoint:
        names = self._cameras(scene)
        if self.config.varied_scenes and not self.config.cameras:
            name = _sample_varied_camera(rng, names)
        elif self.is_built_in:  # The cameras of the built-in robots all pass about equally often.
            name = str(rng.choice(names))
        else:
            name = tally.neediest(rng, names)
        orbit = scene.free_cameras.get(name)
        if not orbit and name not in camera.names(scene.model):
            orbit = SAMPLERS[name](rng, scene, data)
        share = self.config.fisheye_share
        if name in self.randomizer.calibrated and self.randomizer.calibrated[name].plate:
            share = int(share)  # A plate was photographed through one lens.
        return camera.Viewpoint(name, bool(rng.random() < share), orbit)

    def _cameras(self, scene: Scene) -> list[str]:
        in_scene = _own_cameras(scene)
        patterns = self.config.cameras
        if not patterns and self.config.varied_scenes:
            return [*in_scene, *camera.FREE]
        if not patterns:
            return scene.default_cameras or in_scene or [camera.ORBIT]
        # The near and far cameras must be named in full, so "*" keeps to the usual distances.
        free = [name for name in camera.FREE if name == camera.ORBIT or name in patterns]
        names = list(dict.fromkeys([*in_scene, *free]))
        if chosen := [name for name in names if any(fnmatchcase(name, p) for p in patterns)]:
            return chosen
        choices = [*in_scene, *camera.FREE]
        raise InvarError(
            f"A scene has no camera '{patterns[0]}'. {suggest(patterns[0], choices)} "
            "A pattern such as '*wrist*' fits every robot of a mix."
        )


def _sample_varied_camera(rng: np.random.Generator, names: list[str]) -> str:
    groups = [next(group for group in VARIED_CAMERAS if fnmatchcase(name, group)) for name in names]
    weights = np.array([VARIED_CAMERAS[group] / groups.count(group) for group in groups])
    return str(rng.choice(names, p=weights / weights.sum()))


def _own_cameras(scene: Scene) -> list[str]:
    return [*camera.names(scene.model), *scene.free_cameras]
