"""What every encoder of a study is scored on. Only val splits are read."""

from collections.abc import Collection, Iterator
from pathlib import Path
from typing import Any

from invar._utils.progress import Advance, track
from invar.data.real.twin import Twin
from invar.data.shards import Corpus
from invar.errors import InvarError
from invar.eval.models import EvalModel, load_model_pair
from invar.eval.retention.datasets import open_probes
from invar.eval.retention.davis import Davis
from invar.eval.retention.probe import Probe, RetentionConfig
from invar.eval.segmentation import SegmentationProbe
from invar.eval.simulated import open_frames
from invar.eval.transfer.config import QUICK_TRANSFER
from invar.eval.transfer.evaluate import HEADLINE_FIGURES, measure, twin_warnings
from invar.eval.transfer.views import TwinView, load_views
from invar.metrics.intervals import Bootstrap
from invar.workflows.ablation.config import AblateConfig

SPLIT = "val"


class TwinTransfer(Probe):
    """Transfer to real frames, pooled over the twins."""

    name = "twins"

    def __init__(self, views: list[TwinView]) -> None:
        self.views = views
        self.warnings = twin_warnings(views)
        self.inputs = {view.name: view.fingerprint for view in views}
        self.samples = {"frames": sum(len(view.real) for view in views), "cameras": len(views)}
        self.work = 1

    def measure(self, subject: EvalModel, advance: Advance) -> dict[str, Bootstrap]:
        pooled = measure(subject, self.views, QUICK_TRANSFER.seeds).pooled
        advance(1)
        return {name: pooled[name] for name in HEADLINE_FIGURES}


class Scoring:
    def __init__(
        self, study: AblateConfig, patch_size: int, real_episodes: Collection[str]
    ) -> None:
        """This checks the data, so that a wrong path fails before anything is trained."""
        self.unseen = Corpus.open(_path(study.unseen))
        self.reads = dict(_reads(study, self.unseen))
        if study.twins:
            twins = [Twin.open(_path(folder)) for folder in study.twins]
            views = load_views(twins, QUICK_TRANSFER, patch_size, real_episodes)
            self.reads = {TwinTransfer(views): ""} | self.reads

    def warnings(self) -> list[str]:
        lines = (line for read in self.reads for line in (*read.warnings, *read.problems))
        return list(dict.fromkeys(lines))

    def describe(self, what: str) -> dict[str, Any]:
        """The "inputs" or the "samples" of each read."""
        return {read.name + label: getattr(read, what) for read, label in self.reads.items()}

    def __call__(self, encoder: str) -> dict[str, Bootstrap]:
        subject = load_model_pair(encoder, encoder, cached=False).encoder
        figures: dict[str, Bootstrap] = {}
        with track("Scoring", sum(read.work for read in self.reads)) as advance:
            for read, label in self.reads.items():
                advance(0, read.name)
                figures |= {name + label: x for name, x in read.measure(subject, advance).items()}
        return figures


def _reads(study: AblateConfig, unseen: Corpus) -> Iterator[tuple[Probe, str]]:
    """Each with what its figures' names end in."""
    settings = RetentionConfig(SPLIT, limit=study.limit)
    yield SegmentationProbe(unseen, SPLIT, study.pairs), ""
    real = open_frames(_path(study.real)) if study.real else None
    yield from ((read, "") for read in open_probes(study, settings, real, study.camera, None))
    folders = [_path(folder) for folder in study.davis]
    if len({folder.resolve().name for folder in folders}) < len(folders):
        raise InvarError("Two folders in 'davis' have the same name. Rename or remove one.")
    for folder in folders:
        yield Davis(folder, settings), f"/{folder.resolve().name}"


def _path(text: str) -> Path:
    return Path(text).expanduser()
