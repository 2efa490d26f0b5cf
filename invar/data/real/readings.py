"""Deciding which part of each clip's name is its camera.

Every run of tokens in the names is a candidate. It is judged by its words, and by the files:
the cameras of one episode are equally long, and each camera keeps its frame size.
"""

import re
from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from enum import IntEnum
from itertools import permutations
from pathlib import Path
from typing import NamedTuple

import numpy as np

from invar.data.real import names
from invar.data.real.clips import Clip
from invar.errors import InvarError

MAX_UNNAMED_CAMERAS = 4  # More clips than this, with only their length in common, are episodes.
MAX_TOKENS = 5  # A camera's name starts and ends within this many tokens of an end or a number.
MIN_CORRELATED_EPISODES = 4  # Fewer lengths often correlate by chance.
BRACKETS = {")": "(", "]": "[", "}": "{"}
UNNAMED = "unnamed"  # The camera of ep1.mp4, where there is also an ep1_wrist.mp4.


class Fit(IntEnum):
    """How well the names and the files support a reading."""

    NONE = 0
    POSSIBLE = 1
    CERTAIN = 2


class NameSplit(NamedTuple):
    """A clip's name, cut around its camera. In a series of pictures, * is the frame number."""

    before: str
    camera: str
    after: str

    @property
    def episode(self) -> str:
        parts = re.sub(r"([ _.-])[ _.-]+", r"\1", (self.before + self.after).replace("*", ""))
        return "/".join(filter(None, (part.strip(" _.-") for part in parts.split("/"))))


@dataclass(frozen=True)
class LayoutReading:
    """One way to divide the clips into cameras and episodes."""

    splits: list[NameSplit]
    fit: Fit

    @property
    def cameras(self) -> list[str]:
        return [split.camera or UNNAMED for split in self.splits]

    @property
    def rank(self) -> tuple[int, bool, int, int, bool, int]:
        """The best reading has the fewest episodes and cameras, and then the fullest names."""
        is_plain = not _is_compound(set(self.cameras))
        episodes = len({split.episode for split in self.splits})
        is_named = all(map(names.names_a_view, set(self.cameras)))
        letters = sum(map(len, self.cameras))
        return self.fit, is_plain, -episodes, -len(set(self.cameras)), is_named, letters


def choose_reading(root: Path, clips: Sequence[Clip], suffix: str) -> list[NameSplit]:
    """Split each clip's name, which its `episode` holds, or refuse if two readings fit."""
    paths = [clip.episode for clip in clips]
    readings = [LayoutReading(splits, _judge(splits, clips)) for splits in _candidates(paths)]
    readings = sorted((r for r in readings if r.fit), key=lambda r: r.rank, reverse=True)
    if not readings:
        return _one_camera(paths)
    best = readings[0]
    rivals = [reading for reading in readings if _is_rival(reading, best)]
    if best.fit == Fit.CERTAIN and all(rival.fit < Fit.CERTAIN for rival in rivals):
        return best.splits
    offers = [best.splits, *(rival.splits for rival in rivals[:2])]
    if rivals:  # Both parts may name the camera, as in left/wrist.
        offers.insert(0, list(map(_cover, best.splits, rivals[0].splits)))
    options = {
        _pattern(splits): f"the cameras {', '.join(sorted({s.camera for s in splits} - {''})[:8])}"
        for splits in offers
    }
    options[_pattern([NameSplit(path, "", "") for path in paths])] = "episodes of one camera"
    raise InvarError(
        f"The names in {root} may be cameras or episodes, and the files do not settle it. Give "
        "one of these patterns in place of the folder, as in --real 'PATTERN':"
        + "".join(f"\n  '{root / text}{suffix}' for {about}" for text, about in options.items())
    )


def _is_rival(reading: LayoutReading, best: LayoutReading) -> bool:
    """Whether another part of the names would divide the best reading's cameras further."""
    overlaps = (
        len(a.before) < len(b.before + b.camera) and len(b.before) < len(a.before + a.camera)
        for a, b in zip(reading.splits, best.splits, strict=True)
    )
    pairs = set(zip(reading.cameras, best.cameras, strict=True))
    return len(pairs) > len(set(best.cameras)) and not _mostly(overlaps, 0.3)


def _cover(first: NameSplit, second: NameSplit) -> NameSplit:
    before = min(first.before, second.before, key=len)
    after = min(first.after, second.after, key=len)
    return NameSplit(before, "".join(first).removeprefix(before).removesuffix(after), after)


