"""Twins of the small arm, written as a user would write one by hand."""

import numpy as np
from PIL import Image

from tests.eval.sysid.pose import rig


def write_twin(folder, states, frames, episodes=None):
    (folder / "frames/side").mkdir(parents=True)
    (folder / "scene.xml").write_text(rig.SCENE.format(extra=""))
    np.save(folder / "qpos.npy", states)
    np.save(folder / "episodes.npy", np.arange(len(states)) // 6 if episodes is None else episodes)
    for row, frame in enumerate(frames):
        Image.fromarray(frame).save(folder / f"frames/side/{row:04d}.jpg", quality=95)
    return folder
