"""`invar adapt`: from one scene, and real frames of it if there are any, to an encoder for it."""

import glob
from collections.abc import Mapping
from contextlib import suppress
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any, Literal, TypedDict, final

from invar import config
from invar._utils.files import Format, write_json
from invar._utils.folders import OutputFolder, check_same
from invar._utils.progress import console, track
from invar.data.real.twin import QPOS, Twin
from invar.data.shards import Corpus
from invar.encoder import bundled
from invar.encoder.acceleration import has_bf16
from invar.encoder.loading import choose_device
from invar.encoder.vit import patch_size
from invar.errors import InvarError
from invar.eval.models import EvalModel, ModelPair, load_model_pair
from invar.eval.patch_matching import PatchMatchingResult, patch_matching
from invar.eval.segmentation import SegmentationProbe
from invar.eval.transfer.config import TransferConfig
from invar.eval.transfer.evaluate import TransferResult, evaluate_transfer, twin_warnings
from invar.eval.transfer.views import load_twin_views
from invar.generate import RenderConfig, render_corpus
from invar.metrics.controls import failed_transfer_control
from invar.pretrain.config import PretrainConfig
from invar.pretrain.export import export
from invar.pretrain.launch import pretrain
from invar.pretrain.run import LOCK_PATIENCE_S, RUN
from invar.report import verdict
from invar.report.transfer_page import write_transfer_page
from invar.sim.twin_scene import HashScene
from invar.sim.workers import WorkerPool
from invar.workflows.quickstart import check_ready, write_report

REAL_SHARE = 0.25  # of each batch
MIN_REAL_PAIRS = 3
PROBE_PAIRS = 200


class AdaptRecord(TypedDict):
    """adapt.json: the defaults that the first machine chose, so that another can resume."""

    recipe: str
    precision: Literal["bf16", "fp32"]
    real_pairs: int


@final
class TwinAdaptResult(TransferResult):
    """report.json for an encoder that was scored on a twin's real frames."""

    worse_than_start: bool


@final
class RenderAdaptResult(PatchMatchingResult):
    """report.json for an encoder that was scored on renders alone."""

    verdict: str
    worse_than_start: bool
    warnings: list[str]


FORMAT = Format[AdaptRecord]("adaptation", 1, ("recipe", "precision", "real_pairs"))


@dataclass(frozen=True, kw_only=True)
class AdaptRequest:
    """The flags of `invar adapt`. It needs a scene, a twin, demonstrations or an environment."""

    mjcf: Path | None = None
    states: Path | None = None
    demos: Path | None = None
    env: str | None = None
    twin: Path | None = None
    photos: Path | None = None
    real_pairs: int = 200
    real_episodes: tuple[str, ...] = ()
    tools: tuple[str, ...] = ()
    recipe: str | None = None
    render_overrides: Mapping[str, Any] = field(default_factory=dict)
    pretrain_overrides: Mapping[str, Any] = field(default_factory=dict)


def adapt(request: AdaptRequest, out: Path) -> TwinAdaptResult | RenderAdaptResult:
    """Render, fine-tune and score in `out`. Each stage resumes where it was left."""
    folder = OutputFolder(out, "adapt.json", FORMAT, "adaptation", patience_s=LOCK_PATIENCE_S)
    twin = Twin.open(request.twin) if request.twin else None
    record = _record(request, folder)
    render_config = _render_config(request, twin, record["recipe"])
    pretrain_config = _pretrain_config(request, record)
    transfer_config = TransferConfig(tools=request.tools)
    real_episodes = []
    if twin and record["real_pairs"]:
        real_episodes = list(request.real_episodes) or twin.first_half_episodes()
    folder.check_free()
    _check_inputs(pretrain_config, out, twin, transfer_config, real_episodes)

    def merge(stored: AdaptRecord, requested: AdaptRecord) -> AdaptRecord:
        if (out / "run" / RUN).exists():
            check_same(
                out, {"real_pairs": stored["real_pairs"]}, {"real_pairs": requested["real_pairs"]}
            )
        return requested

    with folder.update(record, merge):
        console.print("[1/3] Render the scene, clean and randomized", style="bold")
        real_pairs = []
        # Real pairs come first, since they are quick to make and may be refused.
        if twin and real_episodes:
            pairing = replace(
                render_config,
                twin=str(twin.folder),
                mjcf=None,
                states=None,
                demos=None,
                env=None,
                state_columns=None,
                calibration=None,
                twin_episodes=tuple(real_episodes),
                pairs=record["real_pairs"],
            )
            real_pairs = [render_corpus(pairing, out / "real-pairs")]
        corpora = [render_corpus(render_config, out / "corpus"), *real_pairs]

        console.print("[2/3] Fine-tune the encoder", style="bold")
        pretrain(pretrain_config, [corpus.folder for corpus in corpora], out / "run")
        export(out / "run", out / "encoder")

        console.print("[3/3] Score it beside its backbone", style="bold")
        models = load_model_pair(str(out / "encoder"), pretrain_config.backbone)
        result: TwinAdaptResult | RenderAdaptResult
        if twin:
            result = _report_on_twin(models, twin, transfer_config, out)
        else:
            result = _report_on_renders(models, corpora[0], out)
        write_json(out / "report.json", result)
    return result


def _record(request: AdaptRequest, folder: OutputFolder[AdaptRecord]) -> AdaptRecord:
    """Choose the defaults for this machine, unless the folder already holds a choice."""
    if 0 < request.real_pairs < MIN_REAL_PAIRS:
        raise InvarError(f"--real-pairs must be 0, or {MIN_REAL_PAIRS} or more.")
    if not request.twin and (request.real_episodes or request.tools):
        raise InvarError("--real-episodes and --tool need --twin.")
    pairs = request.real_pairs if request.twin else 0
    if stored := folder.read():
        return {"recipe": stored["recipe"], "precision": stored["precision"], "real_pairs": pairs}
    device = choose_device(None)
    return {
        "recipe": "adapt-gpu" if device.type == "cuda" else "adapt",
        "precision": "bf16" if has_bf16(device) else "fp32",
        "real_pairs": pairs,
    }


