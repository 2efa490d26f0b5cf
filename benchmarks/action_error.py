"""A quick proxy for closed-loop robustness: the policy head's action error under shifts.

python benchmarks/action_error.py DATA ENCODER [ENCODER ...] [--randomized BACKBONE]

The head trains on a few hundred clean frames. It is scored on left-out demonstrations, clean and
under the condition `all` with the val appearance families. Errors are relative to a blind head's,
so at 1 the cameras are of no use. Drift is how far the shift moves the predicted actions, in the
same unit. An ENCODER is a name, a folder, or a run as RUN (its last checkpoint) or RUN@STEP.
DATA keeps the demonstrations and their frames, so a further encoder renders nothing.
"""

import argparse
import tempfile
from collections.abc import Iterator, Sequence
from contextlib import ExitStack, closing, contextmanager
from dataclasses import dataclass, replace
from pathlib import Path

import numpy as np
import torch
from safetensors.numpy import load_file, save_file
from torch import Tensor

from invar._utils.files import atomic, sha256, write_json
from invar._utils.processes import reuse_freed_memory
from invar.encoder.loading import choose_device
from invar.policy.behavior_cloning import BehaviorCloning
from invar.policy.config import DemosConfig, PolicyConfig
from invar.policy.data import FrameBatches, PolicyDataset, SimulatedDataset
from invar.policy.demos import Demos, record_demos
from invar.policy.episodes import NO_PHOTOS, CameraRig, PhotoFolders, ShiftConfig
from invar.policy.feature_cache import cached_features
from invar.policy.feature_extractor import FeatureExtractor
from invar.policy.jobs import RenderDemo
from invar.policy.records import FrameSize
from invar.policy.train import head_config_for
from invar.pretrain.export import export
from invar.pretrain.run import RUN
from invar.sim.envs.conditions import CONDITIONS
from invar.sim.workers import WorkerPool

SIZES = {"lift": 84}  # As in the quickstart. Other tasks get the size of `benchmark-cpu`.
DEFAULT_SIZE = 112
STEPS_PER_EPISODE = 4
REACH_SHARE = 0.7  # of the expert's motion. After it, the object is held and vision adds little.
LEFT_OUT_EVERY = 5  # episodes
DRAWS = 4
SHIFT = ShiftConfig(CONDITIONS["all"], "val")
METRICS = ("clean", "shifted", "drift")
RESAMPLES = 2000


@dataclass(frozen=True)
class RenderShifted:
    """Render a demonstration's states, each under a shift of its own: (states, 1, H, W, 3)."""

    demo: RenderDemo

    def __call__(self) -> list[np.ndarray]:
        from invar.policy.rendering import RigRenderer, unstack_states

        env = self.demo.open_scene()
        frames = []
        for number, state in enumerate(unstack_states(self.demo.states, env)):
            env.set_state(state)
            seed = self.demo.spec.seed + number
            with closing(RigRenderer.for_episode(env, self.demo.rig, SHIFT, seed)) as renderer:
                frames.append([frame[None] for frame in renderer.render()])
        return list(map(np.stack, zip(*frames, strict=True)))


class StoredFrames(PolicyDataset):
    """A few steps of the training or the left-out demonstrations, whose frames are kept on disk.

    The left-out ones have a shifted view where the others have their randomized views.
    """

    def __init__(
        self, demos: Demos, is_left_out: bool, size: int, photos: PhotoFolders, workers: WorkerPool
    ) -> None:
        whole = SimulatedDataset(demos, PolicyConfig(), workers)
        self.demos = demos
        self.is_left_out = is_left_out
        self.photos = photos
        self.workers = workers
        self.cameras = whole.cameras
        self.sizes = [(size, size)] * len(self.cameras)
        self.numbers = [n for n in range(len(demos)) if (n % LEFT_OUT_EVERY == 0) == is_left_out]
        self.episodes = []
        for number in self.numbers:
            episode = whole.episodes[number]
            places = np.arange(STEPS_PER_EPISODE) + np.random.default_rng(number).random()
            steps = places / STEPS_PER_EPISODE * REACH_SHARE * len(episode.steps)
            self.episodes.append(episode._replace(steps=steps.astype(int)))

    def prepare(self, random_views: int) -> None:
        """Render whichever of the clean and the other views are not on disk yet."""
        self.views = {count: load_file(self._file(count)) for count in {0, random_views}}
        self.fingerprint = sha256(self._file(0))

    def frames(self, numbers: range, sizes: Sequence[FrameSize], random_views: int) -> FrameBatches:
        steps = slice(numbers.start * STEPS_PER_EPISODE, numbers.stop * STEPS_PER_EPISODE)
        yield [self.views[random_views][camera][steps] for camera in self.cameras]

    def _file(self, random_views: int) -> Path:
        name = ["left-out" if self.is_left_out else "train", str(self.sizes[0][0])]
        if random_views:
            name += ["shifted"] if self.is_left_out else ["random", *self.photos.hashes().values()]
        path = self.demos.folder.parent / f"{'-'.join(name)}.safetensors"
        if not path.exists():
            rig = CameraRig(self.cameras, tuple(self.sizes))
            jobs = [
                self.demos.render_job(number, rig, episode.steps, random_views, self.photos)
                for number, episode in zip(self.numbers, self.episodes, strict=True)
            ]
            is_shifted = self.is_left_out and random_views
            episodes = self.workers.run(map(RenderShifted, jobs) if is_shifted else jobs)
            frames = map(np.concatenate, zip(*episodes, strict=True))
            with atomic(path) as partial:
                save_file(dict(zip(self.cameras, frames, strict=True)), partial)
        return path


