"""One camera of a twin, ready to score: real frames, their renders, and renders to fit on."""

import hashlib
from collections.abc import Collection, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from importlib import metadata

import numpy as np
import torch

from invar._utils import images
from invar._utils.progress import console
from invar.data.real.twin import Twin
from invar.errors import InvarError
from invar.eval.cache import TensorCache
from invar.eval.transfer.config import TransferConfig
from invar.eval.transfer.jobs import RenderPoses, Renders
from invar.metrics.outlines import OutlineFit, outline_fit
from invar.sim.asset_folder import AssetFolder
from invar.sim.twin_scene import DescribeScene
from invar.sim.workers import WorkerPool
from invar.version import __version__

PATCHES = 320  # Frames are resized to hold about this many.
RANDOMIZED_VIEWS = 2  # Domain randomization adds this many to each pose's clean render.
OUTLINE_FRAMES = 32
MAX_STRETCH = 0.01  # With more, renders would not line up with the real frames.
CACHE_VERSION = 2  # Raise it when the same job would give other renders.


@dataclass(frozen=True)
class TwinView:
    """The frames of one camera of a twin. Of the encoder, they depend only on its patch size.

    Attributes:
        left_out: The episodes that were trained on, and so are not scored.
        notes: Why any other cameras of the twin are not scored.
        rows: Each real frame's row in the twin's states.
        real: The real frames, (N, H, W, 3) uint8.
        paired: Renders of the real frames' own states.
        clean: Renders at nearby poses, which the probes are fitted on.
        randomized: The same poses under domain randomization.
    """

    twin: Twin
    camera: str
    tools: list[str]
    left_out: list[str]
    notes: list[str]
    rows: list[int]
    real: np.ndarray
    paired: Renders
    clean: Renders
    randomized: list[Renders]

    @property
    def name(self) -> str:
        return f"{self.twin.name}/{self.camera}"

    @property
    def episodes(self) -> list[str]:
        """The episode of each real frame."""
        return self.twin.episodes[self.rows].tolist()

    @cached_property
    def fingerprint(self) -> str:
        return _digest(self.real, *self.paired, *self.clean)

    @cached_property
    def randomized_fingerprint(self) -> str:
        return _digest(*(renders.images for renders in self.randomized))

    @cached_property
    def outlines(self) -> OutlineFit:
        stride = -(-len(self.real) // OUTLINE_FRAMES)
        return outline_fit(self.real[::stride], self.paired.masks[::stride])


def load_twin_views(
    twins: Sequence[Twin],
    config: TransferConfig,
    patch_size: int,
    trained_on: Collection[str] = (),
    graph_size: tuple[int, int] | None = None,
) -> list[TwinView]:
    """Read and render every camera of every twin, without the episodes hashed in `trained_on`.

    An ONNX graph takes frames of one size, which `graph_size` gives.
    """
    _check_distinct(twins)
    trained_on = set(trained_on)
    views = []
    with WorkerPool() as pool:
        for twin in twins:
            left_out = twin.episodes_with_hashes(trained_on)
            scored = [name for name in twin.episode_names if name not in left_out]
            if not scored:
                raise InvarError(
                    f"Every episode of {twin.folder} was trained on as real pairs, so none can "
                    "be scored. Give a twin with other episodes."
                )
            scene = pool.run([DescribeScene(twin.scene, twin.qpos, twin.cameras, config.tools)])[0]
            by_camera = {name: twin.rows(name, scored, config.frames) for name in twin.cameras}
            skipped = _unscorable(twin, by_camera, scene.mounted_cameras)
            for camera, rows in by_camera.items():
                if camera in skipped:
                    continue
                size = working_size(twin.frame_size(camera), patch_size)
                if graph_size:
                    _check_proportions(f"{twin.name}/{camera}", size, graph_size)
                    size = graph_size
                jobs = _jobs(twin, camera, rows, size, config)
                paired, clean, *randomized = _render(jobs, scene.hash, pool)
                _check_informative(twin, camera, paired, clean)
                view = TwinView(
                    twin=twin,
                    camera=camera,
                    tools=scene.tools,
                    left_out=left_out,
                    notes=list(skipped.values()),
                    rows=rows,
                    real=twin.read(camera, rows, size),
                    paired=_shuffled(paired) if config.shuffle else paired,
                    clean=clean,
                    randomized=randomized,
                )
                views.append(view)
    return views


def _unscorable(twin: Twin, rows: dict[str, list[int]], mounted: list[str]) -> dict[str, str]:
    """Why some cameras are left out, by camera. It is an error if they all are."""
    reasons = dict.fromkeys(mounted, "it rides on the robot, so it cannot show where the tool is")
    for camera in rows:
        if len(rows[camera]) < 2:
            reasons[camera] = "it has under two frames to score"
    notes = {name: f"{twin.name}/{name} is not scored: {why}." for name, why in reasons.items()}
    if len(notes) == len(rows):
        raise InvarError(" ".join([*notes.values(), "Record more frames from a fixed camera."]))
    return notes


def working_size(frame_size: tuple[int, int], patch_size: int) -> tuple[int, int]:
    """The (height, width) with a frame's proportions that holds about `PATCHES` patches."""
    aspect = frame_size[1] / frame_size[0]
    height = patch_size * max(1, round((PATCHES / aspect) ** 0.5))
    return height, round(height * aspect)


def _check_proportions(name: str, size: tuple[int, int], graph_size: tuple[int, int]) -> None:
    if abs(size[0] * graph_size[1] / (size[1] * graph_size[0]) - 1) > MAX_STRETCH:
        raise InvarError(
            f"The graph takes {graph_size[0]}x{graph_size[1]} frames, and {name} has other "
            f"proportions. Export one with --onnx {size[0]}x{size[1]}."
        )


def _jobs(
    twin: Twin, camera: str, rows: list[int], size: tuple[int, int], config: TransferConfig
) -> list[RenderPoses]:
    paired = RenderPoses(
        scene=twin.scene, camera=camera, size=size, tools=config.tools, qpos=twin.qpos[rows]
    )
    clean = replace(paired, qpos=twin.qpos, nearby=config.renders)
    randomized = replace(clean, textures=config.textures, backgrounds=config.backgrounds)
    seeds = range(RANDOMIZED_VIEWS if config.domain_randomization else 0)
    return [paired, clean, *(replace(randomized, appearance_seed=seed) for seed in seeds)]


def _render(jobs: list[RenderPoses], scene_hash: str, pool: WorkerPool) -> list[Renders]:
    cache = TensorCache("renders")
    keys = [_cache_key(job, scene_hash) for job in jobs]
    entries = [cache.read(key) or {} for key in keys]
    if missing := [index for index, entry in enumerate(entries) if not entry]:
        console.print(f"Rendering {jobs[0].scene} from '{jobs[0].camera}'")
        for index, renders in zip(missing, pool.run(jobs[i] for i in missing), strict=True):
            entries[index] = {name: torch.from_numpy(a) for name, a in renders._asdict().items()}
            cache.write(keys[index], entries[index])
    return [Renders(**{name: entry[name].numpy() for name in entry}) for entry in entries]


def _cache_key(job: RenderPoses, scene_hash: str) -> bytes:
    """The job's fields, with hashes in place of paths, so that files may move or change."""
    fields = vars(job) | {"scene": scene_hash, "qpos": _digest(job.qpos)}
    for name in ("textures", "backgrounds"):
        if fields[name]:
            fields[name] = AssetFolder(fields[name], images.SUFFIXES, name).hash
    versions = f"{CACHE_VERSION} {__version__} {metadata.version('mujoco')}"
    return f"{versions} {fields}".encode(errors="backslashreplace")


def _shuffled(renders: Renders) -> Renders:
    """Permute the renders so that no frame keeps its own state."""
    order = np.random.default_rng(0).permutation(len(renders.images))
    source = np.empty_like(order)
    source[order] = np.roll(order, 1)
    return Renders(*(array[source] for array in renders))


def _check_distinct(twins: Sequence[Twin]) -> None:
    for index, twin in enumerate(twins):
        for other in twins[:index]:
            if twin.fingerprint == other.fingerprint:
                raise InvarError(f"{other.folder} and {twin.folder} are one recording. Give one.")
            if twin.name == other.name:
                raise InvarError(f"{other.folder} and {twin.folder} share a name. Rename one.")


def _check_informative(twin: Twin, camera: str, paired: Renders, clean: Renders) -> None:
    if not clean.masks.any():
        raise InvarError(
            f"In {twin.scene}, '{camera}' sees no robot and no object. Place it with "
            "`invar calibrate pose`."
        )
    if np.ptp(paired.positions, axis=0).max() < 1e-3:
        raise InvarError(
            f"The tool never moves in the scored frames of {twin.folder}, so a blind guess is "
            "perfect. Record more motion, or name another site or body with --tool."
        )


def _digest(*arrays: np.ndarray) -> str:
    digest = hashlib.sha256()
    for array in arrays:
        digest.update(str(array.shape).encode() + array.tobytes())
    return digest.hexdigest()[:16]
