"""The commands of `invar policy`."""

from pathlib import Path
from typing import Annotated, Literal

from invar._utils.options import DIR, Arg, OptionalDir, OptionalFile, frame_size
from invar.cli import tables
from invar.cli.base import ENCODER, Command, RecipeCommand, RecipeName, Section, options
from invar.cli.inputs import FRAMES, open_calibration
from invar.errors import InvarError, require_extras

MAX_VIDEO_SIDE = 1280  # Each worker holds a whole episode of frames.


@options
class PolicyDemos(RecipeCommand):
    """Record a scripted expert's demonstrations."""

    EXTRAS = ("sim",)
    COMMON = ("--task", "--robot", "--env", "--episodes")

    out: Annotated[Path, Arg("DEMOS")]
    """A new folder, or one to resume."""
    lerobot: OptionalDir = None
    """Also write the demonstrations here, as a LeRobot dataset."""
    lerobot_size: Annotated[tuple[int, int] | None, Arg("HxW", frame_size)] = None
    """The size of that dataset's frames. By default, 224x224."""

    @staticmethod
    def sections() -> list[Section]:
        from invar.policy.config import DemosConfig

        return [Section("demos", DemosConfig)]

    def run(self) -> None:
        from invar.policy.config import DemosConfig
        from invar.policy.demos import record_demos
        from invar.sim.workers import WorkerPool

        config = self.load(DemosConfig)
        self._check_lerobot_flags()
        with WorkerPool(config.workers) as pool:
            demos = record_demos(config, self.out, pool)
            metadata = demos.metadata
            env = metadata["world"]
            steps = sum(episode["steps"] for episode in metadata["episodes"])
            name = f"{env['robot']} at {env['task']}" if env["robot"] else env["task"]
            print(
                f"{self.out}: {len(demos)} episodes of {name}, "
                f"from {metadata['attempts']} attempts. {steps} steps at {env['hz']:g} Hz."
            )
            if self.lerobot:
                from invar.policy.to_lerobot import write_dataset

                write_dataset(demos, self.lerobot, self.lerobot_size or (224, 224), pool)
                print(f"LeRobot dataset: {self.lerobot}")

    def _check_lerobot_flags(self) -> None:
        if not self.lerobot:
            if self.lerobot_size:
                raise InvarError("--lerobot-size is for a LeRobot dataset. Add --lerobot DIR.")
            return
        require_extras("eval")
        if self.lerobot.resolve() == self.out.resolve():
            raise InvarError("--lerobot and --out name one folder. Give the dataset its own.")
        if any(side % 2 or side > MAX_VIDEO_SIDE for side in self.lerobot_size or ()):
            raise InvarError(f"Give --lerobot-size even sides, of at most {MAX_VIDEO_SIDE} px.")


@options
class PolicyTrain(RecipeCommand):
    """Train a policy on a frozen encoder, by behavior cloning."""

    EXTRAS = ("train",)
    COMMON = ("--camera", "--size", "--epochs", "--draws", "--seed", "--env", "--action")

    data: Annotated[Path, Arg("DEMOS")]
    """A robomimic .hdf5 file, a folder of ACT's episodes, a LeRobot dataset, or a folder from
    `invar policy demos`."""
    out: Annotated[Path, Arg("POLICY")]
    """A new folder, or one to resume."""
    encoder: Annotated[str | None, ENCODER] = None
    """Anything that invar.load takes. Only a blind policy, with --camera '[]', needs none."""
    config: RecipeName = ""
    """A shipped recipe or a YAML file. By default `policy`, which takes every frame at 224 px, or
    the small `quickstart` for a folder from `invar policy demos`."""

    @staticmethod
    def sections() -> list[Section]:
        from invar.policy.config import PolicyConfig

        return [Section("policy", PolicyConfig)]

    @classmethod
    def default_recipe(cls) -> str:
        return "policy"

    def __post_init__(self) -> None:
        usual = "quickstart" if self._has_own_demos else self.default_recipe()
        object.__setattr__(self, "config", self.config or usual)

    @property
    def _has_own_demos(self) -> bool:
        return (self.data / "demos.json").is_file()

    def run(self) -> None:
        # Our own demonstrations are rendered. Any others may only need decoding.
        require_extras("sim" if self._has_own_demos else "eval")
        from invar.policy.config import PolicyConfig
        from invar.policy.train import train_policy
        from invar.report import policies
        from invar.sim.workers import WorkerPool

        config = self.load(PolicyConfig)
        with WorkerPool(config.workers) as pool:
            metadata = train_policy(config, self.data, self.encoder, self.out, pool)
        tables.show([policies.checkpoints(metadata)])
        print(f"Policy: invar.load_policy({str(self.out)!r})")


