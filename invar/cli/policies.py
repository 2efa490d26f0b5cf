"""A function for each step of `invar policy`."""

from argparse import Namespace

from invar.cli import tables
from invar.errors import InvarError, require_extras

MAX_VIDEO_SIDE = 1280  # each worker holds a whole episode of frames


def demos(args: Namespace) -> None:
    require_extras("sim")
    from invar.config import load
    from invar.policy.config import DemosConfig
    from invar.policy.demos import record_demos
    from invar.policy.workers import Workers

    config = load(DemosConfig, "demos", args.config, args.overrides)
    _check_lerobot_flags(args)
    with Workers(config.workers) as workers:
        about = (recorded := record_demos(config, args.out, workers)).about
        world, steps = about["world"], sum(episode["steps"] for episode in about["episodes"])
        print(
            f"{args.out}: {len(recorded)} episodes of {world['robot']} at {world['task']}, "
            f"from {about['attempts']} attempts. {steps} steps at {world['hz']} Hz."
        )
        if args.lerobot:
            from invar.policy.to_lerobot import write_dataset

            write_dataset(recorded, args.lerobot, args.lerobot_size or (224, 224), workers)
            print(f"LeRobot dataset: {args.lerobot}")


def _check_lerobot_flags(args: Namespace) -> None:
    if not args.lerobot:
        if args.lerobot_size:
            raise InvarError("--lerobot-size is for a LeRobot dataset. Add --lerobot DIR.")
        return
    require_extras("eval")
    if args.lerobot.resolve() == args.out.resolve():
        raise InvarError("--lerobot and --out name one folder. Give the dataset its own.")
    if any(side % 2 or side > MAX_VIDEO_SIDE for side in args.lerobot_size or ()):
        raise InvarError(f"Give --lerobot-size even sides, of at most {MAX_VIDEO_SIDE} px.")


def train(args: Namespace) -> None:
    require_extras("train")
    from invar.config import load
    from invar.policy.config import PolicyConfig
    from invar.policy.train import train_policy
    from invar.policy.workers import Workers
    from invar.report import policies

    config = load(PolicyConfig, "policy", args.config, args.overrides)
    with Workers(config.workers) as workers:
        about = train_policy(config, args.data, args.encoder, args.out, workers)
    tables.show([policies.checkpoints(about)])
    print(f"Policy: invar.load_policy({str(args.out)!r})")


def rollout(args: Namespace) -> None:
    require_extras("sim")
    from invar.config import load
    from invar.policy.config import RolloutConfig
    from invar.policy.rollout import rollout
    from invar.policy.workers import Workers
    from invar.report import policies

    config = load(RolloutConfig, "rollout", args.config, args.overrides)
    with Workers(config.workers) as workers:
        tables.show(
            [policies.rollout(rollout(args.policy, config, args.out, workers, args.encoder))]
        )
    if config.videos:
        print(f"Videos: {args.out / 'videos'}")


def benchmark(args: Namespace) -> None:
    require_extras("sim", "train", "eval")
    from invar.report import policies
    from invar.workflows.benchmark.benchmark import PAGE, Benchmark
    from invar.workflows.benchmark.config import read_benchmark

    config, plans = read_benchmark(args.config, args.overrides)
    result = Benchmark(config, plans, args.encoder, args.backbone, args.out, args.json).run()
    tables.show(policies.benchmark(result))
    print(f"Report: {args.out / PAGE}")
