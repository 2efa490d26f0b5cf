"""Finding the episodes and the cameras in a folder of videos or pictures."""

import re
from collections import defaultdict
from dataclasses import replace
from decimal import Decimal
from pathlib import Path, PurePosixPath

from invar._utils import images
from invar._utils.files import list_files, natural_order
from invar._utils.progress import console
from invar.data.real import video
from invar.data.real.clips import Clip, PictureClip, VideoClip
from invar.errors import InvarError

MAX_FILES = 2_000_000
MAX_CAMERAS = 4  # This limits only cameras that neither a pattern nor their names identify.
SUFFIXES = video.SUFFIXES + images.SUFFIXES
FIELD = re.compile(r"(\{episode\}|\{camera\}|\*)")
NOT_COLOR = re.compile(r"(?<![a-z])(masks?|seg|segm|segmentations?|depths?)(?![a-z])", re.I)
CAMERA = re.compile(
    r"cam|wrist|gripper|exterior|overhead|view|laptop|phone"
    r"|(?<![a-z])(front|top|side|left|right|head|hand)(?![a-z])",
    re.I,
)
EPISODE = re.compile(
    r"(ep|episode|demo|run|traj|trajectory|take|seq|clip|video|rollout|trial)[ _-]*\d"
    r"|^(train|val|test)$",
    re.I,
)

PathParts = tuple[str, ...]
FileGroups = dict[PathParts, list[str]]  # the files of each clip


def is_pattern(path: Path) -> bool:
    """Whether `path` is a pattern with {episode}, {camera} or *, and not an existing file."""
    return not path.exists() and bool(FIELD.search(str(path)))


def find_clips(path: Path, problems: list[str]) -> list[Clip]:
    """`path` is a file, a folder, or a pattern. Files that cannot be used go to `problems`."""
    if is_pattern(path):
        return _by_pattern(path, problems)
    if path.is_file():
        return list(_open_clips(path.parent, {(path.stem,): [path.name]}, problems).values())
    names = list_files(path, SUFFIXES, MAX_FILES)
    others = list(filter(NOT_COLOR.search, names))
    if 0 < len(others) < len(names):
        console.print(f"Skipping {len(others)} masks or depth maps, such as {path / others[0]}.")
        names = [name for name in names if not NOT_COLOR.search(name)]
    videos = [name for name in names if _is_video(name)]
    groups = _picture_series([name for name in names if not _is_video(name)])
    if videos:  # A few pictures beside videos are thumbnails or plots.
        groups = {parts: series for parts, series in groups.items() if len(series) > MAX_CAMERAS}
    for name in videos:
        parts = PurePosixPath(name).with_suffix("").parts
        groups[PurePosixPath(name).parts if parts in groups else parts] = [name]
    clips = _open_clips(path, groups, problems)
    level = _camera_level(path, clips, groups)
    if level is None:
        return [replace(clip, episode=clip.episode or path.name) for clip in clips.values()]
    return [
        replace(clip, camera=parts[level], episode="/".join(_without(parts, level)) or path.name)
        for parts, clip in clips.items()
    ]


def _is_video(name: str) -> bool:
    return name.lower().endswith(video.SUFFIXES)


def _open_clips(root: Path, groups: FileGroups, problems: list[str]) -> dict[PathParts, Clip]:
    clips: dict[PathParts, Clip] = {}
    for parts in sorted(groups, key=lambda parts: natural_order("/".join(parts))):
        paths = [root / name for name in _frame_order(groups[parts])]
        episode = "/".join(parts)
        if not _is_video(paths[0].name):
            clips[parts] = PictureClip(episode, "", len(paths), video.DEFAULT_FPS, paths)
            continue
        try:
            index = video.index_video(paths[0])
            clips[parts] = VideoClip(episode, "", index.count, index.fps, paths[0])
        except video.UnreadableFileError as error:
            problems.append(error.problem)
    return clips


def _frame_order(names: list[str]) -> list[str]:
    """Sort frames by name. Plain numbers may be timestamps, so 1.25 comes before 1.5."""
    stems = {name: PurePosixPath(name).stem for name in names}
    if all(re.fullmatch(r"\d+(\.\d+)?", stem) for stem in stems.values()):
        return sorted(names, key=lambda name: Decimal(stems[name]))
    return sorted(names, key=natural_order)