@options
class PolicyRollout(RecipeCommand):
    """Score a policy in closed loop, and save videos."""

    EXTRAS = ("sim",)
    COMMON = ("--condition", "--episodes", "--videos", "--env")

    policy: Annotated[Path, Arg("POLICY")]
    """A folder from `invar policy train`."""
    out: Annotated[Path, DIR]
    """A new folder, or one to resume."""
    encoder: Annotated[str | None, ENCODER] = None
    """Where the policy's encoder is, if it has moved since training."""
    data: Annotated[Path | None, Arg("DEMOS")] = None
    """A robomimic file, which names its robosuite environment in place of --env."""

    @staticmethod
    def sections() -> list[Section]:
        from invar.policy.config import RolloutConfig

        return [Section("rollout", RolloutConfig)]

    def run(self) -> None:
        from invar.policy.config import RolloutConfig
        from invar.policy.rollout import rollout
        from invar.report import policies
        from invar.sim.workers import WorkerPool

        config = self.load(RolloutConfig)
        with WorkerPool(config.workers) as pool:
            result = rollout(self.policy, config, self.out, pool, self.encoder, self.data)
        tables.show([policies.rollout(result)])
        if config.videos:
            print(f"Videos: {self.out / 'videos'}")


def _camera_size(word: str) -> tuple[str, tuple[int, int]]:
    camera, _, size = word.rpartition("=")
    return camera, frame_size(size)


@options
class PolicyExport(Command):
    """Write a policy, with its encoder, as one ONNX graph."""

    policy: Annotated[Path, Arg("POLICY")]
    """A folder from `invar policy train`."""
    out: Annotated[Path, Arg("FILE.onnx")]
    """The graph to write. Its reference input and output go in FILE.npz."""
    size: Annotated[
        tuple[tuple[str, tuple[int, int]], ...], Arg("[CAMERA=]HxW", _camera_size, many=True)
    ] = ()
    """The size of the robot's frames, for all cameras or for each. The graph resizes them. By
    default, the size that the policy resizes to."""
    fit: Literal["crop", "stretch"] | None = None
    """What to do with frames of other proportions than in training, as in invar.load_policy."""
    encoder: Annotated[str | None, ENCODER] = None
    """Where the policy's encoder is, if it has moved since training."""
    gpu: bool = False
    """Keep each attention whole, as a GPU's engines prefer."""
    int8: Annotated[str | None, FRAMES] = None
    """Quantize the encoder for ONNX Runtime on a CPU, calibrated on this recording."""
    cameras: Annotated[tuple[str, ...], Arg("NAME")] = ()
    """A camera of --int8 to calibrate on, once for each. By default, all of them."""

    def run(self) -> None:
        require_extras("onnx")
        if self.out.suffix != ".onnx":
            raise InvarError(f"--out is {self.out}. Give a file name that ends in .onnx.")
        if self.gpu and self.int8:
            raise InvarError("An int8 graph is for a CPU. Give --gpu or --int8, not both.")
        reference = self.out.with_suffix(".npz")
        for file in (self.out, reference):
            if file.exists():
                raise InvarError(f"{file} exists already. Delete it, or choose another --out.")
        sample_frames = open_calibration(self.int8, self.cameras)
        from invar.policy.export import export_policy
        from invar.policy.policy import load_policy

        policy = load_policy(self.policy, encoder=self.encoder, fit=self.fit)
        agreement = export_policy(policy, self.out, dict(self.size), self.gpu, sample_frames)
        print(f"ONNX:      {self.out}\nReference: {reference}")
        if agreement:
            print(f"The encoder is in int8. {agreement}")


@options
class PolicyBenchmark(RecipeCommand):
    """Compare policies on an encoder with policies on its backbone.

    The flags that begin with --demos., --policy. or --rollout. apply to every task.
    """

    EXTRAS = ("sim", "train", "eval")
    COMMON = (
        "--env",
        "--data",
        "--only",
        "--seeds",
        "--demos.episodes",
        "--policy.epochs",
        "--rollout.episodes",
    )

    encoder: Annotated[str, ENCODER]
    """Anything that invar.load takes."""
    out: Annotated[Path, DIR]
    """A new folder, or one to resume."""
    config: RecipeName = ""
    """A shipped recipe or a YAML file. quickstart, the default, has one task, benchmark-cpu has
    seven, and benchmark-full has those at full size. --env and --data default to benchmark-env."""
    backbone: Annotated[str | None, ENCODER] = None
    """The encoder to compare with. By default, the one that --encoder was trained from."""
    json: OptionalFile = None
    """Also write the result here."""

    @staticmethod
    def sections() -> list[Section]:
        from invar.policy.config import DemosConfig, PolicyConfig, RolloutConfig
        from invar.workflows.benchmark.config import RESERVED_FIELDS, BenchmarkConfig

        return [
            Section("benchmark", BenchmarkConfig),
            Section("demos", DemosConfig, "demos.", RESERVED_FIELDS),
            Section("policy", PolicyConfig, "policy.", RESERVED_FIELDS),
            Section("rollout", RolloutConfig, "rollout.", RESERVED_FIELDS),
        ]

    @classmethod
    def default_recipe(cls) -> str:
        return "quickstart"

    @property
    def recipe(self) -> str:
        """The recipe that --config names, or else the one that suits the other flags."""
        is_external = {"env", "data"} & set(self.overrides)
        return self.config or ("benchmark-env" if is_external else self.default_recipe())

    def run(self) -> None:
        from invar.report import policies
        from invar.workflows.benchmark.benchmark import PAGE, Benchmark
        from invar.workflows.benchmark.config import read_benchmark

        config, plans = read_benchmark(self.recipe, self.overrides)
        result = Benchmark(config, plans, self.encoder, self.backbone, self.out, self.json).run()
        tables.show(policies.benchmark(result))
        print(policies.answer(result))
        print(f"Report: {self.out / PAGE}")
