"""The record in twin.json of how a twin was made."""

from dataclasses import asdict, dataclass
from pathlib import Path
from typing import Any, Self, cast

from invar.data.real.twin import METADATA, Twin, TwinMetadata
from invar.errors import InvarError


@dataclass(frozen=True)
class CameraRecord:
    """One camera of a twin. Pixels are those of the twin's frames.

    Attributes:
        real: Its name in the recording, which is empty if it had none.
        frames: How many of its frames the twin holds.
        position: In meters, in the frame of the body that carries it.
        quaternion: (w, x, y, z), in that frame.
        focal: The focal length in pixels.
        principal: The principal point (x, y).
        lag: How many frames the recording's video ran behind its states. The twin has no lag.
        moved_m: The distance from the scene's own camera.
        turned_degrees: The angle from the scene's own camera.
        held: Why each of "pose", "focal" and "lag" that was not fitted was held fixed.
        standard_errors: Of "position_m", "rotation_degrees", "focal" and "lag", where fitted.
        outline_score: As in `OutlineFit`, on frames that the fit did not use where there are any.
        outline_offset: As in `OutlineFit`, in pixels. None if no outline is in view.
        problem: Why the camera should not be trusted, or None.
    """

    real: str
    frames: int
    width: int
    height: int
    position: list[float]
    quaternion: list[float]
    focal: float
    principal: list[float]
    lag: float
    moved_m: float
    turned_degrees: float
    held: dict[str, str]
    standard_errors: dict[str, float]
    outline_score: float
    outline_offset: float | None
    problem: str | None


@dataclass(frozen=True)
class TwinRecord:
    """The content of twin.json. `inputs` holds the settings, and hashes of the files."""

    invar_version: str
    inputs: dict[str, Any]
    cameras: dict[str, CameraRecord]
    warnings: list[str]

    @classmethod
    def read(cls, folder: Path) -> Self:
        stored = Twin.open(folder).metadata
        try:
            cameras = {name: CameraRecord(**entry) for name, entry in stored["cameras"].items()}
            return cls(stored["invar_version"], stored["inputs"], cameras, stored["warnings"])
        except (AttributeError, KeyError, TypeError):
            raise InvarError(f"{folder / METADATA} is damaged. Choose another --out.") from None

    def to_json(self) -> TwinMetadata:
        return cast(TwinMetadata, asdict(self))
