"""A run's folder: what it was started with, and its checkpoints."""

from dataclasses import dataclass
from pathlib import Path
from typing import Any

import yaml
from safetensors.torch import load_file, save_file
from torch import Tensor

from invar.config import dump, essentials, parse
from invar.corpus import Corpus
from invar.encoder.vit import Backbone, weights_hash
from invar.errors import InvarError
from invar.files import PARTIAL, Format, atomic, remove, sha256, write_json, write_text
from invar.folders import check_same
from invar.pretrain.config import PretrainConfig
from invar.progress import console
from invar.version import __version__

RUN = "run.json"
FORMAT = Format("run", 1, ("config", "corpus", "backbone"))
CHECKPOINT = Format("checkpoint", 1, ("step", "sha256"))
KEEP_CHECKPOINTS = 2

State = dict[str, dict[str, Tensor]]


@dataclass(frozen=True)
class Run:
    folder: Path
    config: PretrainConfig
    corpus: dict[str, Any]
    backbone: dict[str, Any]

    @classmethod
    def read(cls, folder: Path) -> "Run":
        content = FORMAT.read(folder / RUN)
        config = parse(PretrainConfig, content["config"])
        return cls(folder, config, content["corpus"], content["backbone"])

    @classmethod
    def describe(
        cls, folder: Path, config: PretrainConfig, corpus: Corpus, backbone: Backbone
    ) -> "Run":
        data = {
            "path": str(corpus.folder),
            "fingerprint": corpus.fingerprint,
            "pairs": corpus.count("train"),
        }
        origin = {key: value for key, value in vars(backbone).items() if key != "vit"}
        return cls(folder, config, data, origin | {"weights": weights_hash(backbone.vit)})

    def start_or_resume(self) -> int:
        """Returns the step to go on from."""
        if (self.folder / RUN).exists():
            check_same(self.folder, Run.read(self.folder)._identity(), self._identity())
        else:
            content = {
                "config": dump(self.config),
                "corpus": self.corpus,
                "backbone": self.backbone,
            }
            write_json(self.folder / RUN, FORMAT.stamp({"invar": __version__, **content}))
        recipe = yaml.safe_dump(
            {"pretrain": dump(self.config)}, sort_keys=False, allow_unicode=True
        )
        write_text(self.folder / "config.yaml", recipe)
        for leftover in self.folder.glob(f"checkpoints/.*{PARTIAL}"):
            remove(leftover)
        return self.latest_step()

    def _identity(self) -> dict[str, Any]:
        return essentials(self.config) | {
            "the corpus's fingerprint": self.corpus["fingerprint"],
            "the hash of the backbone's weights": self.backbone["weights"],
        }

    def _checkpoint(self, step: int) -> Path:
        return self.folder / "checkpoints" / f"step-{step:08d}"

    def _steps(self) -> list[int]:
        names = self.folder.glob(f"checkpoints/step-{'[0-9]' * 8}")
        return sorted(int(path.name.removeprefix("step-")) for path in names)

    def latest_step(self) -> int:
        """The step of the newest checkpoint that is whole, or 0 if there are none at all."""
        steps = self._steps()
        for step in reversed(steps):
            if _is_whole(self._checkpoint(step)):
                return step
            console.print(f"Skipping {self._checkpoint(step)}, which is damaged.")
        if steps:
            raise InvarError(
                f"Every checkpoint in {self.folder} is damaged. Restore one from a copy, or delete "
                f"{self.folder / 'checkpoints'} to train again from the start."
            )
        return 0

    def save(self, step: int, state: State) -> None:
        target = self._checkpoint(step)
        with atomic(target) as folder:
            folder.mkdir()
            for name, tensors in state.items():
                packed = {key: tensor.contiguous() for key, tensor in tensors.items()}
                save_file(packed, folder / f"{name}.safetensors")
            hashes = {file.name: sha256(file) for file in sorted(folder.iterdir())}
            write_json(
                folder / "checkpoint.json", CHECKPOINT.stamp({"step": step, "sha256": hashes})
            )
            remove(target)  # only a damaged one, which resuming passed over, can be here
        for old in [saved for saved in self._steps() if saved <= step][:-KEEP_CHECKPOINTS]:
            remove(self._checkpoint(old))

    def load(self, step: int, only: str = "*") -> State:
        files = self._checkpoint(step).glob(f"{only}.safetensors")
        return {file.stem: load_file(file) for file in files}


def _is_whole(checkpoint: Path) -> bool:
    try:
        hashes = CHECKPOINT.read(checkpoint / "checkpoint.json")["sha256"]
        return all(sha256(checkpoint / name) == expected for name, expected in hashes.items())
    except (InvarError, FileNotFoundError):
        return False
