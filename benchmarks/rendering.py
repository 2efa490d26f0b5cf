"""Pairs a second on one core at 256 px, beside a plain `mujoco.Renderer` loop. Linux only.

python benchmarks/rendering.py [--picture FILE] [--pairs N] [SCENE ...]

Both sides make two colour views and a mask of each state, and encode them. Ours also samples the
poses and the appearances, and runs the label check. The plain loop only recolours the geoms.

A second table splits our time by stage. A GPU's OpenGL would take over the stages that begin with
"OpenGL", so the rest bounds what one core can feed it. Times are the process's CPU time.
"""

import argparse
import os
import time
from collections import Counter
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from pathlib import Path
from typing import Any, cast
from unittest import mock

import numpy as np
from PIL import Image, ImageDraw, ImageFont

from invar.data.shards import RenderedPair, Sample
from invar.data.shards.sample import PairRecord
from invar.generate import RenderConfig
from invar.generate.plan import ShardPlan
from invar.sim.render.gl import find_backend

# Menagerie's name -> its scene, and the cameras to use
SCENES = {
    "aloha": ("scene", ()),
    "kuka_iiwa_14": ("scene", ("orbit",)),
    "wonik_allegro": ("scene_right", ("orbit",)),
    "unitree_g1": ("scene_with_hands", ("orbit",)),
    "robotstudio_so101": ("scene", ("orbit", "wrist_cam")),
}
SIZE = 256
OUR_PAIRS = 48
PLAIN_PAIRS = 3


class StageClock:
    """Adds up each stage's CPU time, less that of the stages that it calls."""

    def __init__(self) -> None:
        self.seconds: dict[str, float] = {}
        self._stack = ["Other"]
        self._since = time.process_time()

    def _switch(self) -> None:
        now = time.process_time()
        stage = self._stack[-1]
        self.seconds[stage] = self.seconds.get(stage, 0) + now - self._since
        self._since = now

    def timed(self, stage: Callable[..., str] | str, function: Callable[..., Any]) -> Any:
        def wrapper(*args: Any, **kwargs: Any) -> Any:
            self._switch()
            self._stack.append(stage if isinstance(stage, str) else stage(*args))
            try:
                return function(*args, **kwargs)
            finally:
                self._switch()
                self._stack.pop()

        return wrapper

    @contextmanager
    def watching(self) -> Iterator[None]:
        import mujoco
        from OpenGL import GL

        from invar.generate import label_check, setup, sources
        from invar.sim.randomization import background, clutter, sensor, texture_bank

        render = mujoco.mjr_render

        def render_and_wait(*args: Any) -> None:
            render(*args)
            GL.glFinish()  # Otherwise the read-back would be charged with the rasterization.

        def which_pass(_rect: Any, scene: Any, _context: Any) -> str:
            is_mask = scene.flags[mujoco.mjtRndFlag.mjRND_SEGMENT]
            return "OpenGL: masks" if is_mask else "OpenGL: color and shadows"

        stages = [
            (mujoco, "mjr_readPixels", "Read-back and texture upload"),
            (mujoco, "mjr_uploadTexture", "Read-back and texture upload"),
            (sources.SampledPoses, "episode", "Poses and cameras"),
            (setup.RenderSetup, "sample_viewpoint", "Poses and cameras"),
            (texture_bank.TextureBank, "make_picture", "Making textures"),
            (clutter.Clutter, "apply_to_scene", "Placing clutter"),
            (background.Background, "apply_to_render", "Background"),
            (sensor.Sensor, "apply_to_image", "Sensor"),
            (label_check, "check_shot", "Label check"),
            (label_check, "check_views", "Label check"),
            (RenderedPair, "encode", "Encoding"),
        ]
        with ExitStack() as patches:
            timed_render = self.timed(which_pass, render_and_wait)
            patches.enter_context(mock.patch.object(mujoco, "mjr_render", timed_render))
            for owner, name, stage in stages:
                wrapper = self.timed(stage, getattr(owner, name))
                patches.enter_context(mock.patch.object(owner, name, wrapper))
            self._since = time.process_time()
            yield
            self._switch()