def _candidates(paths: list[str]) -> Iterator[list[NameSplit]]:
    """Every way to cut the same run of tokens out of each path, at one level from its end."""
    for level in range(1, max(path.count("/") for path in paths) + 2):
        columns = dict.fromkeys(zip(*(_cuts(path, level) for path in paths), strict=True))
        for starts, stops in permutations(columns, 2):
            splits = [
                _cut_out(path, start, stop)
                for path, (_, start), (stop, _) in zip(paths, starts, stops, strict=True)
            ]
            if _mostly((split.camera for split in splits), 0.3):
                yield splits


def _cut_out(path: str, start: int, stop: int) -> NameSplit:
    """A camera keeps the brackets that it opens, as in cam (left), though they are not tokens."""
    camera = path[start:stop]
    after = path[max(start, stop) :]
    while (
        after and after[0] in BRACKETS and camera.count(BRACKETS[after[0]]) > camera.count(after[0])
    ):
        camera += after[0]
        after = after[1:]
    return NameSplit(path[:start], camera, after)


def _cuts(path: str, level: int) -> list[tuple[int, int]]:
    """The gaps between tokens, counted from both ends of a name and from its first number."""
    parts = path.split("/")
    start = sum(len(part) + 1 for part in parts[:-level])
    stop = start + len(parts[-level]) if level <= len(parts) else start
    tokens = list(names.TOKEN.finditer(path, start, stop))
    ends = [start, *(token.end() for token in tokens)]
    starts = [*(token.start() for token in tokens), stop]
    number = next((i for i, token in enumerate(tokens) if token[0][0].isdigit()), 0)
    near = range(MAX_TOKENS + 1)
    indices = [*near, *(len(tokens) - i for i in near), number - 1, number, number + 1]
    return [(ends[i], starts[i]) for i in (min(max(i, 0), len(tokens)) for i in indices)]


def _mostly(flags: Iterable[object], share: float = 0.75) -> bool:
    values = [bool(flag) for flag in flags]
    return sum(values) >= share * len(values) > 0


def _judge(splits: list[NameSplit], clips: Sequence[Clip]) -> Fit:
    """Whether the parts that were cut out of the names are cameras."""
    values = Counter(split.camera for split in splits)
    if len(values) < 2 or "*" in "".join(values) or _mostly(map(_names_a_take, splits), 0.3):
        return Fit.NONE

    # The lengths. Equal ones prove little, unless they differ far more between episodes.
    rows = _simultaneous(splits, clips)
    in_step = [row for row in rows if _spread(row) < 0.02 or np.ptp([c.count for c in row]) <= 1]
    is_in_step = len(in_step) > len(rows) / 2
    lengths = sorted({max(clip.count for clip in row) for row in in_step})
    noise = np.median([_spread(row) for row in in_step] or [0])
    is_proven = is_in_step and np.log(lengths[-1] / lengths[0]) > 5 * noise

    # The place in the name, and the kind of number.
    is_paired = len({split.episode for split in splits}) < len(splits)
    in_episode = bool(rows) and _mostly(names.EPISODE.search(split.before) for split in splits)
    in_take = _mostly(names.TAKE.search(s.before) or names.STAMP.search(s.episode) for s in splits)
    is_index = all(re.fullmatch(r"\d{0,6}", value) for value in values)
    is_counter = any(map(names.COUNTER.search, values))  # such as 001

    # The words. Only those that differ between the supposed cameras tell them apart.
    shared = set.intersection(*(set(names.words(value)) for value in values))
    differing = {word for value in values for word in names.words(value)} - shared
    has_view = any(map(names.is_view_word, differing))
    has_camera = has_view and any(map(names.CAMERA_WORD.fullmatch, differing | shared))
    is_numbered = all(map(names.NUMBERED_CAMERA.fullmatch, values))
    is_numbered &= is_paired or not is_counter
    is_view = is_numbered or (has_view and _mostly(map(names.names_a_view, values.elements())))
    is_alone = is_view and _mostly(map(_stands_alone, splits))
    is_telling = len(rows) > 1 if is_numbered else not differing <= {"left", "right"}

    proofs = (
        is_view and has_camera and (is_paired or is_in_step),  # pick_front, pick_wrist
        is_alone and (is_in_step or in_episode or is_telling),  # top/1, side/1
        is_proven and (len(lengths) > 2 or in_episode or not is_index),  # zed/1, oak/1
        in_episode and is_in_step and not is_index,  # ep1/24400334, ep1/18026681
    )
    if any(proofs) and not (is_counter or _is_compound(values)):
        return Fit.CERTAIN
    sizes = {(split.camera, clip.stored.size) for split, clip in zip(splits, clips, strict=True)}
    recurs = "" not in values and _mostly(count > 1 for count in values.values())
    hints = (
        is_proven or in_episode or is_alone,
        has_camera and not is_counter,
        in_take and is_paired and bool(rows) and not is_index,
        is_in_step and len(values) <= MAX_UNNAMED_CAMERAS and not is_counter,
        (has_view or (len(rows) > 1 and not is_index)) and _mostly(_spread(r) < 0.1 for r in rows),
        not is_counter and _vary_together(rows),
        recurs and all(map(names.SERIAL.search, values)),
        recurs and len(sizes) == len(values) and len({size for _, size in sizes}) > 1,
    )
    return Fit.POSSIBLE if any(hints) else Fit.NONE


