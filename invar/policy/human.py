"""Human Push-T demonstrations, in the arrays that Diffusion Policy published them as."""

from pathlib import Path
from typing import NamedTuple

import numpy as np

from invar._utils.files import sha256
from invar.data.real.tables import read_numpy
from invar.errors import InvarError
from invar.policy.config import DemosConfig
from invar.policy.episodes import Demo
from invar.sim.envs.pusht.tee import ARENA, to_qpos

ARRAYS = "'state' (steps, 5), 'action' (steps, 2) and 'episode_ends', in pixels of a 512 px arena"


class HumanDemos(NamedTuple):
    """The episodes in a file of human demonstrations, and that file's hash."""

    demos: list[Demo]
    fingerprint: str


def read_human_demos(config: DemosConfig) -> HumanDemos | None:
    """The demonstrations in the file that `config.human` names, if it names one."""
    if not config.human:
        return None
    if config.task != "pusht":
        raise InvarError("--human holds Push-T episodes. Add --task pusht, or leave it out.")
    path = Path(config.human).expanduser()
    if not path.is_file():
        raise InvarError(f"--human is {path}, which is not a file. Give a .npz of {ARRAYS}.")
    arrays = read_numpy(path)
    if not (isinstance(arrays, dict) and _is_valid(arrays)):
        raise InvarError(f"{path} does not hold two or more Push-T episodes. Save {ARRAYS}.")
    ends = arrays["episode_ends"][:-1].astype(int)
    states = np.split(arrays["state"].astype(float), ends)
    actions = np.split(arrays["action"].astype(float), ends)
    return HumanDemos(list(map(_to_demo, states, actions)), sha256(path)[:16])


def _to_demo(states: np.ndarray, actions: np.ndarray) -> Demo:
    qpos = to_qpos(states)
    # Push-T's scene never changes, and its qpos0 is zero.
    return Demo(qpos, states[:, :2], actions, placed=np.zeros(qpos.shape[1]))


def _is_valid(arrays: dict[str, np.ndarray]) -> bool:
    parts = [arrays.get(name, np.array(np.nan)) for name in ("state", "action", "episode_ends")]
    if not all(part.dtype.kind in "fiu" and np.isfinite(part).all() for part in parts):
        return False
    state, action, ends = parts
    if ends.ndim != 1 or len(ends) < 2 or (np.diff(ends.astype(int), prepend=0) < 1).any():
        return False
    shapes_match = state.shape == (ends[-1], 5) and action.shape == (ends[-1], 2)
    return bool(shapes_match and ARENA / 8 < abs(action).max() < 2 * ARENA)
