"""Finding the clips in a folder of videos or pictures, and saying which files are left out."""

import re
from collections import Counter, defaultdict
from collections.abc import Iterator
from dataclasses import replace
from decimal import Decimal
from pathlib import Path, PurePosixPath

import numpy as np

from invar._utils import images
from invar._utils.files import list_files, natural_order
from invar._utils.progress import console
from invar.data.real import names, video
from invar.data.real.clips import Clip, PictureClip, StackClip, VideoClip
from invar.data.real.readings import MAX_UNNAMED_CAMERAS, UNNAMED, NameSplit, choose_reading

MAX_FILES = 2_000_000
MAX_STILLS = 4  # This few pictures beside videos are thumbnails or plots.
SUFFIXES = video.SUFFIXES + images.SUFFIXES
FIELD = re.compile(r"(\{episode\}|\{camera\}|\*\*/|\*)")
STEP_FOLDER = re.compile(r"((step|frame|t|time\w*?)[ _-]?)?\d+(\.\d+)?", re.I)

ClipFiles = dict[Clip, list[str]]


def is_pattern(path: Path) -> bool:
    """Whether `path` is a pattern with {episode}, {camera} or *, and not an existing file."""
    return not path.exists() and bool(FIELD.search(str(path)))


def find_clips(path: Path, problems: list[str]) -> list[Clip]:
    """`path` is a file, a folder, or a pattern. Damaged files are added to `problems`."""
    if is_pattern(path):
        return _by_pattern(path, problems)
    root = path.parent if path.is_file() else path
    files = [path.name] if path.is_file() else _media_files(root)
    whole = [name for name in files if _is_whole_clip(root / name)]
    groups = [(name.rpartition(".")[0], "", [name]) for name in whole]
    groups += _picture_series(sorted(set(files) - set(whole)))
    found = _merge_stills(root, _color_clips(root, groups, problems))
    clips = sorted(found, key=lambda clip: natural_order(clip.episode))
    if not clips:
        return []
    suffixes = {PurePosixPath(name).suffix.lower() for group in found.values() for name in group}
    splits = choose_reading(root, clips, suffixes.pop() if len(suffixes) == 1 else ".*")
    has_cameras = any(split.camera for split in splits)
    tails = {clip.episode.rpartition("/")[2] for clip in clips}
    # What every picture is called, such as frame_*, is no part of an episode's name.
    tail = tails.pop() if len(tails) == 1 and "*" in clips[0].episode else ""
    splits = [NameSplit(a.removesuffix(tail), b, c.removesuffix(tail)) for a, b, c in splits]
    return [
        replace(clip, episode=s.episode or path.name, camera=s.camera or UNNAMED * has_cameras)
        for clip, s in zip(clips, splits, strict=True)
    ]


def _report_skipped(root: Path, files: list[str], reason: str) -> None:
    if files:
        count = "1 file" if len(files) == 1 else f"{len(files)} files"
        console.print(f"Skipping {count} in {root}, such as {files[0]}: {reason}.")


def _media_files(root: Path) -> list[str]:
    files = list_files(root, ("",), MAX_FILES)
    others = [name for name in files if not name.lower().endswith(SUFFIXES)]
    kinds = Counter(PurePosixPath(name).suffix or "no suffix" for name in others)
    listing = ", ".join(kind for kind, _ in kinds.most_common(10))
    _report_skipped(root, others, f"not a format of picture or video that invar reads ({listing})")
    return [name for name in files if name.lower().endswith(SUFFIXES)]


def _is_whole_clip(path: Path) -> bool:
    return path.name.lower().endswith(video.SUFFIXES) or images.count_pages(path) > 1


def _open_clip(root: Path, episode: str, camera: str, files: list[str]) -> Clip:
    path = root / files[0]
    if path.name.lower().endswith(video.SUFFIXES):
        index = video.index_video(path)
        return VideoClip(episode, camera, index.count, index.fps, path)
    if (pages := images.count_pages(path)) > 1:
        return StackClip(episode, camera, pages, video.DEFAULT_FPS, path)
    paths = [root / name for name in sorted(files, key=_frame_order)]
    return PictureClip(episode, camera, len(paths), video.DEFAULT_FPS, paths)


def _frame_order(name: str) -> list[Decimal | str]:
    """Numbers may be timestamps, so 1.25 comes before 1.5."""
    pieces = re.split(r"([0-9]+(?:\.[0-9]+)?)", name.rpartition(".")[0].casefold())
    return [Decimal(piece) if index % 2 else piece for index, piece in enumerate(pieces)]


def _color_clips(
    root: Path, groups: list[tuple[str, str, list[str]]], problems: list[str]
) -> ClipFiles:
    """Open each (episode, camera, files), and drop depth maps and masks unless they are all."""
    clips: ClipFiles = {}
    for episode, camera, files in groups:
        try:
            clips[_open_clip(root, episode, camera, files)] = files
        except video.UnreadableFileError as error:
            problems.append(error.problem)
    for reason, applies in (
        ("one channel of over 8 bits, which is how depth is stored", lambda c: c.stored.is_depth),
        ("a mask, by both its name and its few colors", _is_mask),
    ):
        dropped = list(filter(applies, clips))
        if len(dropped) < len(clips):
            _report_skipped(root, [name for clip in dropped for name in clips.pop(clip)], reason)
    return clips


def _is_mask(clip: Clip) -> bool:
    if not names.MASK.search(f"{clip.episode}/{clip.camera}"):
        return False
    pixels = next(clip.read([0]))[::4, ::4].reshape(-1, 3) // 8
    counts = np.unique(pixels, axis=0, return_counts=True)[1]
    return bool(np.sort(counts)[-16:].sum() > 0.97 * len(pixels))