def episode_errors(
    train: StoredFrames,
    left_out: StoredFrames,
    extractor: FeatureExtractor | None,
    config: PolicyConfig,
    seeds: int,
) -> np.ndarray:
    """(metrics, episodes): the mean absolute action errors of heads trained on `train`."""
    device = choose_device(config.device)
    poses = np.concatenate([episode.proprioception[episode.steps] for episode in left_out.episodes])
    chunks = np.concatenate([episode.action_chunks(config.chunk) for episode in left_out.episodes])
    pose = torch.tensor(poses).float().to(device)
    expert = torch.tensor(chunks).float().to(device)
    views: list[Tensor | None] = [None, None]
    features = None
    errors = []
    with ExitStack() as files:
        if extractor:
            train.prepare(config.draws)
            left_out.prepare(1)
            sizes = train.sizes
            features = cached_features(
                train, extractor, sizes, config.draws, train.photos, 4, files
            )
            scored = cached_features(left_out, extractor, sizes, 1, NO_PHOTOS, 4, files)
            frames = np.arange(left_out.frame_count)
            views = [torch.tensor(scored.take(frames, n)).float().to(device) for n in (0, 1)]
        head_config = head_config_for(config, train, extractor, train.sizes)
        for seed in range(seeds):
            seeded = replace(config, seed=seed)
            trainer = BehaviorCloning(seeded, head_config, train, features, device)
            for epoch in range(1, config.epochs + 1):
                trainer.train_epoch(epoch)
            head = trainer.ema_head
            clean, shifted = (head(patches, pose) for patches in views)
            gaps = torch.stack([clean - expert, shifted - expert, shifted - clean])
            by_episode = (gaps / head.guess_error).reshape(len(METRICS), len(left_out.episodes), -1)
            errors.append(by_episode.abs().mean(dim=-1).cpu().numpy())
    return np.mean(errors, axis=0)


def relative_to_blind(errors: np.ndarray, blind: np.ndarray) -> dict[str, dict[str, float]]:
    """Each metric over the blind head's error, with a bootstrap standard error over episodes."""
    picks = np.random.default_rng(0).integers(len(blind), size=(RESAMPLES, len(blind)))
    return {
        metric: {
            "value": float(values.sum() / blind.sum()),
            "error": float(np.std(values[picks].sum(axis=1) / blind[picks].sum(axis=1))),
        }
        for metric, values in zip(METRICS, errors, strict=True)
    }


@contextmanager
def exported(name: str) -> Iterator[str]:
    """The name of an encoder that can be loaded. A run is exported to a temporary folder."""
    run, _, step = name.partition("@")
    if not (Path(run) / RUN).is_file():
        yield name
        return
    with tempfile.TemporaryDirectory() as folder:
        export(Path(run), Path(folder) / "encoder", step or "last")
        yield str(Path(folder) / "encoder")


def parse_arguments() -> argparse.Namespace:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data", type=Path)
    parser.add_argument("encoders", nargs="*")
    parser.add_argument("--tasks", default="lift,grasp", help="with commas between them")
    parser.add_argument("--randomized", help="a backbone to train with domain randomization")
    parser.add_argument("--textures", help="photographs for domain randomization")
    parser.add_argument("--backgrounds", help="photographs for domain randomization")
    parser.add_argument("--episodes", type=int, default=100, help="a fifth of them are left out")
    parser.add_argument("--epochs", type=int, default=30)
    parser.add_argument("--seeds", type=int, default=1, help="heads to average the errors of")
    parser.add_argument("--workers", type=int)
    parser.add_argument("--json", type=Path)
    return parser.parse_intermixed_args()


def main() -> None:
    args = parse_arguments()
    config = PolicyConfig(epochs=args.epochs, batch_size=32, lr=2e-3)
    photos = PhotoFolders(args.textures, args.backgrounds)
    rows = {name: (name, config) for name in args.encoders}
    if args.randomized:
        rows[f"{args.randomized}, randomized"] = (args.randomized, replace(config, draws=DRAWS))
    results: dict[str, dict[str, dict[str, dict[str, float]]]] = {}
    with WorkerPool(args.workers) as workers, reuse_freed_memory():
        tasks = {}
        for task in args.tasks.split(","):
            recording = DemosConfig(task=task, episodes=args.episodes)
            demos = record_demos(recording, args.data / task / "demos", workers)
            size = SIZES.get(task, DEFAULT_SIZE)
            train, left_out = (StoredFrames(demos, x, size, photos, workers) for x in (False, True))
            blind = episode_errors(train, left_out, None, config, args.seeds)[0]
            tasks[task] = (train, left_out, blind)
        columns = [f"{task}, {metric}" for task in tasks for metric in METRICS]
        print(f"| Encoder | {' | '.join(columns)} | Mean, shifted |")
        print("|---" * (len(columns) + 2) + "|")
        for label, (name, settings) in rows.items():
            with exported(name) as encoder:
                extractor = FeatureExtractor(encoder, choose_device(None), config.precision)
            scores = results[label] = {}
            for task, (train, left_out, blind) in tasks.items():
                errors = episode_errors(train, left_out, extractor, settings, args.seeds)
                scores[task] = relative_to_blind(errors, blind)
            cells = [x for metrics in scores.values() for x in metrics.values()]
            text = " | ".join(f"{cell['value']:.2f} ± {cell['error']:.2f}" for cell in cells)
            mean = np.mean([metrics["shifted"]["value"] for metrics in scores.values()])
            print(f"| {label} | {text} | {mean:.3f} |", flush=True)
            if args.json:
                write_json(args.json, results)


if __name__ == "__main__":
    main()
