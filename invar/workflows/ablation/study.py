"""Running an ablation study: each trial is trained, exported and scored once."""

import os
from collections.abc import Sequence
from contextlib import ExitStack
from dataclasses import replace
from pathlib import Path
from typing import Any, NotRequired, TypedDict

import numpy as np

from invar._utils.files import Format, remove, sha256, write_json, write_text
from invar._utils.folders import FolderBusyError, OutputFolder, Unrecorded, check_same
from invar._utils.progress import console
from invar._utils.results import RESULT
from invar.config import dump, parse
from invar.data.shards.listing import list_corpora
from invar.encoder.loading import load_backbone
from invar.encoder.saving import WEIGHTS
from invar.encoder.vit import patch_size, weights_hash
from invar.errors import InvarError
from invar.eval.schema import Estimates, to_estimates
from invar.pretrain.config import PretrainConfig
from invar.pretrain.export import export
from invar.pretrain.launch import pretrain
from invar.pretrain.loader.sources import DataRecord, open_data
from invar.pretrain.run import identity
from invar.pretrain.throughput import flops_per_pair
from invar.pretrain.warm_start import WarmStart, with_history
from invar.report import charts
from invar.report.ablation import chart, markdown
from invar.workflows.ablation.config import BACKBONE, AblateConfig, AblationTrial, errors_naming
from invar.workflows.ablation.scoring import StudyProbes, TwinTransfer
from invar.workflows.ablation.table import Metrics, ScoredTrial, StudyResult, summarize_trial


class StudyRecord(TypedDict):
    """The content of study.json: the budget, and hashes of the backbone and the probes' data."""

    inputs: dict[str, Any]
    hashes_content: NotRequired[bool]  # An earlier version hashed the probes' data in another way.


class TrialScores(TypedDict):
    """The content of scores.json. The backbone's has no config and no corpus."""

    config: NotRequired[dict[str, Any]]
    corpus: NotRequired[DataRecord]
    first_adapters: NotRequired[str | None]  # a hash of those that `adapters.init` named
    weights: NotRequired[str]  # a hash of the weights that were scored
    figures: dict[str, list[float]]  # each metric's value, and then its bootstrap resamples


TABLE = "table.md"
FORMAT = Format[StudyRecord]("study", 1, ("inputs",))
SCORES_FORMAT = Format[TrialScores]("scores", 1, ("figures",))
RESULT_FORMAT = Format[StudyResult]("ablation", 1)
LOCK_PATIENCE_S = 60


