"""Every command and flag. Nothing heavy is imported here."""

import argparse
import re
from collections.abc import Sequence
from pathlib import Path
from typing import Any

from invar.cli import flags
from invar.cli.policy_arguments import add_policy
from invar.cli.probe_arguments import add_calibrations, add_probes
from invar.errors import InvarError, suggest
from invar.version import __version__


def parse(argv: Sequence[str]) -> argparse.Namespace:
    """Flags that set a recipe's fields are gathered in `overrides`, to be checked with it."""
    args, rest = _parser().parse_known_args(argv)
    if args.run in ("pretrain", "ablate"):  # --data takes any words, even such as optim.lr=1e-4
        rest += [w for w in args.data[1:] if re.match(r"[a-z_.]+=", w) and not Path(w).exists()]
        args.data = [word for word in args.data if word not in rest]
    if hasattr(args, "config"):
        named = {name: getattr(args, name) for name in getattr(args, "fields", ())}
        args.overrides = {k: v for k, v in named.items() if v is not None} | _overrides(rest)
    elif rest:
        known = re.findall(r"--[\w-]+", args.parser.format_usage())
        raise InvarError(
            f"'{rest[0]}' is not an argument here. {suggest(rest[0], ['--help', *known])}"
        )
    return args


def _overrides(words: list[str]) -> dict[str, str]:
    overrides = {}
    while words:
        word = words.pop(0)
        name, equals, value = word.partition("=")
        if not (equals or name.startswith("--")):
            raise InvarError(
                f"'{word}' is not a flag. Set a field with --NAME VALUE, and quote lists."
            )
        if not equals:
            if not words or words[0].startswith("--"):
                raise InvarError(f"{word} needs a value after it.")
            value = words.pop(0)
        overrides[name.removeprefix("--").replace("-", "_")] = value
    return overrides


def _data(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "--data",
        required=True,
        nargs="+",
        action="extend",
        type=flags.text,
        metavar="CORPUS",
        help="one or more folders, URLs, or patterns such as 'shard-{000..099}.tar'",
    )


def _add_adapt(commands: Any) -> None:
    epilog = flags.ANY_FIELD.format("--render.pairs 1000 or --pretrain.backbone NAME")
    parser = flags.command(commands, "adapt", "train an encoder for one scene, and report", epilog)
    paths = {
        "--mjcf": ("FILE", "your scene; default: the twin's"),
        "--states": ("FILE", "its recorded qpos, to render poses near; default: the twin's"),
        "--twin": ("TWIN", "its first episodes become real pairs, and the others are scored"),
        "--photos": ("DIR", "photographs of cluttered places, to paste behind the robot"),
    }
    for flag, (metavar, meaning) in paths.items():
        parser.add_argument(flag, type=flags.path, metavar=metavar, help=meaning)
    parser.add_argument(
        "--real-pairs",
        type=flags.between(0, 100_000),
        default=200,
        metavar="N",
        help="train on at most this many real frames; with 0, all are scored; default: %(default)s",
    )
    parser.add_argument(
        "--real-episodes",
        type=flags.names,
        default=[],
        metavar="A,B,...",
        help="take them from these episodes; default: the first half of the twin",
    )
    flags.tools(parser)
    parser.add_argument("--config", help="default: adapt-gpu if there is a GPU, and else adapt")
    parser.add_argument(
        "--out", required=True, type=flags.path, metavar="DIR", help="new, or one to resume"
    )


