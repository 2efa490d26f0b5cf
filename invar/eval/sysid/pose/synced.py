"""A recording's frames, each matched with its row of the states."""

import re
from collections.abc import Collection, Iterator, Sequence
from dataclasses import dataclass, replace
from itertools import chain
from pathlib import Path

import numpy as np

from invar._utils import images
from invar._utils.progress import console
from invar.data.real import tables, twin, video
from invar.data.real.cameras import choose_camera, split_pair
from invar.data.real.clips import Clip, PictureClip
from invar.data.real.recording import Recording, open_recording
from invar.errors import InvarError
from invar.eval.sysid.pose.config import PoseConfig
from invar.eval.sysid.pose.logs import JointLog, read_dataset_log, read_episodes, read_log

MAX_ROWS = 2_000_000
MAX_SPARE_FRAMES = 1  # A recorder often stops between a frame and its row.


@dataclass(frozen=True, eq=False)
class CameraStream:
    """One real camera's clips, in order. `clip_rows` has the row of each frame of each."""

    name: str
    clips: list[Clip]
    clip_rows: list[np.ndarray]

    @property
    def rows(self) -> np.ndarray:
        return np.concatenate(self.clip_rows)

    def read(self, rows: np.ndarray) -> Iterator[np.ndarray]:
        """Yield the frames of `rows`, which must be sorted."""
        for clip, clip_rows in zip(self.clips, self.clip_rows, strict=True):
            if numbers := np.flatnonzero(np.isin(clip_rows, rows)).tolist():
                yield from clip.read(numbers)

    def frame_size(self) -> tuple[int, int]:
        """(height, width) as stored. `read` may shrink large pictures."""
        clip = self.clips[0]
        if isinstance(clip, PictureClip):
            return images.read_image(clip.paths[0], images.MAX_PIXELS).size[::-1]
        height, width, _ = next(clip.read([0])).shape
        return height, width


@dataclass(frozen=True, eq=False)
class SyncedRecording:
    """Frames by the scene's camera, with the joint log and the episode of each of its rows."""

    streams: dict[str, CameraStream]
    log: JointLog
    episodes: np.ndarray
    fingerprint: str


def open_synced_recording(config: PoseConfig) -> SyncedRecording:
    """Open the frames and the states, and match each frame with its row."""
    source = _enclosing_twin(config.real)
    recording = _twin_recording(source, config.real) if source else open_recording(config.real)
    pairs = _pair_cameras(recording, config.cameras)
    log = _read_states(config, source)
    if source:
        if len(log.values) != len(source.qpos):
            raise InvarError(
                f"{log.path} has {len(log.values)} rows, but the twin {source.folder} has "
                f"{len(source.qpos)}. Give a row for each of the twin's."
            )
        streams = {
            name: CameraStream(
                real, recording.clips_of(real), [np.array(list(source.frames[real]))]
            )
            for name, real in pairs.items()
        }
        episodes = source.episodes if log.episodes is None else log.episodes
    else:
        clips = {name: recording.clips_of(real) for name, real in pairs.items()}
        lengths = _episode_lengths(clips, recording.path)
        matched = _match_rows(lengths, log, recording.path)
        streams = {name: _stream(pairs[name], clips[name], matched) for name in pairs}
        labels = np.repeat(list(matched), [len(rows) for rows in matched.values()])
        episodes = labels if log.episodes is None else log.episodes
    _check_episodes(episodes, config.episodes or log.path)
    return SyncedRecording(streams, log, episodes, recording.fingerprint)


def _enclosing_twin(path: Path) -> twin.Twin | None:
    """The twin that `path` is, or whose frames it holds. Its frames' names give their rows."""
    path = path.absolute()
    for folder in (path, *path.parents):
        is_twin = all((folder / name).is_file() for name in (twin.SCENE, twin.QPOS, twin.EPISODES))
        holds_path = path == folder or path.is_relative_to(folder / twin.FRAMES)
        if is_twin and holds_path and path.is_dir():
            return twin.Twin.open(folder)
    return None


def _twin_recording(source: twin.Twin, path: Path) -> Recording:
    clips: list[Clip] = [
        PictureClip("", camera, len(frames), video.DEFAULT_FPS, list(frames.values()))
        for camera, frames in source.frames.items()
        if (source.folder / twin.FRAMES / camera).is_relative_to(path.absolute())
    ]
    if not clips:
        raise InvarError(f"{path} holds no pictures. {twin.LAYOUT}")
    return Recording(path, clips, [])


def _pair_cameras(recording: Recording, requested: Sequence[str]) -> dict[str, str]:
    """The real camera for each of the scene's."""
    pairs: dict[str, str] = {}
    for text in requested:
        real, name = split_pair(text, recording)
        name = name or real
        is_only_choice = len(requested) == len(recording.cameras) == 1 or recording.cameras == [""]
        if real in ("", text) and is_only_choice:
            camera = recording.cameras[0]
        else:
            try:
                camera = choose_camera(recording, real or name)
            except InvarError as error:
                raise InvarError(f"{error} Pair other names with --camera REAL={name}.") from None
        if name in pairs or camera in pairs.values():
            raise InvarError(
                f"--camera {text} repeats a camera of the scene or of {recording.path}, which has "
                f"{', '.join(recording.cameras) or 'only one'}. Name each once."
            )
        pairs[name] = camera
    return pairs


