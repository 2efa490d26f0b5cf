"""The flags of `invar policy`."""

import argparse
from typing import Any

from invar.cli import flags

ENCODER = "what invar.load takes"


def add_policy(commands: Any) -> None:
    about = "train policies on a frozen encoder, and score them in closed loop"
    group = commands.add_parser("policy", help=about, description=about.capitalize())
    steps = group.add_subparsers(required=True, metavar="STEP")

    def step(name: str, summary: str, example: str) -> argparse.ArgumentParser:
        return flags.command(steps, name, summary, flags.ANY_FIELD.format(example), "policies")

    parser = step("demos", "record an expert's demonstrations", "--noise 0")
    flags.recipe(
        parser,
        "DEMOS",
        "quickstart",
        task=("NAME", "such as lift, grasp, bottles or pusht"),
        robot=("NAME", "default: the first that can do the task"),
        episodes=("N", "successful ones"),
        seed=("N", "decides every layout"),
        human=("FILE", "people's Push-T episodes, as .npz, in place of the expert's"),
        workers=("N", "processes; default: one for each core"),
    )
    parser.add_argument(
        "--lerobot", type=flags.path, metavar="DIR", help="also write them as a LeRobot dataset"
    )
    parser.add_argument(
        "--lerobot-size", type=flags.frame_size, metavar="HxW", help="its frames; default: 224x224"
    )

    parser = step("train", "clone demonstrations on a frozen encoder", "--lr 3e-4 or --size 224")
    parser.add_argument(
        "--data", required=True, type=flags.path, help="demonstrations, or a LeRobot dataset"
    )
    parser.add_argument("--encoder", type=flags.text, metavar="E", help=ENCODER)
    flags.recipe(
        parser,
        "POLICY",
        "quickstart",
        cameras=("NAMES", "such as fixed,wrist; '[]' trains a blind policy"),
        draws=("N", "randomized views of each frame, for domain randomization"),
        epochs=("N", "passes over the frames"),
        seed=("N", "decides the head's first weights and the order"),
    )

    parser = step("rollout", "score a policy in closed loop, with videos", "--split val")
    parser.add_argument("--policy", required=True, type=flags.path, help="its folder")
    parser.add_argument("--encoder", type=flags.text, metavar="E", help="if it has moved")
    flags.recipe(
        parser,
        "DIR",
        "quickstart",
        condition=("NAME", "clean, lighting, surfaces, clutter, all or objects"),
        episodes=("N", "how many to play"),
        videos=("N", "film the first so many"),
    )

    example = "--seeds 0,1, --rollout.episodes 20, --policy.epochs 50 or --demos.episodes 100"
    parser = step("benchmark", "compare an encoder's policies with its backbone's", example)
    parser.add_argument("--encoder", required=True, type=flags.text, metavar="E", help=ENCODER)
    parser.add_argument("--backbone", type=flags.text, metavar="E", help="default: the encoder's")
    parser.add_argument(
        "--json", type=flags.path, metavar="FILE", help="also write the result here"
    )
    flags.recipe(parser, "DIR", only=("TASKS", "run just these, and report all that is finished"))
