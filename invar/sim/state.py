"""All that decides how a scene looks at one step. It imports no MuJoCo, so any process holds it."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any, Self

import numpy as np

from invar.errors import InvarError

# Environments write to these fields of the model, at reset or as they run.
EDITABLE = (
    *("body_pos", "body_quat"),
    *("geom_pos", "geom_quat", "geom_size", "geom_rgba"),
    *("site_pos", "site_quat", "site_size", "site_rgba"),
    *("cam_pos", "cam_quat", "cam_fovy"),
    *("light_pos", "light_dir", "mat_rgba"),
)

Edits = Mapping[str, Mapping[int, Any]]  # By field of the model, the rows that changed.


@dataclass(frozen=True, eq=False)
class SceneState:
    """A scene's joint positions, its mocap poses, and what was changed in its model.

    Mocap bodies that are not given stay at the first keyframe, or else where the model has them.
    """

    qpos: np.ndarray  # (nq,)
    mocap_pos: np.ndarray | None = None  # (nmocap, 3)
    mocap_quat: np.ndarray | None = None  # (nmocap, 4)
    edits: Edits = field(default_factory=dict)

    def __post_init__(self) -> None:
        if unknown := sorted(set(self.edits) - set(EDITABLE)):
            raise InvarError(
                f"A state cannot set '{unknown[0]}'. It can set: {', '.join(EDITABLE)}."
            )

    def to_record(self) -> dict[str, Any]:
        """The state as JSON, without the keys that it does not use."""
        arrays = {"qpos": self.qpos, "mocap_pos": self.mocap_pos, "mocap_quat": self.mocap_quat}
        record = {name: array.tolist() for name, array in arrays.items() if array is not None}
        for name, rows in self.edits.items():
            record[name] = {str(row): np.asarray(value).tolist() for row, value in rows.items()}
        return record

    @classmethod
    def from_record(cls, record: Mapping[str, Any]) -> Self:
        arrays = {
            name: np.array(record[name], float)
            for name in ("qpos", "mocap_pos", "mocap_quat")
            if name in record
        }
        edits = {
            name: {int(row): np.array(value) for row, value in rows.items()}
            for name, rows in record.items()
            if name not in arrays
        }
        return cls(**arrays, edits=edits)


def as_state(state: SceneState | np.ndarray) -> SceneState:
    """A state, from itself or from its qpos alone."""
    return state if isinstance(state, SceneState) else SceneState(np.asarray(state, float))