def _render_config(request: AdaptRequest, twin: Twin | None, default_recipe: str) -> RenderConfig:
    overrides = dict(request.render_overrides)
    sources = {"mjcf": request.mjcf, "demos": request.demos, "env": request.env}
    overrides |= {field: str(value) for field, value in sources.items() if value}
    if request.demos or request.env:
        overrides["state_jitter"] = overrides.get("state_jitter", 0)  # Their states are varied.
    elif twin and _is_scene_of(twin, request.mjcf):
        # The twin's copy has the fitted cameras, and any others may be anywhere.
        cameras = [glob.escape(name) for name in twin.cameras]
        overrides = {"cameras": cameras} | overrides | {"mjcf": str(twin.scene)}
    elif twin and "cameras" not in overrides:
        raise InvarError(
            f"{request.mjcf} is not the scene that the twin was made from, so its cameras are not "
            "the fitted ones. Leave out --mjcf to use the twin's scene, or name the cameras to "
            "render from with --render.camera."
        )
    if request.states:
        overrides["states"] = str(request.states)
    elif twin and not (request.demos or request.env):
        overrides.setdefault("states", str(twin.folder / QPOS))
    return config.load(RenderConfig, "render", request.recipe or default_recipe, overrides)


def _is_scene_of(twin: Twin, mjcf: Path | None) -> bool:
    """Whether `mjcf` is the twin's own scene, or the one that went into `invar calibrate pose`."""
    if mjcf is None or mjcf.resolve() == twin.scene.resolve():
        return True
    with WorkerPool(1) as pool:
        given, own = pool.run([HashScene(mjcf), HashScene(twin.scene)])
    return given in (own, twin.metadata.get("inputs", {}).get("scene"))


def _pretrain_config(request: AdaptRequest, record: AdaptRecord) -> PretrainConfig:
    overrides = dict(request.pretrain_overrides)
    if request.photos:
        overrides["views.compositing.photos"] = str(request.photos)
    recipe = request.recipe or record["recipe"]
    pretrain_config = config.load(PretrainConfig, "pretrain", recipe, overrides)
    if pretrain_config.precision == "auto":
        pretrain_config = replace(pretrain_config, precision=record["precision"])
    if record["real_pairs"] and not pretrain_config.data.weights:
        weights = (1 - REAL_SHARE, REAL_SHARE)
        pretrain_config = replace(
            pretrain_config, data=replace(pretrain_config.data, weights=weights)
        )
    return pretrain_config


def _check_inputs(
    pretrain_config: PretrainConfig,
    out: Path,
    twin: Twin | None,
    transfer_config: TransferConfig,
    real_episodes: list[str],
) -> None:
    """Fail before any slow work. The twin's renders for scoring are made now, and cached."""
    backbone = check_ready(pretrain_config, out)
    if twin:
        trained_on = backbone.real_episodes | {twin.episode_hash(name) for name in real_episodes}
        views = load_twin_views([twin], transfer_config, patch_size(backbone.vit), trained_on)
        for warning in twin_warnings(views):
            console.print(f"Warning: {warning}")


def _report_on_twin(
    models: ModelPair, twin: Twin, transfer_config: TransferConfig, out: Path
) -> TwinAdaptResult:
    evaluation = evaluate_transfer(models, [twin], transfer_config)
    result = evaluation.result
    is_worse = result["change"]["relative_error"] > 0 and not failed_transfer_control(result)
    notice = _worse_notice(models, "on the twin's real frames") if is_worse else None
    write_transfer_page(out / "report.html", evaluation, notice)
    if notice:
        result["warnings"].append(notice)
    return {**result, "worse_than_start": is_worse}


def _report_on_renders(models: ModelPair, corpus: Corpus, out: Path) -> RenderAdaptResult:
    result = patch_matching(*models, corpus)
    heading = verdict.patch_matching(result)
    after = result["accuracy"]
    before = result["backbone"]["accuracy"]
    # Patch matching undervalues features that are uniform along a link, so the segmentation probe
    # decides if it can. It needs some patches that are mostly robot or object.
    with suppress(InvarError):
        probe = SegmentationProbe(corpus, "test", PROBE_PAIRS)
        after, before = (_probe_iou(probe, model) for model in models)
        result["probe_iou"] = after
        result["backbone"]["probe_iou"] = before
        heading = (
            "A probe that is fitted on clean renders finds the foreground of randomized ones with "
            f"an IoU of {after:.0%}, against the backbone's {before:.0%}."
        )
    is_worse = after < (before or 0)
    warnings = [
        "No real frame was scored, so the encoder may be worse than its backbone on a real camera. "
        "Make a twin with `invar calibrate pose`, and run `invar eval transfer`."
    ]
    if is_worse:
        warnings.append(_worse_notice(models, "on randomized renders"))
    write_report(out, models, corpus, result, heading, warnings)
    return {**result, "verdict": heading, "worse_than_start": is_worse, "warnings": warnings}


def _probe_iou(probe: SegmentationProbe, model: EvalModel) -> float:
    with track("Probing", probe.progress_total) as advance:
        return float(probe.measure(model, advance)["probe_iou"][0])


def _worse_notice(models: ModelPair, where: str) -> str:
    others = " or ".join(dict.fromkeys([models.backbone.name, bundled.RECOMMENDED]))
    return f"This encoder is worse than its backbone {where}. Use {others} instead."
