"""The gripper's position in each frame, from recordings that store it."""

from pathlib import Path, PurePosixPath

import numpy as np

from invar._utils.files import list_files, read_json
from invar.data.real import layout, lerobot
from invar.data.real.clips import Clip
from invar.data.real.recording import Recording
from invar.errors import InvarError, suggest

JSON_FIELD = "states"
MAX_JSON_BYTES = 50_000_000
MAX_REACH_M = 20

PositionTables = dict[Clip, tuple[Path, np.ndarray]]  # each with the file that it came from


def gripper_positions(
    recording: Recording, clips: list[Clip], field: str | None = None
) -> dict[Clip, np.ndarray]:
    """(frames, 3) positions in meters, for each clip that has them. Its last frame may lack one."""
    if lerobot.is_dataset(recording.path):
        tables = _from_dataset(lerobot.LeRobotDataset(recording.path, []), clips, field)
    else:
        tables = _from_json(recording.path, clips, field or JSON_FIELD)
    if field and not tables:
        raise InvarError(
            f"No episode of {recording.path} has '{field}'. Put a JSON file that is named after "
            "each episode in that folder, or leave --positions out."
        )
    for clip, (source, rows) in tables.items():
        if rows.ndim != 2 or rows.shape[1] < 3 or abs(len(rows) - clip.count) > 1:
            raise InvarError(
                f"{source} has positions of shape {rows.shape}, for {clip.count} frames. Give a "
                "row for each frame that starts with x, y and z."
            )
        if not (np.abs(rows[:, :3]) < MAX_REACH_M).all():
            raise InvarError(
                f"{source} has positions that are not numbers, or are over {MAX_REACH_M}. Give "
                "them in meters."
            )
    return {clip: rows[: clip.count, :3] for clip, (_, rows) in tables.items()}


def _from_dataset(
    dataset: lerobot.LeRobotDataset, clips: list[Clip], field: str | None
) -> PositionTables:
    if field and field not in dataset.features:
        raise InvarError(f"{dataset.folder} has no '{field}'. {suggest(field, dataset.features)}")
    observed = [name for name in dataset.features if name.startswith("observation")]
    for name in [field] if field else observed:
        axes = [
            column.lower().replace(".", "_").split("_")[-1] for column in dataset.column_names(name)
        ]
        starts = [i for i in range(len(axes)) if axes[i : i + 3] == ["x", "y", "z"]]
        if starts or field:
            intact = [clip for clip in clips if int(clip.episode) in dataset.tables]
            first = starts[0] if starts else 0
            return {
                clip: (dataset.folder, dataset.rows(int(clip.episode), [name])[name][:, first:])
                for clip in intact
            }
    return {}


def _from_json(folder: Path, clips: list[Clip], field: str) -> PositionTables:
    names = list_files(folder, (".json",), layout.MAX_FILES) if folder.is_dir() else []
    paths = [PurePosixPath(name).with_suffix("") for name in names]
    tables = {}
    for clip in clips:
        episode = PurePosixPath(clip.episode)
        # train/7.json and val/7.json may both exist, so the nearest path wins.
        matches = [
            (len(set(path.parts) & set(episode.parts)), name)
            for path, name in zip(paths, names, strict=True)
            if path.name == episode.name or path.parent == episode
        ]
        file = folder / max(matches)[1] if matches else None
        content = read_json(file) if file and file.stat().st_size < MAX_JSON_BYTES else {}
        if file and field in content:
            try:
                tables[clip] = file, np.array(content[field], float)
            except (TypeError, ValueError):
                raise InvarError(
                    f"'{field}' in {file} is not a table of numbers. Correct it."
                ) from None
    return tables
