"""A run's folder, and what it was started with."""

import platform
import time
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import yaml

from invar._utils.files import Format, write_json, write_text
from invar._utils.folders import check_same
from invar.config import dump, essentials, parse
from invar.encoder.vit import Backbone, weights_hash
from invar.errors import InvarError
from invar.pretrain.checkpoints import Checkpoints, State
from invar.pretrain.config import PretrainConfig
from invar.pretrain.loader.sources import TrainingData
from invar.version import __version__

RUN = "run.json"
SHARING_PATIENCE_S = 70  # NFS may remember for a minute that a name was absent
FORMAT = Format("run", 1, ("config", "corpus", "backbone"))


@dataclass(frozen=True)
class Run:
    folder: Path
    config: PretrainConfig
    corpus: dict[str, Any]
    backbone: dict[str, Any]

    @classmethod
    def read(cls, folder: Path) -> "Run":
        content = FORMAT.read(folder / RUN)
        try:
            config = parse(PretrainConfig, content["config"])
        except InvarError as error:
            raise InvarError(f"In {folder / RUN}: {error}") from None
        return cls(folder, config, content["corpus"], content["backbone"])

    @classmethod
    def describe(
        cls, folder: Path, config: PretrainConfig, data: TrainingData, backbone: Backbone
    ) -> "Run":
        origin = {key: value for key, value in vars(backbone).items() if key != "vit"}
        return cls(
            folder, config, data.describe(), origin | {"weights": weights_hash(backbone.vit)}
        )

    @property
    def checkpoints(self) -> Checkpoints:
        return Checkpoints(self.folder / "checkpoints")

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
        step = self.checkpoints.latest()
        self.checkpoints.set_aside_after(step)
        self.checkpoints.prune(self.config.keep_checkpoints)
        return step

    def check_shared(self) -> list[None]:
        """For every rank to call: each must be able to read the checkpoints."""
        deadline = time.monotonic() + SHARING_PATIENCE_S
        while not (self.folder / RUN).exists():
            if time.monotonic() > deadline:
                raise InvarError(
                    f"{self.folder} cannot be seen from {platform.node()}. Give --out a folder on "
                    "a file system that every machine shares."
                )
            time.sleep(0.5)
        return []

    def save(self, step: int, state: State, facts: dict[str, Any]) -> None:
        self.checkpoints.save(step, state, facts)
        self.checkpoints.prune(self.config.keep_checkpoints)

    def _identity(self) -> dict[str, Any]:
        weights = {"the hash of the backbone's weights": self.backbone["weights"]}
        return identity(self.config, self.corpus) | weights


def identity(config: PretrainConfig, corpus: dict[str, Any]) -> dict[str, Any]:
    """What decides a run's result. Files count by their content, so that they may move."""
    fields = essentials(config)
    fields["validation"]["twins"] = corpus.get("twins", [])
    if config.anchor:
        fields["anchor"]["frames"] = None
    if config.views.compositing:
        fields["views"]["compositing"]["photos"] = None
    frames = corpus.get("real_frames")
    photos = corpus.get("photos")
    return fields | {
        "the corpus's fingerprint": corpus["fingerprint"],
        "the fingerprint of the real frames": frames and frames["fingerprint"],
        "the fingerprint of the photographs": photos and photos["fingerprint"],
    }