def _parser() -> argparse.ArgumentParser:
    root = flags.Parser(prog="invar", description="Train a vision encoder that ignores appearance.")
    root.add_argument("--version", action="version", version=f"invar {__version__}")
    commands = root.add_subparsers(required=True, metavar="COMMAND")

    epilog = flags.ANY_FIELD.format("--render.pairs 1000 or --pretrain.steps 200")
    parser = flags.command(
        commands, "quickstart", "render, pretrain, export, score and report", epilog
    )
    parser.add_argument(
        "--out",
        type=flags.path,
        default="runs/quickstart",
        metavar="DIR",
        help="default: %(default)s",
    )
    parser.add_argument("--config", default="quickstart", help="a recipe or a YAML file")

    _add_adapt(commands)

    epilog = flags.ANY_FIELD.format("--draws 2 or --cameras '[front, wrist]'")
    parser = flags.command(
        commands, "render", "render clean and randomized pairs into a corpus", epilog
    )
    flags.recipe(
        parser,
        "CORPUS",
        pairs=("N", "pairs over all three splits"),
        workers=("N", "processes; default: one for each core"),
        seed=("N", "decides every state and every appearance"),
        mjcf=("FILE", "your own scene"),
        states=("FILE", "its recorded qpos, as .npy, .npz or .csv; default: sampled poses"),
        twin=("TWIN", "pair the real frames of a twin with their renders"),
        calibration=("FILE", "from `invar calibrate camera`"),
        jobs=("N", "independent commands that share this corpus, such as a Slurm array"),
        job=("I", "which of those this is, from 0"),
    )

    parser = flags.command(commands, "inspect", "verify a corpus and draw a contact sheet")
    parser.add_argument("corpus", type=flags.path, metavar="CORPUS")
    parser.add_argument(
        "--sheet", type=flags.path, metavar="FILE", help="default: CORPUS/contact-sheet.png"
    )
    parser.add_argument("--video", type=flags.path, metavar="FILE", help="film an episode, as MP4")
    parser.add_argument("--key", help="the sample whose episode to film; default: the first")
    parser.add_argument(
        "--redraw",
        type=flags.count,
        metavar="N",
        help="draw N samples of each split again from their records",
    )

    epilog = flags.ANY_FIELD.format("--optim.lr 1e-4 or --backbone NAME")
    parser = flags.command(commands, "pretrain", "fine-tune a backbone on a corpus", epilog)
    _data(parser)
    flags.recipe(
        parser,
        "RUN",
        steps=("N", "optimiser steps"),
        checkpoint_every=("N", "steps between checkpoints"),
    )

    epilog = flags.ANY_FIELD.format("--real FRAMES or --pretrain.backbone NAME")
    parser = flags.command(commands, "ablate", "compare recipes at equal compute", epilog)
    _data(parser)
    flags.recipe(
        parser,
        "DIR",
        unseen=("CORPUS", "of a robot that is not in --data; its val split is scored"),
        teraflops=("N", "the compute of each run"),
        only=("NAMES", "train just these variants, in this order"),
    )

    parser = flags.command(commands, "export", "write an encoder's folder")
    parser.add_argument("source", metavar="RUN_OR_ENCODER", help="a run, or what invar.load takes")
    parser.add_argument("--out", required=True, type=flags.path, metavar="ENCODER")
    parser.add_argument("--checkpoint", help="of a run: best (the default), last, or a step")
    parser.add_argument(
        "--strength",
        type=flags.share,
        metavar="S",
        help="of a run: keep this share of its change from the backbone, to undo forgetting",
    )
    parser.add_argument(
        "--onnx",
        nargs="*",
        type=flags.frame_size,
        metavar="HxW",
        help="add an ONNX graph for each of these frame sizes; default: 224x224",
    )

    parser = flags.command(commands, "publish", "upload an encoder to the Hugging Face Hub")
    parser.add_argument("encoder", type=flags.path, metavar="ENCODER", help="from `invar export`")
    parser.add_argument("--repo", required=True, metavar="OWNER/NAME")
    parser.add_argument("--public", action="store_true", help="default: private")
    parser.add_argument("--replace", action="store_true", help="even if it holds other weights")
    parser.add_argument("--dry-run", action="store_true", help="check and list, and send nothing")

    add_probes(commands)
    add_policy(commands)
    add_calibrations(commands)
    flags.command(commands, "doctor", "check this machine, and say how to fix it")
    return root
