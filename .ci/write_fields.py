"""Write docs/fields.md from the config dataclasses. Run it as `python .ci/write_fields.py`."""

from pathlib import Path

from invar import config
from invar.cli import corpus, encoder, policy, workflows
from invar.cli.base import RecipeCommand
from invar.cli.help import RECIPE_SYNTAX, FlagRow, section_blocks

PAGE = Path(__file__).parent.parent / "docs" / "fields.md"
COMMANDS: dict[str, type[RecipeCommand]] = {
    "render": corpus.Render,
    "pretrain": encoder.Pretrain,
    "ablate": workflows.Ablate,
    "policy demos": policy.PolicyDemos,
    "policy train": policy.PolicyTrain,
    "policy rollout": policy.PolicyRollout,
    "policy benchmark": policy.PolicyBenchmark,
}
INTRODUCTION = f"""\
# Recipe fields

<!-- Generated from the config dataclasses by `python .ci/write_fields.py`. Do not edit. -->

Every field of a recipe is also a flag, and `invar COMMAND --help` lists them with the values of
the recipe that you give `--config`. In a YAML file, a field has underscores where its flag has
dashes, and is nested where its flag has dots: `--optim.head-lr 1e-4` is `optim: {{head_lr: 1e-4}}`.
The list that `--camera` fills is named `cameras`.

{RECIPE_SYNTAX}

A command that reads several sections takes the section's name too, as in
`invar quickstart --pretrain.steps 100` and `invar policy benchmark --rollout.episodes 20`.

In the tables, *Default* is what a field holds when no recipe sets it. The next column shows where
the command's default recipe differs. A name such as `mix[].robot` is a key of each entry of a list.
"""


def page() -> str:
    return "\n".join([INTRODUCTION, *map(_section, COMMANDS, COMMANDS.values())])


def _section(program: str, command: type[RecipeCommand]) -> str:
    section = command.sections()[0]
    recipe = command.default_recipe()
    defaults = section_blocks(section, {})
    in_recipe = section_blocks(section, config.read(section.name, recipe))
    lines = [
        f"## {section.name}\n",
        f"These are flags of `invar {program}`.\n",
        f"| Flag | Default | In `{recipe}` | Meaning |",
        "|---|---|---|---|",
    ]
    for block, recipe_block in zip(defaults, in_recipe, strict=True):
        if block.note:
            lines.append(_line(f"**{block.title}**", "", "", block.note))
        for row, recipe_row in zip(block.rows, recipe_block.rows, strict=True):
            changed = _default(recipe_row) if recipe_row.default != row.default else ""
            choices = f" {row.metavar}" if "|" in row.metavar else ""
            lines.append(_line(f"`{row.name}{choices}`", _default(row), changed, row.meaning))
    return "\n".join(lines) + "\n"


def _default(row: FlagRow) -> str:
    return row.default if row.default in ("required", "unset", "on", "off") else f"`{row.default}`"


def _line(*cells: str) -> str:
    return "| " + " | ".join(cell.replace("|", "\\|") for cell in cells) + " |"


if __name__ == "__main__":
    PAGE.write_text(page(), encoding="utf-8")