def _read_states(config: PoseConfig, source: twin.Twin | None) -> JointLog:
    if config.states:
        log = read_log(config.states)
    elif source:
        log = JointLog(source.folder / twin.QPOS, source.qpos)
    else:
        log = read_dataset_log(config.real, config.state_field)
    if len(log.values) > MAX_ROWS:
        raise InvarError(f"{log.path} holds over {MAX_ROWS} rows. Give a part of the recording.")
    path = config.episodes
    if not path and log.path.name == twin.QPOS and log.path.with_name(twin.EPISODES).is_file():
        path = log.path.with_name(twin.EPISODES)
    return replace(log, episodes=read_episodes(path, len(log.values))) if path else log


def _episode_lengths(clips: dict[str, list[Clip]], path: Path) -> dict[str, int]:
    lengths: dict[str, int] = {}
    for clip in chain.from_iterable(clips.values()):
        length = lengths.setdefault(clip.episode, clip.count)
        if abs(length - clip.count) > MAX_SPARE_FRAMES:
            raise InvarError(
                f"In episode {clip.episode} of {path}, one camera has {length} frames and "
                f"'{clip.camera}' has {clip.count}. Resample them to one frame for each state."
            )
    return lengths


def _match_rows(lengths: dict[str, int], log: JointLog, path: Path) -> dict[str, np.ndarray]:
    """The log's rows for each episode of frames: by name, or else in order."""
    count = len(log.values)
    labels = np.zeros(count, str) if log.episodes is None else log.episodes
    logged = {str(labels[rows[0]]): rows for rows in tables.rows_by_episode(labels)}
    total = sum(lengths.values())
    if not log.is_lerobot:
        logged = _rename_episodes(logged, lengths)
    if log.is_lerobot or set(lengths) <= set(logged):
        matched = {episode: logged[episode] for episode in lengths if episode in logged}
    elif log.episodes is not None and set(lengths) & set(logged):
        missing = next(episode for episode in lengths if episode not in logged)
        raise InvarError(
            f"{log.path} has some episodes of {path}, but not '{missing}'. Label its rows with the "
            f"names of the episodes: {', '.join(list(lengths)[:5])}."
        )
    elif len(lengths) == len(logged):
        matched = dict(zip(lengths, logged.values(), strict=True))
    elif total == count or len(lengths) == 1:
        cuts = np.cumsum(list(lengths.values()))[:-1]
        matched = dict(zip(lengths, np.split(np.arange(count), cuts), strict=True))
    else:
        raise InvarError(
            f"{path} has {total} frames in {len(lengths)} episodes, but {log.path} has {count} "
            f"rows in {len(logged)}. Give one row for each frame."
        )
    for episode, rows in matched.items():
        if abs(len(rows) - lengths[episode]) > MAX_SPARE_FRAMES:
            raise InvarError(
                f"'{episode}' in {path} has {lengths[episode]} frames, but {log.path} has "
                f"{len(rows)} rows for it. Resample the states to one row for each frame."
            )
    if skipped := [episode for episode in lengths if episode not in matched]:
        console.print(f"Skipping the episodes that have no states: {', '.join(skipped)}.")
    return matched


def _rename_episodes(
    logged: dict[str, np.ndarray], names: Collection[str]
) -> dict[str, np.ndarray]:
    """Give the log's episodes the frames' names, if all of their numbers agree: 7 is ep_007."""

    def numbers(name: str) -> tuple[int, ...]:
        return tuple(map(int, re.findall(r"[0-9]+", name)))

    by_number = {numbers(name): name for name in names}
    if sorted(map(numbers, logged)) != sorted(map(numbers, names)) or len(by_number) < len(logged):
        return logged
    return {by_number[numbers(label)]: rows for label, rows in logged.items()}


def _stream(name: str, clips: list[Clip], matched: dict[str, np.ndarray]) -> CameraStream:
    clips = [clip for clip in clips if clip.episode in matched]
    if not clips:
        raise InvarError(f"No episode has both states and frames of '{name}'. Restore its files.")
    clips.sort(key=lambda clip: matched[clip.episode][0])
    return CameraStream(name, clips, [matched[clip.episode][: clip.count] for clip in clips])


def _check_episodes(episodes: np.ndarray, path: Path) -> None:
    for rows in tables.rows_by_episode(episodes):
        if rows[-1] - rows[0] >= len(rows):
            raise InvarError(
                f"In {path}, the rows of episode {episodes[rows[0]]} are not consecutive. Give "
                "each stretch of the recording a label of its own."
            )
