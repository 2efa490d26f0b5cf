"""A run's folder, and the record of what it was started with."""

import platform
import time
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import Any, NotRequired, TypedDict, cast

import yaml

from invar._utils.files import Format, write_text
from invar._utils.folders import OutputFolder, Unrecorded
from invar.config import dump, parse, resume_settings
from invar.encoder.vit import Backbone, TrainingRecord, weights_hash
from invar.errors import InvarError
from invar.pretrain.checkpoints import Checkpoints
from invar.pretrain.config import PretrainConfig
from invar.pretrain.loader.sources import DataRecord, TrainingData
from invar.version import __version__

RUN = "run.json"
LOCK_PATIENCE_S = 15  # The processes of a killed run may take this long to end.
SHARING_PATIENCE_S = 70  # NFS may remember for a minute that a name was absent.


class BackboneRecord(TypedDict):
    """The fields of `Backbone`, with the hash "weights" in place of the ViT."""

    architecture: str
    model_args: dict[str, Any]
    name: str
    licence: str
    licence_text: str | None
    training: TrainingRecord | None
    card: str | None
    weights: str


class WarmStartRecord(TypedDict):
    """The adapters that a run starts from: their hash, and how they were trained."""

    weights: str
    training: TrainingRecord


class RunRecord(TypedDict):
    """The content of run.json."""

    invar: str
    config: dict[str, Any]
    corpus: DataRecord
    backbone: BackboneRecord
    warm_start: NotRequired[WarmStartRecord | None]


FORMAT = Format[RunRecord]("run", 1, ("config", "corpus", "backbone"))


def run_folder(path: Path) -> OutputFolder[RunRecord]:
    return OutputFolder(path, RUN, FORMAT, "run", patience_s=LOCK_PATIENCE_S)


@dataclass(frozen=True)
class Run:
    """A training run: its folder, its config, and the data and backbone that it starts from."""

    folder: Path
    config: PretrainConfig
    corpus: DataRecord
    backbone: BackboneRecord
    warm_start: WarmStartRecord | None = None

    @classmethod
    def read(cls, folder: Path) -> "Run":
        return cls._from_record(folder, FORMAT.read(folder / RUN))

    @classmethod
    def _from_record(cls, folder: Path, record: RunRecord) -> "Run":
        try:
            config = parse(PretrainConfig, record["config"])
        except InvarError as error:
            raise InvarError(f"In {folder / RUN}: {error}") from None
        return cls(folder, config, record["corpus"], record["backbone"], record.get("warm_start"))

    @classmethod
    def describe(
        cls,
        folder: Path,
        config: PretrainConfig,
        data: TrainingData,
        backbone: Backbone,
        warm_start: WarmStartRecord | None = None,
    ) -> "Run":
        """The run that these inputs would start. Nothing is written yet."""
        origin = {key: value for key, value in vars(backbone).items() if key != "vit"}
        origin["weights"] = weights_hash(backbone.vit)
        return cls(folder, config, data.describe(), cast(BackboneRecord, origin), warm_start)

    @property
    def checkpoints(self) -> Checkpoints:
        return Checkpoints(self.folder / "checkpoints")

    @contextmanager
    def start_or_resume(self) -> Iterator[int]:
        """Claim the folder, and yield the step to go on from."""
        config = dump(self.config)
        record = RunRecord(
            invar=__version__,
            config=config,
            corpus=self.corpus,
            backbone=self.backbone,
            warm_start=self.warm_start,
        )
        with run_folder(self.folder).claim(record, self._identity) as stored:
            if "trained_on" not in stored["corpus"]:  # From here on, pictures count by content.
                run_folder(self.folder).write({**stored, "corpus": self.corpus})
            recipe = yaml.safe_dump({"pretrain": config}, sort_keys=False, allow_unicode=True)
            write_text(self.folder / "config.yaml", recipe)
            step = self.checkpoints.latest()
            self.checkpoints.set_aside_after(step)
            self.checkpoints.prune(self.config.keep_checkpoints)
            yield step

    def _identity(self, record: RunRecord) -> dict[str, Any]:
        run = self._from_record(self.folder, record)
        first_adapters = run.warm_start["weights"] if run.warm_start else None
        weights = {"the hash of the backbone's weights": run.backbone["weights"]}
        return identity(run.config, run.corpus, first_adapters) | weights

    def check_shared(self) -> list[None]:
        """Refuse a folder that this rank cannot see, since every rank reads the checkpoints."""
        deadline = time.monotonic() + SHARING_PATIENCE_S
        while not (self.folder / RUN).exists():
            if time.monotonic() > deadline:
                raise InvarError(
                    f"{self.folder} cannot be seen from {platform.node()}. Give --out a folder on "
                    "a file system that every machine shares."
                )
            time.sleep(0.5)
        return []


def identity(
    config: PretrainConfig, corpus: Mapping[str, Any], first_adapters: str | None
) -> dict[str, Any]:
    """What decides a run's result. Files count by their content, so that they may move."""
    fields = resume_settings(config)
    fields["validation"]["twins"] = corpus.get("twins", [])
    fields["the hash of the first adapters"] = first_adapters
    if config.adapters:
        fields["adapters"]["init"] = None
    if config.anchor:
        fields["anchor"]["frames"] = None
    if config.views.compositing:
        fields["views"]["compositing"]["photos"] = None
    for split in config.data.split_patterns:  # What they select is in the corpus's fingerprint.
        del fields["data"][split]
    fields["the corpus's fingerprint"] = corpus["fingerprint"]
    for key, name in (("real_frames", "real frames"), ("photos", "photographs")):
        pictures = corpus.get(key)
        fields[f"the fingerprint of the {name}"] = pictures and pictures["fingerprint"]
        fields[f"the content of the {name}"] = pictures and pictures.get("content", Unrecorded())
    return fields
