"""Twins of the small arm, written as a user would write one by hand, and a quicker probe."""

import numpy as np
from PIL import Image

from invar.eval.transfer import evaluate, probes
from tests.eval.sysid.pose import rig


def shorten_head_training(monkeypatch):
    """Train the policy head for two epochs, and cache its predictions apart from a full head's."""
    monkeypatch.setattr(probes, "HEAD_EPOCHS", 2)
    monkeypatch.setattr(evaluate, "CACHE_VERSION", "two epochs")


def write_twin(folder, states, frames, episodes=None):
    (folder / "frames/side").mkdir(parents=True)
    (folder / "scene.xml").write_text(rig.SCENE.format(extra=""))
    np.save(folder / "qpos.npy", states)
    np.save(folder / "episodes.npy", np.arange(len(states)) // 6 if episodes is None else episodes)
    for row, frame in enumerate(frames):
        Image.fromarray(frame).save(folder / f"frames/side/{row:04d}.jpg", quality=95)
    return folder