def _names_a_take(split: NameSplit) -> bool:
    """Whether the supposed camera holds a time, or any part of a name such as episode_7."""
    start = len(split.before)
    stop = start + len(split.camera)
    takes = names.TAKE.finditer("".join(split))
    overlaps = any(take.start() < stop and start < take.end() for take in takes)
    return bool(overlaps or names.STAMP.search(split.camera) or names.TAKE.match(split.camera))


def _stands_alone(split: NameSplit) -> bool:
    """Whether no other word adjoins the camera's name, as push does in push_left."""
    beside = names.words(split.before.split("/")[-1])[-1:]
    beside += names.words(split.after.split("/")[0])[:1]
    return all(word[0].isdigit() or names.FILLER.fullmatch(word) for word in beside)


def _is_compound(values: Iterable[str]) -> bool:
    """Whether names and numbers vary apart from each other, as in front_0, front_1 and wrist_0."""
    numbers = Counter(
        tuple(re.findall(r"\d+", value)) for value in values if re.search(r"\d", value)
    )
    stems = Counter(re.sub(r"\d+", "", value) for value in values)
    repeated = sum(count > 1 for count in stems.values())
    return repeated > 1 or (repeated > 0 and max(numbers.values()) > 1)


def _simultaneous(splits: list[NameSplit], clips: Sequence[Clip]) -> list[Sequence[Clip]]:
    """The sets of clips that would have been recorded together: by name, or else in order."""
    episodes = defaultdict(list)
    cameras = defaultdict(list)
    for split, clip in zip(splits, clips, strict=True):
        episodes[split.episode].append(clip)
        cameras[split.camera].append(clip)
    rows: list[Sequence[Clip]] = [row for row in episodes.values() if len(row) > 1]
    if 2 * sum(map(len, rows)) >= len(clips) or (rows and names.EPISODE.search(splits[0].before)):
        return rows
    counts = {len(column) for column in cameras.values()}
    return list(zip(*cameras.values(), strict=True)) if len(counts) == 1 < min(counts) else []


def _spread(row: Sequence[Clip]) -> float:
    """The relative difference of the clips' lengths, in frames or in seconds if that is less."""
    lengths = np.log([(clip.count, clip.count / clip.fps) for clip in row])
    return float(np.ptp(lengths, axis=0).min())


def _vary_together(rows: list[Sequence[Clip]]) -> bool:
    """Whether lengths follow each other, as those of cameras with other rates or starts do."""
    if len(rows) < MIN_CORRELATED_EPISODES:
        return False
    counts = np.array([[clip.count for clip in row[:2]] for row in rows]).T
    return bool(np.ptp(counts, axis=1).all() and np.corrcoef(counts)[0, 1] > 0.99)


def _one_camera(paths: list[str]) -> list[NameSplit]:
    """Each clip is an episode. The camera has a name if all of them say the same view."""
    runs = [set(re.findall(r"[^\W\d_]+(?:[ _.-][^\W\d_]+)*", path)) for path in paths]
    views = sorted(filter(names.names_a_view, set.intersection(*runs)))
    named = [
        view for view in views if not re.fullmatch(r"rgb|colou?r|cam|camera|scene", view, re.I)
    ]
    camera = re.sub(r"[ _.-](ep|episode|demo|frame)$", "", named[0]) if len(named) == 1 else ""
    return [NameSplit(path, camera, "") for path in paths]


def _pattern(splits: list[NameSplit]) -> str:
    """The pattern, without its suffix, that makes `layout` give this reading."""
    splits = [split for split in splits if split.camera] or splits
    rows = [(s.before + re.sub("[^/]+", "{camera}", s.camera) + s.after).split("/") for s in splits]
    levels = []
    for texts in zip(*(row[::-1] for row in rows), strict=False):
        pieces = re.split(r"(\{camera\}|\*)", texts[0])
        if len(set(texts)) > 1:
            pieces[::2] = [re.sub(r"[^ _.-](.*[^ _.-])?", "{episode}", p) for p in pieces[::2]]
        levels.append("".join(pieces))
    return "**/" * (len(set(map(len, rows))) > 1) + "/".join(levels[::-1])
