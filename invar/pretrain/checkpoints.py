"""A run's checkpoints. Each is written atomically, and is verified before it is used.

They are plain safetensors, and not an engine's own format, so that any engine resumes any run.
"""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import NotRequired, TypedDict

from safetensors.torch import load_file
from torch import Tensor

from invar._utils.files import (
    PARTIAL,
    Format,
    atomic,
    partial_of,
    remove,
    sha256,
    write_json,
    write_tensors,
)
from invar._utils.progress import console
from invar.errors import InvarError

METADATA = "checkpoint.json"

State = dict[str, dict[str, Tensor]]  # named groups of named tensors, with a file for each group


class CheckpointMetadata(TypedDict):
    """The content of checkpoint.json."""

    step: int
    sha256: dict[str, str]
    score: NotRequired[float | None]
    damaged: NotRequired[Sequence[Sequence[int]]]
    """The source, part and index of each corrupt sample that has been found."""


FORMAT = Format[CheckpointMetadata]("checkpoint", 1, ("step", "sha256"))


@dataclass(frozen=True)
class Checkpoints:
    """The folder that holds a run's checkpoints, with a subfolder for each."""

    folder: Path

    def path(self, step: int) -> Path:
        return self.folder / f"step-{step:08d}"

    def steps(self) -> list[int]:
        names = self.folder.glob(f"step-{'[0-9]' * 8}")
        return sorted(int(path.name.removeprefix("step-")) for path in names)

    def metadata(self, step: int) -> CheckpointMetadata | None:
        """Returns None if the file is missing or damaged."""
        try:
            return FORMAT.read(self.path(step) / METADATA)
        except (InvarError, FileNotFoundError):
            return None

    def is_intact(self, step: int) -> bool:
        metadata = self.metadata(step)
        hashes = metadata and metadata["sha256"]
        return (
            isinstance(hashes, dict)
            and bool(hashes)
            and all(
                (self.path(step) / name).is_file() and sha256(self.path(step) / name) == expected
                for name, expected in hashes.items()
            )
        )

    def by_score(self) -> list[int]:
        """The validated steps, best first. Of two that tie, the later is better."""
        scores = {step: data.get("score") for step in self.steps() if (data := self.metadata(step))}
        ranked = sorted((score, step) for step, score in scores.items() if score is not None)
        return [step for _, step in reversed(ranked)]

    def latest(self) -> int:
        """The step of the newest intact checkpoint, or 0 if there are no checkpoints."""
        return self._first_intact(reversed(self.steps()))

    def best(self) -> int:
        """The step with the best score, or else the last. No other stands in if it is damaged."""
        step = (self.by_score() or self.steps()[-1:] or [0])[0]
        # A checkpoint whose metadata is lost may have had the best score.
        unranked = [other for other in self.steps() if self.by_score() and not self.metadata(other)]
        for candidate in (step, *unranked):
            if candidate and not self.is_intact(candidate):
                raise InvarError(
                    f"{self.path(candidate)} is damaged, and may be the run's best checkpoint. "
                    "Restore it from a copy, or delete it to go on with the others."
                )
        return step

    def _first_intact(self, steps: Iterable[int]) -> int:
        for step in steps:
            if self.is_intact(step):
                return step
            console.print(f"Skipping {self.path(step)}, which is damaged.")
        if self.steps():
            raise InvarError(
                f"Every checkpoint in {self.folder} is damaged. Restore one from a copy, or delete "
                "that folder to train again from the start."
            )
        return 0

    def save(
        self, step: int, state: State, score: float | None, damaged: Sequence[Sequence[int]]
    ) -> None:
        with atomic(self.path(step)) as folder:
            folder.mkdir()
            for name, tensors in state.items():
                write_tensors(folder / f"{name}.safetensors", tensors, {})
            hashes = {file.name: sha256(file) for file in sorted(folder.iterdir())}
            metadata = CheckpointMetadata(step=step, sha256=hashes, score=score, damaged=damaged)
            write_json(folder / METADATA, FORMAT.stamp(metadata))

    def load(self, step: int, *groups: str) -> State:
        """Load these groups of tensors, or by default all of them."""
        files = FORMAT.read(self.path(step) / METADATA)["sha256"]
        groups = groups or tuple(Path(name).stem for name in files)
        paths = {name: self.path(step) / f"{name}.safetensors" for name in groups}
        for path in paths.values():
            if sha256(path) != files.get(path.name):
                raise InvarError(
                    f"{path} is damaged. Restore it from a copy, or delete its folder."
                )
        return {name: load_file(path) for name, path in paths.items()}

    def set_aside_after(self, step: int) -> None:
        """Rename the damaged checkpoints that resuming skipped. They are the user's to delete."""
        for later in (self.path(saved) for saved in self.steps() if saved > step):
            aside = later.with_name(f"damaged-{later.name}")
            remove(aside)
            later.rename(aside)

    def prune(self, keep: int) -> None:
        """Delete all but the `keep` newest and the best. Each is renamed first, so that a
        half-deleted one never looks damaged."""
        for leftover in self.folder.glob(f".*{PARTIAL}"):
            remove(leftover)
        for old in set(self.steps()[:-keep]) - set(self.by_score()[:1]):
            remove(self.path(old).rename(partial_of(self.path(old))))
