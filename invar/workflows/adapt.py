"""`invar adapt`: from one scene, and real frames of it if there are any, to an encoder for it."""

import glob
from collections.abc import Mapping
from contextlib import suppress
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any

from invar import config
from invar._utils.files import Format, write_json
from invar._utils.folders import LOCK, check_same, sole_writer
from invar._utils.progress import console, track
from invar._utils.results import Result
from invar.data.real.twin import QPOS, Twin
from invar.data.shards import Corpus
from invar.encoder.acceleration import has_bf16
from invar.encoder.loading import choose_device, load_backbone
from invar.encoder.vit import patch_size
from invar.errors import InvarError
from invar.eval.models import EvalModel, ModelPair, load_model_pair
from invar.eval.patch_matching import patch_matching
from invar.eval.segmentation import SegmentationProbe
from invar.eval.transfer.config import TransferConfig
from invar.eval.transfer.evaluate import evaluate_transfer, twin_warnings
from invar.eval.transfer.views import load_views
from invar.generate import RenderConfig, render_corpus
from invar.pretrain import PretrainConfig, export, pretrain
from invar.pretrain.launch import LOCK_PATIENCE_S
from invar.pretrain.run import RUN, Run
from invar.report import wording
from invar.report.training_page import write_report
from invar.report.transfer_page import write_transfer_page
from invar.sim.twin_scene import HashScene
from invar.sim.workers import WorkerPool
from invar.workflows.quickstart import check_ready

RECORD = "adapt.json"
REAL_PAIRS = "real-pairs"
FORMAT = Format("adaptation", 1, ("recipe", "precision", "real_pairs"))
REAL_SHARE = 0.25  # of each batch
MIN_REAL_PAIRS = 3
PROBE_PAIRS = 200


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

    with sole_writer(out / LOCK, out, LOCK_PATIENCE_S):
        write_json(out / RECORD, FORMAT.stamp(record))
        console.print("[1/3] Render the scene, clean and randomized", style="bold")
        real_pairs = []
        if twin and real_episodes:  # first, since they are quick and may be refused
            pairing = replace(
                rendering,
                twin=str(twin.folder),
                mjcf=None,
                states=None,
                calibration=None,
                twin_episodes=tuple(real_episodes),
                pairs=record["real_pairs"],
            )
            real_pairs = [render_corpus(pairing, out / REAL_PAIRS)]
        corpora = [render_corpus(rendering, out / "corpus"), *real_pairs]

        console.print("[2/3] Fine-tune the encoder", style="bold")
        pretrain(training, [corpus.folder for corpus in corpora], out / "run")
        export(out / "run", out / "encoder")

        console.print("[3/3] Score it beside its start", style="bold")
        subjects = load_model_pair(str(out / "encoder"), training.backbone)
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
    if not request.twin and (request.real_episodes or request.tools):
        raise InvarError("--real-episodes and --tool need --twin.")
    device = choose_device(None)
    record = {
        "recipe": "adapt-gpu" if device.type == "cuda" else "adapt",
        "precision": "bf16" if has_bf16(device) else "fp32",
        "real_pairs": request.real_pairs if request.twin else 0,
    }
    if (out / RECORD).exists():
        stored = FORMAT.read(out / RECORD)
        if (out / "run" / RUN).exists():
            check_same(
                out, {"real_pairs": stored["real_pairs"]}, {"real_pairs": record["real_pairs"]}
            )
        record |= {name: stored[name] for name in ("recipe", "precision")}
    return record


def _render_config(request: Request, twin: Twin | None, default_recipe: str) -> RenderConfig:
    overrides = dict(request.render_overrides)
    overrides["mjcf"] = str(request.mjcf)
    if twin and _is_scene_of(twin, request.mjcf):
        # The twin's copy has the fitted cameras, and any others may be anywhere.
        cameras = [glob.escape(name) for name in twin.cameras]
        overrides = {"cameras": cameras} | overrides | {"mjcf": str(twin.scene)}
    elif twin:
        console.print(
            f"Warning: {request.mjcf} is not the scene that the twin was made from. Renders will "
            "come from its cameras, and real pairs from the twin's."
        )
    if states := request.states or (twin and twin.folder / QPOS):
        overrides["states"] = str(states)
    return config.load(RenderConfig, "render", request.recipe or default_recipe, overrides)


def _is_scene_of(twin: Twin, mjcf: Path | None) -> bool:
    """Whether it is the twin's own, or the one that went into `invar calibrate pose`."""
    if mjcf is None or mjcf.resolve() == twin.scene.resolve():
        return True
    with WorkerPool(1) as pool:
        given, own = pool.run([HashScene(mjcf), HashScene(twin.scene)])
    return given in (own, twin.metadata.get("inputs", {}).get("scene"))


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
    backbone = load_backbone(training.backbone)
    trained_on = backbone.real_episodes | {twin.episode_hash(name) for name in episodes}
    views = load_views([twin], scoring, patch_size(backbone.vit), trained_on)
    for warning in twin_warnings(views):
        console.print(f"Warning: {warning}")


def _report_on_twin(subjects: ModelPair, twin: Twin, scoring: TransferConfig, out: Path) -> Result:
    evaluation = evaluate_transfer(subjects, [twin], scoring)
    result = evaluation.result
    is_worse = result["change"]["relative_error"] > 0
    notice = _worse(subjects, "on the twin's real frames") if is_worse else None
    write_transfer_page(out / "report.html", evaluation, notice)
    warnings = [*result["warnings"], *filter(None, [notice])]
    return result | {"worse_than_start": is_worse, "warnings": warnings}


def _report_on_renders(subjects: ModelPair, corpus: Corpus, out: Path) -> Result:
    result = patch_matching(*subjects, corpus)
    verdict = wording.verdict(result)
    figure = "accuracy"
    # Patch matching undervalues features that are even along a link, so a probe decides if it can.
    with suppress(InvarError):  # it needs some patches that are mostly robot or object
        probe = SegmentationProbe(corpus, "test", PROBE_PAIRS)
        after, before = (_probe_iou(probe, subject) for subject in subjects)
        figure = "probe_iou"
        result[figure] = after
        result["backbone"][figure] = before
        verdict = (
            "A probe that is fitted on clean renders finds the foreground of randomized ones with "
            f"an IoU of {after:.0%}, against the backbone's {before:.0%}."
        )
    is_worse = (result[figure] or 0) < (result["backbone"][figure] or 0)
    warnings = [
        "No real frame was scored, so the encoder may be worse than its start on a real camera. "
        "Make a twin with `invar calibrate pose`, and run `invar eval transfer`."
    ]
    if is_worse:
        warnings.append(_worse(subjects, "on randomized renders"))
    result |= {
        "verdict": verdict,
        "worse_than_start": is_worse,
        "warnings": warnings,
    }
    write_report(out / "report.html", result, corpus, Run.read(out / "run"), *subjects)
    return result


def _probe_iou(probe: SegmentationProbe, subject: EvalModel) -> float:
    with track("Probing", probe.work) as advance:
        return float(probe.measure(subject, advance)["probe_iou"][0])


def _worse(subjects: ModelPair, where: str) -> str:
    return f"This encoder is worse than its start {where}. Use {subjects.backbone.name} instead."