def print_stages(profiles: dict[str, dict[str, float]]) -> None:
    """Print milliseconds a pair by stage and scene, and what a GPU would leave of them."""
    print(f"\n| Stage (ms a pair) | {' | '.join(profiles)} |\n|---|{'---|' * len(profiles)}")
    first = next(iter(profiles.values()))
    rows = {
        stage: [f"{1000 * profile.get(stage, 0):.1f}" for profile in profiles.values()]
        for stage in sorted(first, key=lambda stage: -first[stage])
    }
    totals = np.array([sum(profile.values()) for profile in profiles.values()])
    rest = np.array(
        [
            sum(seconds for stage, seconds in profile.items() if not stage.startswith("OpenGL"))
            for profile in profiles.values()
        ]
    )
    rows["Share that a GPU would not remove"] = [f"{share:.0%}" for share in rest / totals]
    rows["Pairs/s if OpenGL took no time"] = [f"{1 / seconds:.0f}" for seconds in rest]
    for label, cells in rows.items():
        print(f"| {label} | {' | '.join(cells)} |")


def time_invar(
    scene: Path, cameras: tuple[str, ...], pairs: int
) -> tuple[dict[str, float], list[Sample]]:
    """Returns the seconds that a pair takes in each stage, and the pairs."""
    from invar.generate.pairs import make_samples
    from invar.generate.setup import RenderSetup

    setup = RenderSetup(RenderConfig(mjcf=str(scene), cameras=cameras))
    list(make_samples(setup, ShardPlan("train", 1, 0, 2, 2), Counter()))  # Fills the caches.
    clock = StageClock()
    with clock.watching():
        samples = list(make_samples(setup, ShardPlan("train", 0, 0, pairs, 8), Counter()))
    return {stage: seconds / pairs for stage, seconds in clock.seconds.items()}, samples


def time_plain_loop(scene: Path, samples: list[Sample]) -> tuple[float, np.ndarray]:
    """Time the plain loop on the same states and cameras. Also returns its last clean view."""
    import mujoco

    from invar.sim.render.camera import Viewpoint

    model = mujoco.MjModel.from_xml_path(str(scene))
    data = mujoco.MjData(model)
    rng = np.random.default_rng(0)
    colors = model.geom_rgba.copy()
    with mujoco.Renderer(model, SIZE, SIZE) as renderer:
        renderer.update_scene(data)
        renderer.render()  # The first frame compiles shaders.
        started = time.process_time()
        for record in (sample.record for sample in samples):
            data.qpos[:] = record["state"]["qpos"]
            mujoco.mj_forward(model, data)
            camera = Viewpoint(record["camera"]["name"], orbit=record["camera"]["orbit"])
            views = []
            for rgb in (colors[:, :3], rng.random((model.ngeom, 3))):
                model.geom_rgba[:, :3] = rgb
                renderer.update_scene(data, camera.resolve(model))
                views.append(renderer.render())
            renderer.enable_segmentation_rendering()
            mask = (renderer.render()[..., 0] + 1).astype(np.uint16)
            renderer.disable_segmentation_rendering()
            RenderedPair(views[0], views[1:], mask, cast(PairRecord, {})).encode("plain", 92)
        return len(samples) / (time.process_time() - started), views[0]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("scenes", nargs="*", default=list(SCENES))
    parser.add_argument("--picture", type=Path, help="the clean views of both, side by side")
    parser.add_argument("--pairs", type=int, default=OUR_PAIRS)
    args = parser.parse_args()
    os.sched_setaffinity(0, {min(os.sched_getaffinity(0))})
    os.environ["LP_NUM_THREADS"] = "0"
    find_backend().activate()
    import mujoco_menagerie

    columns = []
    profiles = {}
    print("| Scene | invar (pairs/s) | Plain loop (pairs/s) | Ratio |\n|---|---|---|---|")
    for name in args.scenes:
        entry, cameras = SCENES[name]
        scene = mujoco_menagerie.get(name).xml(entry)
        profiles[name], samples = time_invar(scene, cameras, args.pairs)
        our_rate = 1 / sum(profiles[name].values())
        # The plain loop has no fisheye, and squeezes a wide sensor's picture into the square.
        pinhole = [s for s in samples if not s.record["camera"]["fisheye"]]
        shown = next(s for s in pinhole if "_cam" not in s.record["camera"]["name"])
        plain_rate, view = time_plain_loop(scene, [*pinhole[1:PLAIN_PAIRS], shown])
        print(
            f"| {name} | {our_rate:.1f} | {plain_rate:.2f} | {our_rate / plain_rate:.0f} |",
            flush=True,
        )
        columns.append(np.vstack([view, np.asarray(shown.clean())]))
    print_stages(profiles)
    if args.picture:
        picture = Image.fromarray(np.hstack(columns))
        for row, label in enumerate(("mujoco.Renderer", "invar")):
            ImageDraw.Draw(picture).text(
                (6, 4 + row * SIZE), label, "white", ImageFont.load_default(15)
            )
        picture.save(args.picture, quality=90)


if __name__ == "__main__":
    main()
