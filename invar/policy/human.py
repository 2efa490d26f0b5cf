"""People's Push-T episodes, in the arrays that Diffusion Policy published them as."""

from dataclasses import dataclass
from pathlib import Path

import numpy as np

from invar._utils.files import sha256
from invar.data.real.tables import read_numpy
from invar.errors import InvarError
from invar.policy.config import DemosConfig
from invar.policy.episodes import Demo
from invar.sim.envs.pusht.tee import ARENA, to_qpos

WANTED = "'state' (steps, 5), 'action' (steps, 2) and 'episode_ends', in pixels of a 512 px arena"


@dataclass(frozen=True)
class Human:
    demos: list[Demo]
    fingerprint: str

    def take(self, numbers: range) -> list[tuple[Demo, np.ndarray]]:
        # Push-T's scene never changes, and its joints' zero is all that is "placed".
        return [(self.demos[n], np.zeros(self.demos[n].states.shape[1])) for n in numbers]


def read_human(config: DemosConfig) -> Human | None:
    if not config.human:
        return None
    if config.task != "pusht":
        raise InvarError("--human holds Push-T episodes. Add --task pusht, or leave it out.")
    if not (path := Path(config.human).expanduser()).is_file():
        raise InvarError(f"--human is {path}, which is not a file. Give a .npz of {WANTED}.")
    arrays = read_numpy(path)
    if not (isinstance(arrays, dict) and _is_sound(arrays)):
        raise InvarError(f"{path} does not hold two or more Push-T episodes. Save {WANTED}.")
    ends = arrays["episode_ends"][:-1].astype(int)
    states, actions = (np.split(arrays[name].astype(float), ends) for name in ("state", "action"))
    demos = [Demo(to_qpos(s), s[:, :2], a) for s, a in zip(states, actions, strict=True)]
    return Human(demos, sha256(path)[:16])


def _is_sound(arrays: dict[str, np.ndarray]) -> bool:
    parts = [arrays.get(name, np.array(np.nan)) for name in ("state", "action", "episode_ends")]
    if not all(part.dtype.kind in "fiu" and np.isfinite(part).all() for part in parts):
        return False
    state, action, ends = parts
    if ends.ndim != 1 or len(ends) < 2 or (np.diff(ends.astype(int), prepend=0) < 1).any():
        return False
    fits = (state.shape, action.shape) == ((ends[-1], 5), (ends[-1], 2))
    return bool(fits and ARENA / 8 < abs(action).max() < 2 * ARENA)
