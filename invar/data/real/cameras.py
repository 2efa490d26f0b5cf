"""Pairing real cameras with simulated ones, by name."""

from collections.abc import Mapping, Sequence

from invar.data.real.names import spelling_key
from invar.data.real.recording import Recording
from invar.errors import InvarError, suggest


def choose_camera(recording: Recording, name: str | None, flag: str = "--camera") -> str:
    """The recording's camera that `name` refers to. A lone camera needs no name."""
    cameras = recording.cameras
    if name is None and len(cameras) > 1:
        raise InvarError(
            f"{recording.path} has several cameras. Choose with {flag}: {', '.join(cameras)}."
        )
    if camera := _find(recording, name or ""):
        return camera
    folders = (recording.path / recording.clips[0].episode).parts
    if len(cameras) == 1 and (not name or name in folders):
        return cameras[0]
    hint = (
        f"It has one, unnamed, so leave {flag} out." if cameras == [""] else suggest(name, cameras)
    )
    raise InvarError(f"{recording.path} has no camera '{name}'. {hint}")


def _find(recording: Recording, name: str) -> str | None:
    """The camera of this name, or the only one that differs from it just in spelling."""
    cameras = recording.cameras
    alike = [camera for camera in cameras if spelling_key(camera) == spelling_key(name)]
    return name if name in cameras else alike[0] if len(alike) == 1 else None


def split_pair(text: str, real: Recording) -> tuple[str, str]:
    """Split REAL=SIM, either of which may hold a = itself. SIM is empty if `text` is one name."""
    cuts = [index for index, letter in enumerate(f"{text}=") if letter == "="]
    cut = max((cut for cut in cuts if _find(real, text[:cut])), default=cuts[0])
    return text[:cut], text[cut + 1 :]


def name_cameras(real: Recording, requested: Sequence[str]) -> dict[str, str]:
    """Pair cameras as `pair_cameras` does, with no simulated frames to check the names against."""
    pairs = {}
    for name, sim_name in (split_pair(text, real) for text in requested):
        camera = "" if real.cameras == [""] and not sim_name else choose_camera(real, name or None)
        pairs[camera] = sim_name or camera or name
    return pairs or {camera: camera for camera in real.cameras}


def pair_cameras(
    real: Recording, sim: Recording, requested: Sequence[str] | Mapping[str, str]
) -> dict[str, str]:
    """Map real cameras to simulated ones. Each of `requested` is NAME or REAL=SIM.

    If none is requested, cameras are paired by their names.
    """
    if isinstance(requested, Mapping):
        return dict(requested)
    if pairs := dict(_pair(real, sim, text) for text in requested):
        return pairs
    if shared := {name: match for name in real.cameras if (match := _find(sim, name)) is not None}:
        return shared
    if len(real.cameras) == len(sim.cameras) == 1:
        return {real.cameras[0]: sim.cameras[0]}
    sides = [", ".join(side.cameras) or "one, unnamed" for side in (real, sim)]
    example = "=".join(filter(None, (real.cameras[0], sim.cameras[0])))
    raise InvarError(
        f"The real cameras ({sides[0]}) and the simulated ones ({sides[1]}) share no name. Pair "
        f"them with --camera REAL=SIM, once for each, as in --camera {example}."
    )


def _pair(real: Recording, sim: Recording, text: str) -> tuple[str, str]:
    if real.cameras == [""] and (match := _find(sim, text)):
        return "", match
    name, sim_name = split_pair(text, real)
    if name != text:
        return choose_camera(real, name or None), choose_camera(sim, sim_name or None)
    if len(real.cameras) == 1 and not _find(real, name) and sim.cameras != [""]:
        choose_camera(sim, name)
        raise InvarError(
            f"{real.path} has no camera '{name}', only '{real.cameras[0]}'. To compare the two, "
            f"give --camera {real.cameras[0]}={name}."
        )
    camera = choose_camera(real, name)
    if len(sim.cameras) == 1:
        return camera, sim.cameras[0]
    if match := _find(sim, camera):
        return camera, match
    raise InvarError(
        f"Name the simulated camera too, as in --camera {name}={sim.cameras[0]}. The choices "
        f"are: {', '.join(sim.cameras)}."
    )
