"""A study's folder: each trial is trained, exported and scored once, by whoever gets to it."""

import os
from collections.abc import Sequence
from contextlib import ExitStack
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np

from invar._utils.files import Format, write_json, write_text
from invar._utils.folders import LOCK, FolderBusyError, check_free, check_same, sole_writer
from invar._utils.progress import console
from invar._utils.results import RESULT, Result
from invar.config import dump, parse
from invar.data.shards.locations import list_corpora
from invar.encoder.loading import load_backbone
from invar.encoder.vit import patch_size, weights_hash
from invar.errors import InvarError
from invar.pretrain import PretrainConfig, export, pretrain
from invar.pretrain.loader.sources import open_data
from invar.pretrain.run import identity
from invar.pretrain.throughput import flops_per_pair
from invar.report.ablation import markdown
from invar.workflows.ablation.config import BACKBONE, AblateConfig, AblationTrial, naming
from invar.workflows.ablation.scoring import Scoring
from invar.workflows.ablation.table import Figures, ScoredTrial, tabulate

STUDY, SCORES, TABLE = "study.json", "scores.json", "table.md"
STUDY_FORMAT = Format("study", 1, ("inputs",))
SCORES_FORMAT = Format("scores", 1, ("figures",))
LOCK_PATIENCE_S = 60


class Study:
    def __init__(
        self, config: AblateConfig, trials: list[AblationTrial], data: Sequence[str], out: Path
    ) -> None:
        """Check all that can be checked without training."""
        if int(os.environ.get("WORLD_SIZE") or 1) > 1:
            raise InvarError(
                "`invar ablate` trains on one device. Start it once for each, without accelerate, "
                "and with the same --out."
            )
        check_free(out, STUDY, "study")
        self.config, self.data, self.out = config, data, out
        self.backbone = trials[0].config.backbone
        backbone = load_backbone(self.backbone)
        vit = backbone.vit
        self.trials: list[AblationTrial] = []
        self.corpora: dict[str, dict[str, Any]] = {}
        for trial in trials:
            with naming(trial.variant):
                self.trials.append(self._fit_to_budget(trial, vit))
                if trial.variant not in self.corpora:  # its seeds share their data
                    self.corpora[trial.variant] = open_data(data, trial.config).describe()
        real_episodes = {name for one in self.corpora.values() for name in one["real_episodes"]}
        self.scoring = Scoring(config, patch_size(vit), real_episodes | backbone.real_episodes)
        self.inputs = {
            "teraflops": config.teraflops,
            "backbone": weights_hash(vit),
            **self.scoring.describe("inputs"),
        }
        self.warnings = self.scoring.warnings()
        if self._trains_on_unseen():
            self.warnings.append("--unseen is also in --data, so its robot is not an unseen one.")
        for line in self.warnings:
            console.print(f"Warning: {line}")
        self.failures: list[str] = []

    def folder(self, trial: AblationTrial | None) -> Path:
        if trial is None:
            return self.out / BACKBONE
        return self.out / "variants" / trial.variant / f"seed-{trial.config.seed}"

    def run(self) -> Result:
        """A trial that fails is noted in `failures`, and the others go on."""
        with sole_writer(self.out / LOCK, self.out, LOCK_PATIENCE_S):
            if not (self.out / STUDY).exists():
                write_json(self.out / STUDY, STUDY_FORMAT.stamp({"inputs": self.inputs}))
            check_same(self.out, STUDY_FORMAT.read(self.out / STUDY)["inputs"], self.inputs)
        self._write_table()  # which refuses a variant that has changed since it was scored
        self._score_once(None)
        order = self.config.only or list(self.config.variants)
        for trial in (t for name in order for t in self.trials if t.variant == name):
            try:
                self._score_once(trial)
            except InvarError as error:
                self.failures.append(f"{trial.title}: {error}")
                console.print(f"Failed: {self.failures[-1]}")
        return self._write_table()

    def _trains_on_unseen(self) -> bool:
        unseen = self.scoring.unseen.fingerprint
        return any(
            one.corpus and one.corpus.fingerprint == unseen for one in list_corpora(self.data)
        )

    def _fit_to_budget(self, trial: AblationTrial, vit: Any) -> AblationTrial:
        config = trial.config
        config.views.check_fits(patch_size(vit))
        teraflops = config.batch_size * flops_per_pair(config, vit) / 1e12
        if (steps := round(self.config.teraflops / teraflops)) < 1:
            raise InvarError(f"One step is {teraflops:.2g} teraflops. Raise --teraflops.")
        return replace(trial, config=replace(config, steps=steps))

    def _score_once(self, trial: AblationTrial | None) -> None:
        """None is the backbone."""
        folder, title = self.folder(trial), trial.title if trial else BACKBONE
        with ExitStack() as stack:
            try:
                stack.enter_context(sole_writer(folder / LOCK, folder))
            except FolderBusyError:
                console.print(f"{title}: another process is at work on it.")
                return
            if (folder / SCORES).exists():
                return
            console.print(title, style="bold")
            encoder, origin = self.backbone, {}
            if trial:
                pretrain(trial.config, self.data, folder / "run")
                export(folder / "run", folder / "encoder", "last")
                encoder = str(folder / "encoder")
                origin = {"config": dump(trial.config), "corpus": self.corpora[trial.variant]}
            figures = {name: x.round(6).tolist() for name, x in self.scoring(encoder).items()}
            write_json(folder / SCORES, SCORES_FORMAT.stamp(origin | {"figures": figures}))
        self._write_table()

    def _read_figures(self, trial: AblationTrial | None) -> Figures | None:
        if not (path := self.folder(trial) / SCORES).exists():
            return None
        scores = SCORES_FORMAT.read(path)
        if trial:
            stored = identity(parse(PretrainConfig, scores["config"]), scores["corpus"])
            wanted = identity(trial.config, self.corpora[trial.variant])
            check_same(path.parent, stored, wanted, "rename the variant, or delete that folder")
        return {name: np.array(values) for name, values in scores["figures"].items()}

    def _write_table(self) -> Result:
        with sole_writer(self.out / LOCK, self.out, LOCK_PATIENCE_S):
            backbone = self._read_figures(None)
            rows = [
                ScoredTrial(trial, self.corpora[trial.variant]["pairs"], figures)
                for trial in self.trials
                if (figures := self._read_figures(trial))
            ]
            result = tabulate(backbone, rows, self.scoring.describe("samples"), self.inputs)
            result["warnings"] = self.warnings
            write_json(self.out / RESULT, result)
            write_text(self.out / TABLE, markdown(result))
        return result
