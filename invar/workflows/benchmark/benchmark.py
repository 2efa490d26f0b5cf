"""A benchmark's folder: for each task, demonstrations, and then each policy and its rollouts."""

from contextlib import ExitStack
from pathlib import Path

from invar._utils.files import Format, read_json, write_json
from invar._utils.folders import LOCK, FolderBusyError, check_free, check_same, sole_writer
from invar._utils.progress import console
from invar._utils.results import RESULT, Result, ResultFiles
from invar.config import essentials
from invar.eval.models import load_model_pair
from invar.policy.demos import record_demos
from invar.policy.episodes import PhotoFolders
from invar.policy.human import read_human
from invar.policy.policy import POLICY
from invar.policy.rollout import rollout, video_file
from invar.policy.train import train_policy
from invar.policy.workers import Workers
from invar.report.policy_page import Film, write_policy_page
from invar.workflows.benchmark.config import BenchmarkConfig, Plan
from invar.workflows.benchmark.scores import FORMAT, PolicyTrial, tabulate

BENCHMARK, PAGE = "benchmark.json", "report.html"
BENCHMARK_FORMAT = Format("benchmark", 1, ("inputs", "tasks"))
LOCK_PATIENCE_S = 600


def _settings(plan: Plan) -> Result:
    human = read_human(plan.demos)
    return {
        "demos": {"human": human.fingerprint} if human else essentials(plan.demos),
        **{f"{policy} seed {seed}": essentials(c) for (policy, seed), c in plan.trainings.items()},
        **{condition: essentials(one) for condition, one in plan.rollouts.items()},
    }


class Benchmark:
    def __init__(
        self,
        config: BenchmarkConfig,
        plans: list[Plan],
        encoder: str,
        backbone: str | None,
        out: Path,
        json_file: Path | None = None,
    ) -> None:
        check_free(out, BENCHMARK, "benchmark")
        self.config, self.out = config, out
        self.plans = {plan.demos.task: plan for plan in plans}
        subjects = load_model_pair(encoder, backbone, config.device, cached=False)
        self.names = {"encoder": subjects.encoder.name, "backbone": subjects.backbone.name}
        if subjects.encoder.weights == subjects.backbone.weights:
            console.print(f"{encoder} is its own backbone. Name another with --backbone.")
        self.inputs = subjects.inputs | PhotoFolders.of(config).identity()
        self.settings = {task: _settings(plan) for task, plan in self.plans.items()}
        self.json = ResultFiles(json_file)

    def run(self) -> Result:
        with Workers(self.config.workers) as workers:
            for plan in self.plans.values():  # so that a wrong name fails now, and not in hours
                workers.one("describe", plan.demos.robot, plan.demos.task)
            self._claim()
            for task in self.config.only or self.plans:
                with ExitStack() as stack:
                    try:
                        stack.enter_context(sole_writer(self.out / task / LOCK, self.out / task))
                    except FolderBusyError:
                        console.print(f"{task}: another process is at work on it.")
                        continue
                    self._run_task(task, workers)
        return self._report()

    def _claim(self) -> None:
        """Tasks, policies, seeds and conditions may be added later. Nothing else may change."""
        self.json.check(self.inputs)
        if (file := self.json.json_file) and file.exists() and file.stat().st_size:
            self._check_settings(file, read_json(file).get("settings", {}), "another --json")
        with sole_writer(self.out / LOCK, self.out, LOCK_PATIENCE_S):
            about: Result = {"inputs": self.inputs, "tasks": {}}
            if (self.out / BENCHMARK).exists():
                about = BENCHMARK_FORMAT.read(self.out / BENCHMARK)
            check_same(self.out, about["inputs"], self.inputs)
            begun = {t: parts for t, parts in about["tasks"].items() if (self.out / t).exists()}
            self._check_settings(self.out, begun, "another --out")
            for task, parts in self.settings.items():
                about["tasks"][task] = begun.get(task, {}) | parts
            write_json(self.out / BENCHMARK, BENCHMARK_FORMAT.stamp(about))

    def _check_settings(self, place: Path, stored: Result, other: str) -> None:
        for task, parts in self.settings.items():
            for name in (name for name in parts if name in stored.get(task, {})):
                check_same(place, {task: stored[task][name]}, {task: parts[name]}, f"give {other}")

    def _folder(self, task: str, policy: str, seed: int) -> Path:
        return self.out / task / policy / f"seed-{seed}"

    def _run_task(self, task: str, workers: Workers) -> None:
        plan, demos = self.plans[task], self.out / task / "demos"
        for (policy, seed), config in plan.trainings.items():
            if self._read_trial(task, policy, seed):
                continue
            console.print(f"{task}: {policy}, seed {seed}", style="bold")
            record_demos(plan.demos, demos, workers)
            folder = self._folder(task, policy, seed)
            encoder = self.names["encoder" if policy == "invar" else "backbone"]
            train_policy(config, demos, encoder, folder / "policy", workers)
            for condition, playing in plan.rollouts.items():
                rollout(folder / "policy", playing, folder / condition, workers, encoder)
            self._report()

    def _read_trial(self, task: str, policy: str, seed: int) -> PolicyTrial | None:
        folder, conditions = self._folder(task, policy, seed), self.plans[task].rollouts
        files = [folder / "policy" / POLICY, *(folder / name / RESULT for name in conditions)]
        if not all(file.exists() for file in files):
            return None
        about, *results = map(read_json, files)
        if not about.get("chosen") or any(result["unfinished"] for result in results):
            return None
        if any(result["inputs"]["policy"] != about["chosen"]["weights"] for result in results):
            return None  # it was trained again, and `rollout` will say so
        episodes = {name: one["episodes"] for name, one in zip(conditions, results, strict=True)}
        return PolicyTrial(task, policy, seed, about, episodes)

    def _report(self) -> Result:
        with sole_writer(self.out / LOCK, self.out, LOCK_PATIENCE_S):
            planned = [(task, *key) for task, plan in self.plans.items() for key in plan.trainings]
            trials = [trial for key in planned if (trial := self._read_trial(*key))]
            result = self.names | tabulate(trials, len(planned))
            result |= {"inputs": self.inputs, "settings": self.settings}
            write_json(self.out / RESULT, result := FORMAT.stamp(result))
            write_policy_page(self.out / PAGE, result, self._films(trials))
            return self.json.write(result)

    def _films(self, trials: list[PolicyTrial]) -> list[Film]:
        """Each filmed episode, as the first seed of every policy played it."""
        films: dict[tuple[str, str, int], Film] = {}
        for trial in trials:
            for condition, rows in trial.episodes.items():
                folder = self._folder(trial.task, trial.policy, trial.seed) / condition
                for number, row in enumerate(rows):
                    if (source := video_file(folder, number)).exists():
                        key = trial.task, condition, number
                        film = films.setdefault(key, Film(*key, {}))
                        film.takes.setdefault(trial.policy, (source, row["success"]))
        return list(films.values())
