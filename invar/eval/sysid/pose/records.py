"""What a twin's twin.json says of how it was made."""

from dataclasses import dataclass
from typing import Any, Self


@dataclass(frozen=True)
class CameraRecord:
    """One camera of a twin. Pixels are those of the twin's frames.

    Attributes:
        real: Its name in the recording, which is empty if it had none.
        frames: How many of its frames the twin holds.
        position: In metres, in the frame of the body that carries it.
        quaternion: (w, x, y, z), in that frame.
        lag: How many frames the recording's video ran behind its states. The twin has no lag.
        moved_m: The distance from the scene's own camera.
        turned_degrees: The angle from the scene's own camera.
        held: Why each of "pose", "focal" and "lag" that was not fitted was held fixed.
        standard_errors: Of "position_m", "rotation_degrees", "focal" and "lag", where fitted.
        outline_score: As in `OutlineFit`, on frames that the fit did not use where there are any.
        outline_offset: The same. None if no outline is in view.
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
    def from_json(cls, content: dict[str, Any]) -> Self:
        cameras = {name: CameraRecord(**entry) for name, entry in content["cameras"].items()}
        return cls(content["invar_version"], content["inputs"], cameras, content["warnings"])