class Study:
    """A resumable ablation study. Several processes can share it, and each takes free trials.

    Making one checks all that can be checked without training. Wherever a method takes a trial,
    None stands for the untrained backbone.
    """

    def __init__(
        self, config: AblateConfig, trials: list[AblationTrial], data: Sequence[str], out: Path
    ) -> None:
        if int(os.environ.get("WORLD_SIZE") or 1) > 1:
            raise InvarError(
                "`invar ablate` trains on one device. Start it once for each, without accelerate, "
                "and with the same --out."
            )
        self.output = OutputFolder(out, "study.json", FORMAT, "study", patience_s=LOCK_PATIENCE_S)
        self.output.check_free()
        self.config = config
        self.data = data
        self.backbone = trials[0].config.backbone
        backbone = load_backbone(self.backbone)
        vit = backbone.vit
        self.trials: list[AblationTrial] = []
        self.corpora: dict[str, DataRecord] = {}  # A variant's seeds share their data.
        self.first_adapters: dict[str, str | None] = {}  # each variant's hash
        seen = set(backbone.real_episodes)
        for trial in trials:
            with errors_naming(trial.variant):
                self.trials.append(self._fit_to_budget(trial, vit))
                if trial.variant not in self.corpora:
                    self.corpora[trial.variant] = open_data(data, trial.config).describe()
                    start = WarmStart.open(trial.config.adapters, backbone)
                    self.first_adapters[trial.variant] = start.weights if start else None
                    seen |= with_history(backbone, start).real_episodes
        seen |= {name for corpus in self.corpora.values() for name in corpus["real_episodes"]}
        self.probes = StudyProbes(config, patch_size(vit), seen)
        self.inputs = {"teraflops": config.teraflops, "backbone": weights_hash(vit)}
        self.inputs |= self.probes.inputs
        self.warnings = self.probes.warnings()
        if self._trains_on_unseen():
            self.warnings.append("--unseen is also in --data, so its robot is not an unseen one.")
        for line in self.warnings:
            console.print(f"Warning: {line}")
        self.failures: list[str] = []

    def trial_output(self, trial: AblationTrial | None) -> OutputFolder[TrialScores]:
        name = f"variants/{trial.variant}/seed-{trial.config.seed}" if trial else BACKBONE
        return OutputFolder(self.output.path / name, "scores.json", SCORES_FORMAT, "trial")

    def run(self) -> StudyResult:
        """Run the remaining trials. A failed one is noted in `failures`, and the rest go on."""
        with self.output.update(StudyRecord(inputs=self.inputs, hashes_content=True), self._resume):
            pass  # The lock is released, so that other processes can join.
        for trial in self.trials:
            self._read_metrics(trial)  # This refuses a variant that has changed since its scoring.
        self._run_trial(None)
        order = self.config.only or list(self.config.variants)
        for trial in (t for name in order for t in self.trials if t.variant == name):
            try:
                self._run_trial(trial)
            except InvarError as error:
                self.failures.append(f"{trial.title}: {error}")
                console.print(f"Failed: {self.failures[-1]}")
        return self._write_table()

    def _resume(self, stored: StudyRecord, requested: StudyRecord) -> StudyRecord:
        """An earlier version's hashes cannot be compared, and its encoders are scored again."""
        if stored.get("hashes_content"):
            check_same(self.output.path, stored["inputs"], requested["inputs"])
            return stored
        check_same(self.output.path, _without_hashes(stored["inputs"]), requested["inputs"])
        return requested

    def _trains_on_unseen(self) -> bool:
        if self.config.unseen in self.data:
            return True
        corpora = [location.corpus for location in list_corpora(self.data) if location.corpus]
        return any(corpus.fingerprint == self.probes.unseen.fingerprint for corpus in corpora)

    def _fit_to_budget(self, trial: AblationTrial, vit: Any) -> AblationTrial:
        config = trial.config
        config.views.check_fits(patch_size(vit))
        teraflops_per_step = config.batch_size * flops_per_pair(config, vit) / 1e12
        steps = round(self.config.teraflops / teraflops_per_step)
        if steps < 1:
            raise InvarError(
                f"One step takes {teraflops_per_step:.2g} teraflops, which is over the budget. "
                "Raise --teraflops."
            )
        return replace(trial, config=replace(config, steps=steps))

    def _run_trial(self, trial: AblationTrial | None) -> None:
        """Train, export and score the trial, unless it is done or another process has it."""
        output = self.trial_output(trial)
        title = trial.title if trial else BACKBONE
        with ExitStack() as stack:
            try:
                stack.enter_context(output.lock())
            except FolderBusyError:
                console.print(f"{title}: skipped, since another process is running it.")
                return
            scores = output.read()
            if scores and self._is_current(trial, scores):
                return
            console.print(title, style="bold")
            if trial:
                output.write(self._train_and_score(trial, scores))
            else:
                weights = str(self.inputs["backbone"])
                output.write(TrialScores(weights=weights, figures=self._score(self.backbone)))
        self._write_table()

    def _is_current(self, trial: AblationTrial | None, scores: TrialScores) -> bool:
        """Whether the scores are those of the stored encoder, unless that has been deleted."""
        if not trial:
            return "weights" in scores
        encoder = self.trial_output(trial).path / "encoder"
        file = encoder / WEIGHTS
        return not encoder.exists() or (file.is_file() and sha256(file) == scores.get("weights"))

    def _train_and_score(self, trial: AblationTrial, earlier: TrialScores | None) -> TrialScores:
        """An encoder that has changed since `earlier` scored it is made again."""
        folder = self.trial_output(trial).path
        encoder = folder / "encoder"
        is_unhashed = earlier is not None and "weights" not in earlier
        if not is_unhashed:
            if earlier:
                console.print(f"{encoder} has changed since it was scored, so it is made again.")
            pretrain(trial.config, self.data, folder / "run")
            remove(encoder)
            export(folder / "run", encoder, "last")
        return TrialScores(
            config=dump(trial.config),
            corpus=self.corpora[trial.variant],
            first_adapters=self.first_adapters[trial.variant],
            figures=self._score(str(encoder)),
            weights=sha256(encoder / WEIGHTS),
        )

    def _score(self, encoder: str) -> dict[str, list[float]]:
        return {name: x.round(6).tolist() for name, x in self.probes.score(encoder).items()}

    def _read_metrics(self, trial: AblationTrial | None) -> Metrics | None:
        output = self.trial_output(trial)
        scores = output.read()
        if not scores:
            return None
        if trial:
            config = parse(PretrainConfig, scores["config"])
            stored = identity(config, scores["corpus"], scores.get("first_adapters"))
            variant = trial.variant
            requested = identity(trial.config, self.corpora[variant], self.first_adapters[variant])
            check_same(output.path, stored, requested, "rename the variant, or delete that folder")
        return {name: np.array(values) for name, values in scores["figures"].items()}

    def _write_table(self) -> StudyResult:
        with self.output.lock():
            backbone = self._read_metrics(None)
            scored = [
                ScoredTrial(trial, self.corpora[trial.variant]["pairs"], metrics)
                for trial in self.trials
                if (metrics := self._read_metrics(trial))
            ]
            result = StudyResult(
                variants=[summarize_trial(s, scored, backbone) for s in scored] if backbone else [],
                backbone=to_estimates(Estimates, backbone) if backbone else None,
                backbone_name=self.backbone,
                twins_fit=self.probes.twins_fit,
                labels=self.probes.labels,
                samples=self.probes.samples,
                inputs=self.inputs,
                warnings=self.warnings,
            )
            result = RESULT_FORMAT.stamp(result)
            write_json(self.output.path / RESULT, result)
            charts.save(chart, result, self.output.path)
            write_text(self.output.path / TABLE, markdown(result))
        return result


def _without_hashes(inputs: dict[str, Any]) -> dict[str, Any]:
    """A study's inputs, in which any hash of the probes' real data matches."""
    result = dict(inputs)
    for probe, settings in inputs.items():
        if isinstance(settings, dict):
            hashes = settings if probe == TwinTransfer.name else settings.keys() & {"files", "real"}
            result[probe] = settings | dict.fromkeys(hashes, Unrecorded())
    return result
