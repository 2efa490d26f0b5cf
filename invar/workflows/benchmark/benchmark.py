"""Running a benchmark: for each task, demonstrations, and then each policy and its rollouts."""

import hashlib
import re
from collections.abc import Mapping
from contextlib import ExitStack
from functools import cache
from pathlib import Path
from typing import Any, TypedDict

from invar._utils.files import Format, read_json, write_json
from invar._utils.folders import LOCK, FolderBusyError, OutputFolder, check_same, sole_writer
from invar._utils.progress import console
from invar._utils.results import RESULT, ResultFiles
from invar.config import resume_settings
from invar.data.real.demonstrations import Demonstrations, open_demonstrations
from invar.eval.models import load_model_pair
from invar.policy.config import RuntimeConfig
from invar.policy.demos import DEMOS, Demos, record_demos
from invar.policy.episodes import PhotoFolders
from invar.policy.human import read_human_demos
from invar.policy.jobs import DescribeEnv, DescribeExternal
from invar.policy.policy import FORMAT as POLICY_FORMAT
from invar.policy.policy import POLICY, has_intact_head
from invar.policy.rollout import FORMAT as ROLLOUT_FORMAT
from invar.policy.rollout import has_videos, rollout, video_file
from invar.policy.train import train_policy
from invar.report.policy_page import EpisodeVideos, write_policy_page
from invar.sim.envs.conditions import CONDITIONS
from invar.sim.workers import WorkerPool
from invar.workflows.benchmark.config import BenchmarkConfig, TaskPlan
from invar.workflows.benchmark.scores import BenchmarkResult, PolicyTrial, TaskSettings, tabulate


class BenchmarkRecord(TypedDict):
    """The content of benchmark.json: the encoders' hashes, and the settings of each task."""

    inputs: dict[str, str]
    tasks: dict[str, TaskSettings]


BENCHMARK = "benchmark.json"
PAGE = "report.html"
FORMAT = Format[BenchmarkRecord]("benchmark", 1, ("inputs", "tasks"))
RESULT_FORMAT = Format[BenchmarkResult]("policy-benchmark", 1)
LOCK_PATIENCE_S = 600


