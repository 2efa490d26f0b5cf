"""The MuJoCo side of a transfer evaluation. It runs in a worker process."""

import numpy as np

from invar._utils import images
from invar.eval.transfer.jobs import RenderPoses, Renders
from invar.sim import mjcf
from invar.sim.asset_folder import AssetFolder
from invar.sim.nearby import NearbyPoses
from invar.sim.randomization import DomainRandomizer
from invar.sim.randomization.factor import CameraShot
from invar.sim.randomization.texture_bank import TextureBank
from invar.sim.render import camera
from invar.sim.render.renderer import Renderer, downsample_mask
from invar.sim.tool_frames import find_tools


def render_poses(job: RenderPoses) -> Renders:
    """Render each state of the job, and locate the tools in it."""
    scene = mjcf.load_scene(job.scene)
    tools = find_tools(scene, job.tools)
    states = job.qpos
    if job.nearby:
        poses = NearbyPoses(scene.model, job.qpos, job.jitter)
        pose_rng = np.random.default_rng(0)
        states = np.array([poses.sample(pose_rng) for _ in range(job.nearby)])
    textures, backgrounds = (
        AssetFolder(folder, images.SUFFIXES, field) if folder else None
        for field, folder in (("textures", job.textures), ("backgrounds", job.backgrounds))
    )
    randomizer = DomainRandomizer(TextureBank(textures, backgrounds), repaint_objects=True)
    appearance_rng = np.random.default_rng(job.appearance_seed)
    rows = []
    with Renderer(scene, *job.size) as renderer:
        for qpos in states:
            data = mjcf.posed(scene.model, qpos)
            shot = CameraShot(renderer, data, camera.Viewpoint(job.camera))
            is_clean = job.appearance_seed is None
            appearance = {} if is_clean else randomizer.sample(appearance_rng, "train")
            positions = np.array([tool.position(data) for tool in tools])
            image = randomizer.render(shot, appearance).image
            keypoints = camera.project(shot.camera, positions) / job.size[::-1]
            rows.append((image, downsample_mask(shot.foreground), positions, keypoints))
    return Renders(*(np.stack(column) for column in zip(*rows, strict=True)))
