"""Pairing real cameras with simulated ones, by name."""

from collections.abc import Sequence

from invar.data.real.recording import Recording
from invar.errors import InvarError, suggest


def choose_camera(recording: Recording, name: str | None, flag: str = "--camera") -> str:
    """The recording's camera that `name` refers to. A lone camera needs no name."""
    cameras = recording.cameras
    if name is None and len(cameras) > 1:
        raise InvarError(
            f"{recording.path} has several cameras. Choose with {flag}: {', '.join(cameras)}."
        )
    if name is None or cameras == [""]:
        return cameras[0]
    for camera in cameras:
        if name in (camera, f"observation.images.{camera}", f"observation.{camera}"):
            return camera
    raise InvarError(f"{recording.path} has no camera '{name}'. {suggest(name, cameras)}")


def name_cameras(real: Recording, requested: Sequence[str]) -> dict[str, str]:
    """Pair cameras as `pair_cameras` does, with no simulated frames to check the names against."""
    pairs = {}
    for name, _, sim_name in (text.partition("=") for text in requested):
        camera = choose_camera(real, name or None)
        pairs[camera] = sim_name or camera or name
    return pairs or {camera: camera for camera in real.cameras}


def pair_cameras(real: Recording, sim: Recording, requested: Sequence[str]) -> dict[str, str]:
    """Map real cameras to simulated ones. Each of `requested` is NAME or REAL=SIM.

    If none is requested, cameras are paired by their names.
    """
    if pairs := dict(_pair(real, sim, text) for text in requested):
        return pairs
    if shared := [camera for camera in real.cameras if camera in sim.cameras]:
        return {camera: camera for camera in shared}
    if len(real.cameras) == len(sim.cameras) == 1:
        return {real.cameras[0]: sim.cameras[0]}
    sides = [", ".join(side.cameras) or "one, unnamed" for side in (real, sim)]
    example = "=".join(filter(None, (real.cameras[0], sim.cameras[0])))
    raise InvarError(
        f"The real cameras ({sides[0]}) and the simulated ones ({sides[1]}) share no name. Pair "
        f"them with --camera REAL=SIM, once for each, as in --camera {example}."
    )


def _pair(real: Recording, sim: Recording, text: str) -> tuple[str, str]:
    name, equals, sim_name = text.partition("=")
    if equals:
        return choose_camera(real, name or None), choose_camera(sim, sim_name or None)
    if len(sim.cameras) == 1:
        return choose_camera(real, name), sim.cameras[0]
    if len(real.cameras) == 1 and name in sim.cameras:
        return real.cameras[0], name
    camera = choose_camera(real, name)
    if camera and camera not in sim.cameras:
        raise InvarError(
            f"Name the simulated camera too, as in --camera {name}={sim.cameras[0]}. The choices "
            f"are: {', '.join(sim.cameras)}."
        )
    return camera, choose_camera(sim, camera or name)