class Benchmark:
    """A resumable comparison of policies. Several processes can share it, a task to each."""

    def __init__(
        self,
        config: BenchmarkConfig,
        plans: list[TaskPlan],
        encoder: str,
        backbone: str | None,
        out: Path,
        json_file: Path | None = None,
    ) -> None:
        self.output = OutputFolder(out, BENCHMARK, FORMAT, "benchmark", patience_s=LOCK_PATIENCE_S)
        self.output.check_free()
        self.config = config
        self.out = out
        self.plans = {plan.demos.task: plan for plan in plans}
        models = load_model_pair(encoder, backbone, config.device, cached=False)
        self.encoder = models.encoder.name
        self.backbone = models.backbone.name
        if models.encoder.weights_hash == models.backbone.weights_hash:
            console.print(f"{encoder} is its own backbone. Name another with --backbone.")
        self._hash_photos = cache(PhotoFolders.hashes)
        self.inputs = models.inputs | self._hash_photos(PhotoFolders.of(config))
        self.settings = {task: _task_settings(plan) for task, plan in self.plans.items()}
        self.result_files = ResultFiles(json_file)

    def run(self) -> BenchmarkResult:
        with WorkerPool(self.config.workers) as workers:
            # A wrong robot or task name should fail now, and not hours from now.
            for task, plan in self.plans.items():
                if plan.env and plan.data:
                    workers.run([DescribeExternal(plan.env)])
                else:
                    workers.run([DescribeEnv(plan.demos.robot, task, plan.env)])
            self._claim()
            for task in self.config.only or self.plans:
                folder = self._task_folder(task)
                with ExitStack() as stack:
                    try:
                        stack.enter_context(sole_writer(folder / LOCK, folder))
                    except FolderBusyError:
                        console.print(f"{task}: skipped, since another process is running it.")
                        continue
                    self._run_task(task, workers)
        return self._report()

    def _claim(self) -> None:
        """Tasks, policies, seeds and conditions may be added later. No result may go stale."""
        self.result_files.check(self.inputs)
        file = self.result_files.json_file
        if file and file.exists() and file.stat().st_size:
            self._check_settings(file, read_json(file).get("settings", {}), "--json")
        with self.output.update(
            BenchmarkRecord(inputs=self.inputs, tasks=self.settings), self._merge
        ):
            pass

    def _merge(self, stored: BenchmarkRecord, requested: BenchmarkRecord) -> BenchmarkRecord:
        inputs = stored["inputs"]
        # The baselines do not depend on the encoder, so they can run before it is trained.
        if not any((self._task_folder(task) / "invar").exists() for task in stored["tasks"]):
            inputs = inputs | {"encoder": requested["inputs"]["encoder"]}
        check_same(self.out, inputs, requested["inputs"])
        started = {t: s for t, s in stored["tasks"].items() if self._task_folder(t).exists()}
        self._check_settings(self.out, started, "--out")
        tasks = {task: started.get(task, {}) | steps for task, steps in requested["tasks"].items()}
        return BenchmarkRecord(inputs=inputs, tasks=stored["tasks"] | tasks)

    def _check_settings(self, path: Path, stored: dict[str, TaskSettings], flag: str) -> None:
        for task, settings in self.settings.items():
            for step, requested in settings.items():
                earlier = stored.get(task, {}).get(step, requested)
                check_same(path, {task: earlier}, {task: requested}, f"give another {flag}")

    def _task_folder(self, task: str) -> Path:
        return self.out / re.sub(r"[^\w-]+", "-", task)  # An environment's name has punctuation.

    def _folder(self, task: str, policy: str, seed: int) -> Path:
        return self._task_folder(task) / policy / f"seed-{seed}"

    def _run_task(self, task: str, workers: WorkerPool) -> None:
        plan = self.plans[task]
        data = plan.data or self._task_folder(task) / "demos"
        unfinished = [key for key in plan.trainings if not self._is_intact(task, *key)]
        if not plan.data and (unfinished or data.exists()):
            record_demos(plan.demos, data, workers)
        for (policy, seed), config in plan.trainings.items():
            if (policy, seed) not in unfinished:
                continue
            console.print(f"{task}: {policy}, seed {seed}", style="bold")
            folder = self._folder(task, policy, seed)
            encoder = self.encoder if policy == "invar" else self.backbone
            train_policy(config, data, encoder, folder / "policy", workers)
            for condition, settings in plan.rollouts.items():
                rollout(folder / "policy", settings, folder / condition, workers, encoder, data)
            self._report()

    def _is_intact(self, task: str, policy: str, seed: int) -> bool:
        """Whether a trial is finished, and its head and videos are still whole."""
        folder = self._folder(task, policy, seed)
        if not self._read_trial(task, policy, seed):
            return False
        metadata = POLICY_FORMAT.read(folder / "policy" / POLICY)
        return has_intact_head(folder / "policy", metadata) and all(
            has_videos(folder / condition, range(min(config.videos, config.episodes)))
            for condition, config in self.plans[task].rollouts.items()
        )

    def _read_trial(self, task: str, policy: str, seed: int) -> PolicyTrial | None:
        """A trial's results, or None until its training and all of its rollouts are finished."""
        folder = self._folder(task, policy, seed)
        conditions = self.plans[task].rollouts
        try:
            metadata = POLICY_FORMAT.read(folder / "policy" / POLICY)
            rollouts = {name: ROLLOUT_FORMAT.read(folder / name / RESULT) for name in conditions}
        except FileNotFoundError:
            return None
        if not metadata.get("chosen") or any(result["unfinished"] for result in rollouts.values()):
            return None
        if any(r["inputs"]["policy"] != metadata["chosen"]["weights"] for r in rollouts.values()):
            return None  # The policy was trained again, which `rollout` will report.
        if policy == "invar" and metadata["inputs"]["encoder"] != self.inputs["encoder"]:
            return None  # Another process trained it on its own encoder, which training refuses.
        training = self.plans[task].trainings[policy, seed]
        randomized: list[tuple[dict[str, Any], RuntimeConfig]]
        randomized = [(metadata["inputs"], training)] if training.draws else []
        randomized += [(r["inputs"], conditions[c]) for c, r in rollouts.items() if CONDITIONS[c]]
        if not all(self._has_same_photos(*step) for step in randomized):
            return None  # Training or the rollout will refuse, and name the folder that changed.
        episodes = {condition: result["episodes"] for condition, result in rollouts.items()}
        return PolicyTrial(task, policy, seed, metadata, episodes)

    def _has_same_photos(self, stored: Mapping[str, Any], config: RuntimeConfig) -> bool:
        """Whether a step ran with the photographs that its config names now."""
        photos = PhotoFolders.of(config)
        hashes = self._hash_photos(photos)
        return all(stored.get(use) == hashes.get(use) for use in vars(photos))

    def _report(self) -> BenchmarkResult:
        with self.output.lock():
            planned = [(task, *key) for task, plan in self.plans.items() for key in plan.trainings]
            trials = [trial for key in planned if (trial := self._read_trial(*key))]
            result: BenchmarkResult = {
                "encoder": self.encoder,
                "backbone": self.backbone,
                **tabulate(trials, len(planned)),
                "inputs": self.inputs,
                "settings": self.settings,
            }
            result = RESULT_FORMAT.stamp(result)
            write_json(self.out / RESULT, result)
            write_policy_page(self.out / PAGE, result, self._videos(trials))
            self.result_files.write(dict(result))
        return result

    def _videos(self, trials: list[PolicyTrial]) -> list[EpisodeVideos]:
        """Each episode that has a video, as the first seed of every policy ran it."""
        videos: dict[tuple[str, str, int], EpisodeVideos] = {}
        for trial in trials:
            for condition, scores in trial.episodes.items():
                folder = self._folder(trial.task, trial.policy, trial.seed) / condition
                for number, score in enumerate(scores):
                    if (file := video_file(folder, number)).exists():
                        key = (trial.task, condition, number)
                        episode = videos.setdefault(key, EpisodeVideos(*key, {}))
                        episode.by_policy.setdefault(trial.policy, (file, score["success"]))
        return list(videos.values())


def _demos_settings(plan: TaskPlan) -> dict[str, Any]:
    """What decides a task's demonstrations and its environment."""
    if human := read_human_demos(plan.demos):
        return {"human": human.fingerprint}
    settings = resume_settings(plan.demos)
    if plan.data:
        is_ours = (plan.data / DEMOS).is_file()
        demos = Demos.open(plan.data) if is_ours else open_demonstrations(plan.data)
        settings = {"data": demos.fingerprint, "episodes": len(demos)}
        if isinstance(demos, Demonstrations):
            clips = (clip for number in range(len(demos)) for clip in demos.clips(number).values())
            listing = "".join(clip.digest() for clip in clips)
            settings["frames"] = hashlib.sha256(listing.encode()).hexdigest()[:16]
    return settings | ({"env": plan.env.fingerprint()} if plan.env else {})


def _task_settings(plan: TaskPlan) -> TaskSettings:
    return {
        "demos": _demos_settings(plan),
        **{
            f"{policy} seed {seed}": resume_settings(c)
            for (policy, seed), c in plan.trainings.items()
        },
        **{condition: resume_settings(config) for condition, config in plan.rollouts.items()},
    }
