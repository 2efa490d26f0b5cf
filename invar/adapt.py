"""`invar adapt`: from one scene, and real frames of it if there are any, to an encoder for it."""

from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any

from invar import config
from invar.corpus import Corpus
from invar.corpus.manifest import MANIFEST
from invar.encoder.loading import choose_device, load_backbone
from invar.encoder.processor import has_bf16
from invar.encoder.vit import patch_size
from invar.errors import InvarError
from invar.files import Format, write_json
from invar.folders import LOCK, check_same, sole_writer
from invar.generate import RenderConfig, render_corpus
from invar.pretrain import PretrainConfig, export, pretrain
from invar.pretrain.run import Run
from invar.probes.patch_matching import patch_matching
from invar.probes.subjects import Subjects, load_subjects
from invar.progress import console
from invar.quickstart import check_ready
from invar.recordings.twin import QPOS, Twin
from invar.report import wording
from invar.report.page import write_report
from invar.report.transfer_page import write_transfer_page
from invar.results import Result
from invar.transfer.config import TransferConfig
from invar.transfer.evaluate import evaluate_transfer, outline_warnings
from invar.transfer.views import load_views

RECORD = "adapt.json"
FORMAT = Format("adaptation", 1, ("recipe", "precision", "real_pairs"))
REAL_SHARE = 0.25  # of each batch
MIN_REAL_PAIRS = 3


@dataclass(frozen=True, kw_only=True)
class Request:
    """The flags of `invar adapt`. It needs `mjcf`, `twin` or both."""

    mjcf: Path | None = None
    states: Path | None = None
    twin: Path | None = None
    photos: Path | None = None
    real_pairs: int = 200
    real_episodes: tuple[str, ...] = ()
    tools: tuple[str, ...] = ()
    recipe: str | None = None
    render_overrides: Mapping[str, Any] = field(default_factory=dict)
    pretrain_overrides: Mapping[str, Any] = field(default_factory=dict)


def adapt(request: Request, out: Path) -> Result:
    """Each stage picks up where it was left. Returns what report.json holds."""
    twin = Twin.open(request.twin) if request.twin else None
    record = _record(request, out)
    rendering = _render_config(request, twin, record["recipe"])
    training = _pretrain_config(request, record)
    check_ready(training, out, "adaptation", RECORD)
    scoring = TransferConfig(tools=request.tools)
    real_episodes = []
    if twin:
        if record["real_pairs"]:
            real_episodes = list(request.real_episodes) or twin.first_episodes()
        _check_twin(twin, scoring, training, real_episodes)

    with sole_writer(out / LOCK, out):
        write_json(out / RECORD, FORMAT.stamp(record))
        console.print("[1/3] Render the scene, clean and randomized", style="bold")
        corpora = [render_corpus(rendering, out / "corpus")]
        if twin and real_episodes:
            pairing = RenderConfig(
                twin=str(twin.folder),
                twin_episodes=tuple(real_episodes),
                pairs=record["real_pairs"],
                pairs_per_shard=rendering.pairs_per_shard,
                height=rendering.height,
                protect=rendering.protect,
                workers=rendering.workers,
            )
            corpora.append(render_corpus(pairing, out / "real-pairs"))

        console.print("[2/3] Fine-tune the encoder", style="bold")
        pretrain(training, [corpus.folder for corpus in corpora], out / "run")
        export(out / "run", out / "encoder")

        console.print("[3/3] Score it beside its start", style="bold")
        subjects = load_subjects(str(out / "encoder"), training.backbone)
        if twin:
            result = _report_on_twin(subjects, twin, scoring, out)
        else:
            result = _report_on_renders(subjects, corpora[0], out)
        write_json(out / "report.json", result)
    return result


def _record(request: Request, out: Path) -> dict[str, Any]:
    """What depends on the machine is decided once, so that another machine can resume."""
    if 0 < request.real_pairs < MIN_REAL_PAIRS:
        raise InvarError(f"--real-pairs is 0, or {MIN_REAL_PAIRS} or more.")
    device = choose_device(None)
    record = {
        "recipe": "adapt-gpu" if device.type == "cuda" else "adapt",
        "precision": "bf16" if has_bf16(device) else "fp32",
        "real_pairs": request.real_pairs if request.twin else 0,
    }
    if (out / RECORD).exists() and (out / "corpus" / MANIFEST).exists():
        stored = FORMAT.read(out / RECORD)
        check_same(out, {"real_pairs": stored["real_pairs"]}, {"real_pairs": record["real_pairs"]})
        record |= {name: stored[name] for name in record}
    return record


def _render_config(request: Request, twin: Twin | None, default_recipe: str) -> RenderConfig:
    overrides = dict(request.render_overrides)
    overrides["mjcf"] = str(request.mjcf or (twin and twin.scene))
    if states := request.states or (twin and twin.folder / QPOS):
        overrides["states"] = str(states)
    return config.load(RenderConfig, "render", request.recipe or default_recipe, overrides)


def _pretrain_config(request: Request, record: dict[str, Any]) -> PretrainConfig:
    overrides = dict(request.pretrain_overrides)
    if request.photos:
        overrides["views.compositing.photos"] = str(request.photos)
    training = config.load(
        PretrainConfig, "pretrain", request.recipe or record["recipe"], overrides
    )
    if training.precision == "auto":
        training = replace(training, precision=record["precision"])
    if record["real_pairs"] and not training.data.weights:
        weights = (1 - REAL_SHARE, REAL_SHARE)
        training = replace(training, data=replace(training.data, weights=weights))
    return training


def _check_twin(
    twin: Twin, scoring: TransferConfig, training: PretrainConfig, episodes: list[str]
) -> None:
    """Render what will be scored now, which the cache keeps, so that a bad twin fails at once."""
    size = patch_size(load_backbone(training.backbone).vit)
    views = load_views([twin], scoring, size, {twin.episode_hash(name) for name in episodes})
    for warning in outline_warnings(views):
        console.print(f"Warning: {warning}")


def _report_on_twin(subjects: Subjects, twin: Twin, scoring: TransferConfig, out: Path) -> Result:
    evaluation = evaluate_transfer(subjects, [twin], scoring)
    result = evaluation.result
    is_worse = result["change"]["relative_error"] > 0
    notice = _worse(subjects, "on the twin's real frames") if is_worse else None
    write_transfer_page(out / "report.html", evaluation, notice)
    warnings = [*result["warnings"], *filter(None, [notice])]
    return result | {"worse_than_start": is_worse, "warnings": warnings}


def _report_on_renders(subjects: Subjects, corpus: Corpus, out: Path) -> Result:
    result = patch_matching(*subjects, corpus)
    is_worse = (result["accuracy"] or 0) < (result["backbone"]["accuracy"] or 0)
    warnings = [
        "No real frame was scored, so the encoder may be worse than its start on a real camera. "
        "Make a twin with `invar calibrate pose`, and run `invar eval transfer`."
    ]
    if is_worse:
        warnings.append(_worse(subjects, "at patch matching on renders"))
    result |= {
        "verdict": wording.verdict(result),
        "worse_than_start": is_worse,
        "warnings": warnings,
    }
    write_report(out / "report.html", result, corpus, Run.read(out / "run"), *subjects)
    return result


def _worse(subjects: Subjects, where: str) -> str:
    return f"This encoder is worse than its start {where}. Use {subjects.backbone.name} instead."