def _picture_series(files: list[str]) -> Iterator[tuple[str, str, list[str]]]:
    """Group pictures whose names differ only in the frame's number, which becomes a *."""
    families = defaultdict(list)
    for name in files:
        stem, _, suffix = name.rpartition(".")
        start = stem.rfind("/") + 1
        numbers = _free_numbers(stem, start)
        if not numbers and STEP_FOLDER.fullmatch(step := PurePosixPath(stem).parent.name):
            start -= len(step) + 1  # Each step has a folder, with a picture for each camera.
            numbers = _free_numbers(stem, start)
        key = stem[:start], names.NUMBER.sub("*", stem[start:]), len(numbers), suffix.lower()
        families[key].append((name, numbers))
    for (_, _, slots, _), members in families.items():
        counts = [len({numbers[slot][0] for _, numbers in members}) for slot in range(slots)]
        # The frame's number is the last that takes many values. A timestamp may go with it.
        last = sorted(range(slots), key=lambda i: min(counts[i], MAX_UNNAMED_CAMERAS + 1))[-1:]
        varying = [i for i in range(slots) if i in last or counts[i] > max(1, len(members) / 2)]
        series = defaultdict(list)
        for name, numbers in members:
            label = name.rpartition(".")[0]
            for slot in reversed(varying):
                label = f"{label[: numbers[slot].start()]}*{label[numbers[slot].end() :]}"
            series[label].append(name)
        yield from ((label, "", group) for label, group in series.items())


def _free_numbers(stem: str, start: int) -> list[re.Match[str]]:
    """The numbers that may count frames, which leaves out those of cam0 and ep7."""
    numbers = list(names.NUMBER.finditer(stem, start))
    free = [n for n in numbers if not names.BEFORE_LABEL.search(stem, start, n.start())]
    return free or [n for n in numbers[-1:] if len(n[0]) > 2]


def _merge_stills(root: Path, clips: ClipFiles) -> ClipFiles:
    """Make one clip of a folder of unrelated pictures, and drop the odd still beside real clips."""
    merged = {clip: files for clip, files in clips.items() if not isinstance(clip, PictureClip)}
    has_videos = bool(merged)
    folders: dict[str, dict[str, list[str]]] = defaultdict(lambda: defaultdict(list))
    for clip, files in clips.items():
        if clip not in merged:
            folders[re.sub(r"[^/]*$", "", clip.episode)][clip.episode] += files
    stills = []
    for folder, series in folders.items():
        files = [name for group in series.values() for name in group]
        singles = {label for label, group in series.items() if len(group) == 1}
        views = {label for label in series if names.names_a_view(label.removeprefix(folder))}
        is_pile = len(singles) > len(files) / 5 and len(views) < 2
        for label, group in ({f"{folder}*": files} if is_pile else series).items():
            is_odd = label in singles - views and not is_pile
            if is_odd or (has_videos and len(group) <= MAX_STILLS):
                stills += group
            else:
                merged[_open_clip(root, label, "", group)] = group
    _report_skipped(root, stills, "a still picture beside videos or series of frames")
    return merged


def _by_pattern(pattern: Path, problems: list[str]) -> list[Clip]:
    root = next(parent for parent in pattern.parents if not FIELD.search(str(parent)))
    text = pattern.relative_to(root).as_posix()
    files = _media_files(root)
    # {episode}_{camera} can cut a_b_c in two places. The right cut pairs the most clips.
    cuts = [_match(text, episode, files) for episode in ("[^/]*?", "[^/]*", r"[^/]*\d")]
    labels = min(cuts, key=lambda cut: (-len(cut), _grid_size(set(cut.values()))))
    _report_skipped(root, [name for name in files if name not in labels], "not in the pattern")
    groups = defaultdict(list)
    for name, (episode, camera) in labels.items():
        groups[episode or root.name, camera, name * _is_whole_clip(root / name)].append(name)
    keys = sorted(groups, key=lambda key: natural_order("/".join(key)))
    return list(_color_clips(root, [(*key[:2], groups[key]) for key in keys], problems))


def _grid_size(pairs: set[tuple[str, str]]) -> int:
    return len({episode for episode, _ in pairs}) * len({camera for _, camera in pairs})


def _match(pattern: str, episode_rule: str, files: list[str]) -> dict[str, tuple[str, str]]:
    """The episode and the camera of each file that fits the pattern."""
    pieces = FIELD.split(pattern.removesuffix(".*"))
    fields = pieces[1::2]
    rules = {"{episode}": f"({episode_rule})", "**/": "(?:(.*)/)?"}
    pieces[::2] = map(re.escape, pieces[::2])
    pieces[1::2] = [rules.get(field, "([^/]*?)") for field in fields]
    rule = re.compile("".join(pieces) + r"\.\w+" * pattern.endswith(".*"), re.I)
    labels = {}
    for match in filter(None, map(rule.fullmatch, files)):
        # Pictures that differ only by * are frames of one clip. Videos are each their own.
        is_video = match.string.lower().endswith(video.SUFFIXES)
        episode: list[str] = []
        camera: list[str] = []
        for field, word in zip(fields, match.groups(), strict=True):
            if word and (is_video or field != "*"):
                (camera if field == "{camera}" else episode).append(word)
        labels[match.string] = _join(episode), _join(camera)
    return labels


def _join(words: list[str]) -> str:
    return words[0] if len(set(words)) == 1 else "/".join(words)
