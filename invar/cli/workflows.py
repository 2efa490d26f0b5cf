"""`invar quickstart`, `invar adapt`, `invar ablate` and `invar doctor`."""

import sys
from pathlib import Path
from typing import Annotated

from invar._utils.options import DIR, Arg, OptionalDir, OptionalFile, whole
from invar.cli import tables
from invar.cli.base import Command, Corpora, RecipeCommand, RecipeName, Section, options
from invar.errors import InvarError


def _render_and_pretrain(hidden: tuple[str, ...] = ()) -> list[Section]:
    from invar.generate import RenderConfig
    from invar.pretrain.config import PretrainConfig

    return [
        Section("render", RenderConfig, "render.", hidden),
        Section("pretrain", PretrainConfig, "pretrain."),
    ]


def _show_outputs(out: Path) -> None:
    print(f"Report:  {out / 'report.html'}")
    print(f"Encoder: invar.load({str(out / 'encoder')!r})")


@options
class Quickstart(RecipeCommand):
    """Run the whole pipeline: render, pretrain, export, score and report."""

    EXTRAS = ("sim", "train", "eval")
    COMMON = ("--render.pairs", "--pretrain.steps", "--pretrain.backbone")

    out: Annotated[Path, DIR] = Path("runs/quickstart")
    """A new folder, or one to resume."""

    @staticmethod
    def sections() -> list[Section]:
        return _render_and_pretrain()

    def run(self) -> None:
        from invar.generate import RenderConfig
        from invar.pretrain.config import PretrainConfig
        from invar.report import summaries
        from invar.workflows.quickstart import quickstart

        result = quickstart(self.load(RenderConfig), self.load(PretrainConfig), self.out)
        tables.show(summaries.patch_matching(result))
        _show_outputs(self.out)


@options
class Adapt(RecipeCommand):
    """Train an encoder for your own scene, and report on it.

    Give it a scene with --mjcf, your simulator's --demos or --env, or a twin with --twin. With a
    twin, it also trains on real frames, and is scored on the rest of them.
    """

    EXTRAS = Quickstart.EXTRAS
    COMMON = (*Quickstart.COMMON, "--render.camera", "--render.protect")

    out: Annotated[Path, DIR]
    """A new folder, or one to resume."""
    config: RecipeName = ""
    """A shipped recipe or a YAML file. By default adapt-gpu if there is a GPU, and else adapt."""
    mjcf: OptionalFile = None
    """Your scene. By default, the twin's."""
    states: OptionalFile = None
    """The scene's recorded qpos, near which poses are rendered. By default, the twin's."""
    demos: Annotated[Path | None, Arg("DEMOS")] = None
    """Demonstrations whose states to render: a robomimic file, ACT's episodes or a LeRobot dataset.
    Unless they hold their own model, add --env or --mjcf."""
    env: Annotated[str | None, Arg("ENV")] = None
    """Your environment, as MODULE:FACTORY or a Gymnasium id. Without --demos, its expert or random
    actions give the states."""
    twin: Annotated[Path | None, Arg("TWIN")] = None
    """A folder from `invar calibrate pose`. Some of its episodes become real pairs, a quarter of
    each batch, and the report scores the others."""
    photos: OptionalDir = None
    """Photographs of cluttered places, to paste behind the robot."""
    real_pairs: Annotated[int, Arg("N", whole(0, 100_000))] = 200
    """Train on at most this many real frames. With 0, all of them are scored."""
    real_episodes: tuple[str, ...] = ()
    """The episodes to take those frames from. By default, the first half of the twin. This is
    `invar render`'s --twin-episodes."""
    tools: Annotated[tuple[str, ...], Arg("SITE_OR_BODY")] = ()
    """A site or body to locate in the twin, once for each. By default each arm's end, or every
    object if there is no arm."""

    @staticmethod
    def sections() -> list[Section]:
        own = ("mjcf", "states", "demos", "env", "twin", "twin_episodes")
        return _render_and_pretrain(hidden=tuple(f"render.{name}" for name in own))

    @classmethod
    def default_recipe(cls) -> str:
        import torch

        return "adapt-gpu" if torch.cuda.is_available() else "adapt"

    def run(self) -> None:
        if not (self.mjcf or self.twin or self.demos or self.env):
            raise InvarError(
                "Give --mjcf a scene, --demos or --env those of your simulator, or --twin a folder "
                "from `invar calibrate pose`."
            )
        from invar.report import summaries
        from invar.workflows.adapt import AdaptRequest, adapt

        request = AdaptRequest(
            mjcf=self.mjcf,
            states=self.states,
            demos=self.demos,
            env=self.env,
            twin=self.twin,
            photos=self.photos,
            real_pairs=self.real_pairs,
            real_episodes=self.real_episodes,
            tools=self.tools,
            recipe=self.config or None,
            render_overrides=self.under("render."),
            pretrain_overrides=self.under("pretrain."),
        )
        result = adapt(request, self.out)
        if "cameras" in result:  # It was scored on a twin.
            tables.show(summaries.transfer(result), result["warnings"])
        else:
            tables.show(summaries.patch_matching(result), result["warnings"])
        print(result["verdict"])
        _show_outputs(self.out)


@options
class Ablate(RecipeCommand):
    """Compare variants of a recipe at equal compute.

    The flags that begin with --pretrain. change what every variant starts from.
    """

    EXTRAS = ("train", "eval")
    COMMON = ("--unseen", "--teraflops", "--only", "--twin", "--pretrain.backbone")

    data: Corpora
    """One or more corpora: folders, URLs, or patterns such as 'shard-{000..099}.tar'."""
    out: Annotated[Path, DIR]
    """A new folder, or one to resume."""
    config: RecipeName = "ablate"

    @staticmethod
    def sections() -> list[Section]:
        from invar.pretrain.config import PretrainConfig
        from invar.workflows.ablation.config import AblateConfig

        return [
            Section("ablate", AblateConfig),
            Section("pretrain", PretrainConfig, "pretrain.", ("pretrain.steps", "pretrain.seed")),
        ]

    def run(self) -> None:
        from invar.report.ablation import answer, summary
        from invar.workflows.ablation.config import read_study
        from invar.workflows.ablation.study import TABLE, Study

        study = Study(*read_study(self.config, self.overrides), list(self.data), self.out)
        result = study.run()
        tables.show([summary(result)])
        print(answer(result))
        print(f"Table: {self.out / TABLE}")
        if study.failures:
            raise InvarError("\n  ".join(["These are missing from the table:", *study.failures]))


@options
class Doctor(Command):
    """Check this machine, and say how to fix what does not work."""

    def run(self) -> None:
        from invar.workflows.doctor import run_checks

        all_passed = True
        for check in run_checks():
            tables.show_check(check.name, check.passed, check.detail)
            all_passed &= check.passed
        if not all_passed:
            sys.exit(1)