def _picture_series(names: list[str]) -> FileGroups:
    """Group pictures into clips: by folder, and by name where there are front_001 and wrist_001."""
    folders = defaultdict(list)
    groups: FileGroups = {}
    for name in names:
        folders[PurePosixPath(name).parent.parts].append(name)
    for folder, members in folders.items():
        series = _split_by_name(members)
        lengths = [len(files) for files in series.values()]
        synchronized = all(series) and min(lengths) == max(lengths) > MAX_CAMERAS >= len(series)
        is_named = all(CAMERA.search(label) or EPISODE.search(label) for label in series)
        if len(series) > 1 and (is_named or synchronized):
            groups |= {(*folder, *label.split("/")): files for label, files in series.items()}
        else:
            groups[folder] = members
    return groups


def _split_by_name(names: list[str]) -> dict[str, list[str]]:
    """Group names by what is left of each once its frame number is removed."""
    series = defaultdict(list)
    for name in names:
        stem = PurePosixPath(name).stem
        labels = [
            re.sub(r"[ _.-]+", "_", stem[: match.start()] + stem[match.end() :]).strip("_")
            for match in re.finditer(r"\d+(\.\d+)?", stem)
            if not re.search(r"(cam|camera|ep|episode)[ _-]*$", stem[: match.start()], re.I)
        ]
        label = labels[-1] if labels else ""
        if CAMERA.search(label):  # A label such as ep1_front names an episode and a camera.
            label = re.sub(r"^((?:ep|episode|demo)_?\d+)_", r"\1/", label, flags=re.I)
        series[label].append(name)
    return series


def _without(parts: PathParts, level: int) -> PathParts:
    return parts[:level] + parts[level:][1:]


def _camera_level(root: Path, clips: dict[PathParts, Clip], files: FileGroups) -> int | None:
    """Which part of a clip's path names its camera, counted from the end, if any does."""
    levels = range(-min(map(len, clips), default=0), 0)
    values = {level: {parts[level] for parts in clips} for level in levels}
    levels_that_vary = [
        level
        for level in levels
        if len(values[level]) > 1 and not any(map(EPISODE.search, values[level]))
    ]
    named = [level for level in levels_that_vary if all(map(CAMERA.search, values[level]))]
    if len(named) == 1:
        return named[0]
    # Cameras of one episode have the same length, and different episodes seldom do.
    synchronized = {}
    for level in levels_that_vary:
        lengths = _lengths_across(clips, level)
        equal_sets = sum(max(counts) - min(counts) <= 1 for counts in lengths)
        if len(values[level]) <= MAX_CAMERAS and equal_sets > len(lengths) / 2:
            synchronized[level] = len(lengths)
    if not synchronized:
        return None
    level = max(synchronized)
    if len(synchronized) == 1 and synchronized[level] > 1:
        return level
    example = next(iter(clips))
    fields = [
        "{episode}" if len(values.get(i, ())) > 1 else example[i] for i in range(-len(example), 0)
    ]
    suffix = PurePosixPath(files[example][0]).suffix
    end = suffix if _is_video(suffix) else f"/*{suffix}"
    as_episodes = "/".join(fields)
    fields[level] = "{camera}"
    raise InvarError(
        f"In {root}, {', '.join(sorted(values[level]))} have the same length, so they may be "
        f"cameras or episodes. Say which, by giving one of these in place of the folder: "
        f"'{root}/{'/'.join(fields)}{end}' or '{root}/{as_episodes}{end}'."
    )


def _lengths_across(clips: dict[PathParts, Clip], level: int) -> list[list[int]]:
    """The lengths in each set of clips whose paths differ only at `level`."""
    sets = defaultdict(list)
    for parts, clip in clips.items():
        sets[_without(parts, level)].append(clip.count)
    return [counts for counts in sets.values() if len(counts) > 1]


def _by_pattern(pattern: Path, problems: list[str]) -> list[Clip]:
    root = next(parent for parent in pattern.parents if not FIELD.search(str(parent)))
    pieces = FIELD.split(pattern.relative_to(root).as_posix())
    fields = pieces[1::2]
    rule = re.compile("([^/]*?)".join(map(re.escape, pieces[::2])), re.I)
    groups: FileGroups = defaultdict(list)
    for name in list_files(root, SUFFIXES, MAX_FILES):
        if match := rule.fullmatch(name):
            # Pictures that differ only by * are frames of one clip. Videos are each their own.
            in_episode = ("{episode}", "*") if _is_video(name) else ("{episode}",)
            words = list(zip(fields, match.groups(), strict=True))
            episode = "/".join(dict.fromkeys(word for field, word in words if field in in_episode))
            camera = "/".join(dict.fromkeys(word for field, word in words if field == "{camera}"))
            groups[episode or root.name, camera].append(name)
    return [
        replace(clip, episode=episode, camera=camera)
        for (episode, camera), clip in _open_clips(root, groups, problems).items()
    ]
