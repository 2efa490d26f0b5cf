"""The probes that score every encoder of a study. They read only val splits."""

from collections.abc import Collection
from pathlib import Path

from invar._utils.progress import Advance, track
from invar.data.real.twin import Twin
from invar.data.shards import Corpus
from invar.data.shards.opening import open_corpus
from invar.errors import InvarError
from invar.eval.models import EvalModel, load_model_pair
from invar.eval.retention.datasets import open_probes
from invar.eval.retention.davis import DavisProbe
from invar.eval.retention.probe import Probe, RetentionConfig
from invar.eval.segmentation import SegmentationProbe
from invar.eval.simulated import open_frames
from invar.eval.transfer.config import QUICK_TRANSFER
from invar.eval.transfer.evaluate import HEADLINE_METRICS, measure, twin_warnings
from invar.eval.transfer.views import TwinView, load_twin_views
from invar.metrics.intervals import Bootstrap
from invar.workflows.ablation.config import AblateConfig

SPLIT = "val"


class TwinTransfer(Probe):
    """A probe of sim-to-real transfer, pooled over the twins."""

    name = "twins"

    def __init__(self, views: list[TwinView]) -> None:
        self.views = views
        self.warnings = twin_warnings(views)
        self.inputs = {view.name: view.fingerprint for view in views}
        self.samples = {"frames": sum(len(view.real) for view in views), "cameras": len(views)}
        self.progress_total = 1

    def measure(self, model: EvalModel, advance: Advance) -> dict[str, Bootstrap]:
        pooled = measure(model, self.views, QUICK_TRANSFER.seeds).pooled
        advance(1)
        return {name: pooled[name] for name in HEADLINE_METRICS}


class StudyProbes:
    """All of a study's probes. Opening them checks their data, before anything is trained."""

    def __init__(
        self, study: AblateConfig, patch_size: int, real_episodes: Collection[str]
    ) -> None:
        self.unseen = open_corpus([study.unseen], splits=[SPLIT])
        self.suffixes = _open_image_probes(study, self.unseen)
        self.twins_fit = True
        if study.twins:
            twins = [Twin.open(_path(folder)) for folder in study.twins]
            views = load_twin_views(twins, QUICK_TRANSFER, patch_size, real_episodes)
            self.twins_fit = all(view.outlines.fits for view in views)
            self.suffixes = {TwinTransfer(views): ""} | self.suffixes
        by_name = {probe.name + suffix: probe for probe, suffix in self.suffixes.items()}
        self.inputs = {name: probe.inputs for name, probe in by_name.items()}
        self.samples = {name: probe.samples for name, probe in by_name.items()}
        self.labels = {name: list(x) for probe in self.suffixes for name, x in probe.LABELS.items()}

    def warnings(self) -> list[str]:
        lines = (line for probe in self.suffixes for line in (*probe.warnings, *probe.problems))
        return list(dict.fromkeys(lines))

    def score(self, encoder: str) -> dict[str, Bootstrap]:
        model = load_model_pair(encoder, encoder, cached=False).encoder
        metrics: dict[str, Bootstrap] = {}
        with track("Scoring", sum(probe.progress_total for probe in self.suffixes)) as advance:
            for probe, suffix in self.suffixes.items():
                advance(0, probe.name)
                metrics |= {name + suffix: x for name, x in probe.measure(model, advance).items()}
        return metrics


def _open_image_probes(study: AblateConfig, unseen: Corpus) -> dict[Probe, str]:
    """Each probe, with the suffix of its metrics' names that tells several DAVIS folders apart."""
    config = RetentionConfig(SPLIT, limit=study.limit)
    suffixes: dict[Probe, str] = {SegmentationProbe(unseen, SPLIT, study.pairs): ""}
    real = open_frames(_path(study.real)) if study.real else None
    suffixes |= dict.fromkeys(open_probes(study, config, real, study.camera, None), "")
    folders = [_path(folder) for folder in study.davis]
    if len({folder.resolve().name for folder in folders}) < len(folders):
        raise InvarError("Two folders in 'davis' have the same name. Rename or remove one.")
    return suffixes | {
        DavisProbe(folder, config): f"/{folder.resolve().name}" for folder in folders
    }


def _path(text: str) -> Path:
    return Path(text).expanduser()
