"""Pairs a second on one core at 256 px, beside a plain `mujoco.Renderer` loop. Linux only.

python benchmarks/rendering.py [--picture FILE] [SCENE ...]

Both sides make two colour views and a mask of each state, and encode them. Ours also samples the
poses and the appearances, and runs the label check. The plain loop only recolours the geoms.
"""

import argparse
import os
import time
from collections import Counter
from pathlib import Path
from typing import cast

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


def time_invar(scene: Path, cameras: tuple[str, ...]) -> tuple[float, list[Sample]]:
    from invar.generate.pairs import make_samples
    from invar.generate.setup import RenderSetup

    setup = RenderSetup(RenderConfig(mjcf=str(scene), cameras=cameras))
    list(make_samples(setup, ShardPlan("train", 1, 0, 2, 2), Counter()))  # Fills the caches.
    started = time.perf_counter()
    samples = list(make_samples(setup, ShardPlan("train", 0, 0, OUR_PAIRS, 8), Counter()))
    return OUR_PAIRS / (time.perf_counter() - started), samples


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
        started = time.perf_counter()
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
        return len(samples) / (time.perf_counter() - started), views[0]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("scenes", nargs="*", default=list(SCENES))
    parser.add_argument("--picture", type=Path, help="the clean views of both, side by side")
    args = parser.parse_args()
    os.sched_setaffinity(0, {min(os.sched_getaffinity(0))})
    os.environ["LP_NUM_THREADS"] = "0"
    find_backend().activate()
    import mujoco_menagerie

    columns = []
    print("| Scene | invar (pairs/s) | Plain loop (pairs/s) | Ratio |\n|---|---|---|---|")
    for name in args.scenes:
        entry, cameras = SCENES[name]
        scene = mujoco_menagerie.get(name).xml(entry)
        our_rate, samples = time_invar(scene, cameras)
        # The plain loop has no fisheye, and squeezes a wide sensor's picture into the square.
        pinhole = [s for s in samples if not s.record["camera"]["fisheye"]]
        shown = next(s for s in pinhole if "_cam" not in s.record["camera"]["name"])
        plain_rate, view = time_plain_loop(scene, [*pinhole[1:PLAIN_PAIRS], shown])
        print(
            f"| {name} | {our_rate:.1f} | {plain_rate:.2f} | {our_rate / plain_rate:.0f} |",
            flush=True,
        )
        columns.append(np.vstack([view, np.asarray(shown.clean())]))
    if args.picture:
        picture = Image.fromarray(np.hstack(columns))
        for row, label in enumerate(("mujoco.Renderer", "invar")):
            ImageDraw.Draw(picture).text(
                (6, 4 + row * SIZE), label, "white", ImageFont.load_default(15)
            )
        picture.save(args.picture, quality=90)


if __name__ == "__main__":
    main()
