"""Real and rendered sets, laid out as ImageNet, NYU Depth and DAVIS are."""

from collections.abc import Iterable
from pathlib import Path

import numpy as np
from PIL import Image

from invar.data.real.video import index_video, read_frames

TASKS = ("pick_place", "stack", "sweep")
SIDE = 224
MAX_DEPTH_M = 3
FIRST_GOOD_MASK = 17  # In three earlier frames, the object's mask spills over the bench.


def save(path: Path, pixels: np.ndarray) -> None:
    path.parent.mkdir(parents=True, exist_ok=True)
    Image.fromarray(pixels).save(path, quality=92)


def write_sequence(folder: Path, name: str, pairs: Iterable[tuple[np.ndarray, np.ndarray]]) -> None:
    for number, (frame, labels) in enumerate(pairs):
        save(folder / f"JPEGImages/480p/{name}/{number:05d}.jpg", frame)
        save(folder / f"Annotations/480p/{name}/{number:05d}.png", labels.astype(np.uint8))


def robot_clip_davis(source: Path, folder: Path, parts: int = 6, every: int = 2) -> Path:
    """robot-clip-masks, cut into sequences. Its masks are model-labelled, and stored as video."""
    videos = [source / f"video_{name}.mp4" for name in ("original", "mask_robot", "mask_obj")]
    numbers = np.arange(FIRST_GOOD_MASK, min(index_video(video).count for video in videos), every)
    for part, chosen in enumerate(np.array_split(numbers, parts)):
        frames = zip(*(read_frames(video, chosen.tolist()) for video in videos), strict=True)
        pairs = (
            (frame, np.select([robot[..., 1] >= 128, thing[..., 1] >= 128], [1, 2]))
            for frame, robot, thing in frames
        )
        write_sequence(folder, f"part{part}", pairs)
    return folder


def bins(source: Path, folder: Path) -> Path:
    """rgbd-bins, in both layouts. Its unit is 0.1 mm. Every third view of a scene is scored."""
    lines = []
    for number, color in enumerate(sorted(source.glob("*/*.color.png"))):
        depth = color.with_name(color.name.replace("color", "depth"))
        names = f"rgb/{number}.png", f"depth/{number}.png"
        for path, name in zip((color, depth), names, strict=True):
            save(folder / name, _open(path))
        lines.append(" ".join(names) + "\n")
    (folder / "test.txt").write_text("".join(lines[1::3]))
    (folder / "train.txt").write_text("".join(lines[::3] + lines[2::3]))
    shelf = source / "apc-shelf"
    views = zip(sorted(shelf.glob("*.color.png")), sorted(shelf.glob("segm/*.png")), strict=True)
    pairs = [(_open(color), _open(labels)) for color, labels in views]
    for row in range(3):  # the camera went along three rows of five views
        write_sequence(folder, f"row{row}", pairs[5 * row : 5 * row + 5])
    return folder


def _open(path: Path) -> np.ndarray:
    return np.asarray(Image.open(path))


def rendered_classes(folder: Path, train: int = 5, val: int = 2, kinds: int | None = None) -> Path:
    """Each kind of object is a class. Each instance is seen three times, randomized."""
    import mujoco

    from invar.sim import mjcf
    from invar.sim.objects import household
    from invar.sim.objects.shapes import Primitive
    from invar.sim.randomization import CameraShot, DomainRandomizer, TextureBank
    from invar.sim.render import camera
    from invar.sim.render.renderer import Renderer
    from invar.sim.scene import Scene

    room = '<mujoco><worldbody><light/><geom type="plane" size="2 2 1"/></worldbody></mujoco>'
    rng = np.random.default_rng(0)
    randomizer = DomainRandomizer(TextureBank(), fixed=["clutter"])
    for kind in [kind for group in household.KINDS.values() for kind in group][:kinds]:
        for number, split in enumerate(["train"] * train + ["val"] * val):
            spec = mujoco.MjSpec.from_string(room)
            body = spec.worldbody.add_body(name="thing")
            body.add_freejoint()
            kind(Primitive(spec, body, rng, household.COLORS))
            scene = Scene(spec)
            data = mjcf.posed(scene.model, scene.model.qpos0)
            center, radius = scene.bounds(data)
            with Renderer(scene, SIDE, SIDE) as renderer:
                for view in range(3):
                    orbit = camera.sample_orbit(rng, center, 1.8 * radius)
                    shot = CameraShot(renderer, data, camera.Viewpoint(camera.ORBIT, orbit=orbit))
                    picture = randomizer.render(shot, randomizer.sample(rng, "test")).image
                    save(folder / split / kind.__name__ / f"{number}-{view}.jpg", picture)
    return folder


def rendered_episodes(folder: Path, episodes: int = 9, frames: int = 12) -> Path:
    """Experts' episodes, each in an appearance of its own: both a DAVIS and an NYU folder."""
    import mujoco

    import invar
    from invar.sim import mjcf
    from invar.sim.envs.task_env import run_expert
    from invar.sim.randomization import CameraShot, DomainRandomizer, TextureBank
    from invar.sim.render.camera import Viewpoint
    from invar.sim.render.renderer import Renderer, downsample_mask

    # Clutter and backgrounds stay fixed, since neither is in the depth maps.
    randomizer = DomainRandomizer(TextureBank(), fixed=["clutter", "background"])
    lines: dict[str, list[str]] = {"train": [], "test": []}
    for episode in range(episodes):
        env = invar.make_env("builtin", TASKS[episode % len(TASKS)], split="test")
        states = run_expert(env, episode)[0][::5][:frames]
        name = f"episode{episode}"
        scene = env.scene
        pairs = []
        appearance = randomizer.sample(np.random.default_rng(episode), "test")
        labels = np.zeros(len(scene.parts), int)
        labels[scene.ids("robot")] = 1
        labels[scene.ids("object")] = 2 + np.arange(len(scene.ids("object")))
        with Renderer(scene, SIDE, SIDE) as renderer:
            for state in states:
                shot = CameraShot(renderer, mjcf.posed(scene.model, state), Viewpoint("front"))
                picture = randomizer.render(shot, appearance).image
                pairs.append((picture, labels[downsample_mask(shot.mask)]))
        write_sequence(folder, name, pairs)
        with mujoco.Renderer(scene.model, SIDE, SIDE) as depth_renderer:
            depth_renderer.enable_depth_rendering()
            for number in range(0, len(states), 3):
                depth_renderer.update_scene(mjcf.posed(scene.model, states[number]), "front")
                metres = depth_renderer.render()
                file = f"{name}/{number:05d}"
                millimetres = np.where(metres < MAX_DEPTH_M, 1000 * metres, 0)
                save(folder / f"depth/{file}.png", millimetres.astype(np.uint16))
                line = f"JPEGImages/480p/{file}.jpg depth/{file}.png\n"
                lines["train" if 3 * episode < 2 * episodes else "test"].append(line)
    for split, listed in lines.items():
        (folder / f"{split}.txt").write_text("".join(listed))
    return folder
