"""A run's checkpoints. Each is whole or absent, and is verified before it is used."""

from collections.abc import Iterable
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from safetensors import SafetensorError
from safetensors.torch import load_file, save_file
from torch import Tensor

from invar._utils.files import PARTIAL, Format, atomic, partial_of, remove, sha256, write_json
from invar._utils.progress import console
from invar.errors import InvarError, first_line

FACTS = "checkpoint.json"
FORMAT = Format("checkpoint", 1, ("step", "sha256"))

State = dict[str, dict[str, Tensor]]


@dataclass(frozen=True)
class Checkpoints:
    folder: Path

    def path(self, step: int) -> Path:
        return self.folder / f"step-{step:08d}"

    def steps(self) -> list[int]:
        names = self.folder.glob(f"step-{'[0-9]' * 8}")
        return sorted(int(path.name.removeprefix("step-")) for path in names)

    def facts(self, step: int) -> dict[str, Any]:
        """Empty if they cannot be read."""
        try:
            return FORMAT.read(self.path(step) / FACTS)
        except (InvarError, FileNotFoundError):
            return {}

    def is_whole(self, step: int) -> bool:
        hashes, folder = self.facts(step).get("sha256"), self.path(step)
        return isinstance(hashes, dict) and all(
            (folder / name).is_file() and sha256(folder / name) == expected
            for name, expected in hashes.items()
        )

    def by_score(self) -> list[int]:
        """Those that were validated, best first. Of two that tie, the later is better."""
        scores = {step: self.facts(step).get("score") for step in self.steps()}
        ranked = sorted((score, step) for step, score in scores.items() if score is not None)
        return [step for _, step in reversed(ranked)]

    def latest(self) -> int:
        """The step of the newest that is whole, or 0 if there are none at all."""
        return self._first_whole(reversed(self.steps()))

    def best(self) -> int:
        return self._first_whole(dict.fromkeys([*self.by_score(), *reversed(self.steps())]))

    def _first_whole(self, steps: Iterable[int]) -> int:
        for step in steps:
            if self.is_whole(step):
                return step
            console.print(f"Skipping {self.path(step)}, which is damaged.")
        if self.steps():
            raise InvarError(
                f"Every checkpoint in {self.folder} is damaged. Restore one from a copy, or delete "
                "that folder to train again from the start."
            )
        return 0

    def save(self, step: int, state: State, facts: dict[str, Any]) -> None:
        with atomic(self.path(step)) as folder:
            folder.mkdir()
            for name, tensors in state.items():
                packed = {key: tensor.contiguous() for key, tensor in tensors.items()}
                try:
                    save_file(packed, folder / f"{name}.safetensors")
                except SafetensorError as error:
                    raise InvarError(
                        f"{self.path(step)} cannot be written ({first_line(error)}). Free some "
                        "space, and run the same command again to resume."
                    ) from None
            hashes = {file.name: sha256(file) for file in sorted(folder.iterdir())}
            write_json(folder / FACTS, FORMAT.stamp({"step": step, "sha256": hashes, **facts}))

    def load(self, step: int, *groups: str) -> State:
        """These groups, or all of them."""
        groups = groups or tuple(
            Path(name).stem for name in FORMAT.read(self.path(step) / FACTS)["sha256"]
        )
        return {name: load_file(self.path(step) / f"{name}.safetensors") for name in groups}

    def set_aside_after(self, step: int) -> None:
        """The damaged ones that resuming passed over. They are the user's to delete."""
        for later in (self.path(saved) for saved in self.steps() if saved > step):
            remove(aside := later.with_name(f"damaged-{later.name}"))
            later.rename(aside)

    def prune(self, keep: int) -> None:
        """Leave the `keep` newest, and the best."""
        for leftover in self.folder.glob(f".*{PARTIAL}"):
            remove(leftover)
        for old in set(self.steps()[:-keep]) - set(self.by_score()[:1]):
            remove(self.path(old).rename(partial_of(self.path(old))))  # so it never looks damaged
