import re
import runpy
import shlex

import pytest

from invar.cli.base import RecipeCommand
from invar.cli.schema import flags_of, option_flags, recipe_flags
from invar.config import load
from invar.workflows.ablation.config import read_study
from invar.workflows.benchmark.config import read_benchmark
from tests.cli.tools import commands, parsed
from tests.helpers import ROOT, run_cli

PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").glob("*.md"))]


def help_of(line):
    """The help, with each run of white space as one space."""
    return " ".join(run_cli(*line.split(), "--help").split())


def default_in(help_text, flag):
    return re.search(rf" {re.escape(flag)} .*?\((?:default|this recipe): (.*?)\)", help_text)[1]


@pytest.mark.parametrize(("name", "cls"), commands().items())
def test_help_shows_every_field_with_its_meaning(name, cls):
    flags = list(option_flags(cls))
    for section in cls.sections() if issubclass(cls, RecipeCommand) else ():
        fields = recipe_flags(section.config_class, section.prefix)
        flags += [flag for flag in fields if flag.path not in section.hidden]
    keys = [
        key for flag in flags if flag.is_list and flag.has_fields for key in flags_of(flag.kind)
    ]
    undocumented = [
        f"{flag.owner.__name__}.{flag.field}" for flag in flags + keys if not flag.meaning
    ]
    assert not undocumented, "Give each of these fields an attribute docstring."
    text = help_of(name)
    for flag in flags + keys:
        assert flag.meaning in text
    for flag in flags:
        assert f" {flag.name} " in text or (flag.is_group and not flag.is_optional)
    assert not re.findall(r"--[\w.-]*(?:_|cameras)[\w.-]*", text)


def test_help_shows_the_values_of_the_recipe():
    quickstart = help_of("pretrain")
    assert default_in(quickstart, "--steps") == "600"
    assert default_in(quickstart, "--optim.lr") == "0.001"
    assert default_in(quickstart, "--loss.prototype") == "off"
    assert default_in(quickstart, "--loss.cls.weight") == "0.1"
    for line in ("pretrain --config paper", "pretrain --config=paper"):
        paper = help_of(line)
        assert default_in(paper, "--steps") == "25000"
        assert default_in(paper, "--loss.prototype") == "on"
    assert default_in(help_of("adapt --config adapt-gpu"), "--pretrain.steps") == "3600"


def test_help_lists_the_common_fields_first_and_once():
    rows = re.findall(r"^  (--[\w.-]+)", run_cli("render", "-h"), re.MULTILINE)
    assert rows[:3] == ["--out", "--config", "--pairs"]
    assert len(rows) == len(set(rows))


def test_a_groups_help_lists_its_commands():
    for name in commands():
        group, _, last = name.rpartition(" ")
        assert f"\n  {last} " in run_cli(*group.split(), "--help")


def test_the_page_of_fields_is_up_to_date():
    script = runpy.run_path(ROOT / ".ci" / "write_fields.py")
    is_current = script["PAGE"].read_text(encoding="utf-8") == script["page"]()
    assert is_current, "docs/fields.md is stale. Run: python .ci/write_fields.py"


def command_lines(page):
    """The words after `invar` of each command in the page's fenced blocks."""
    text = page.read_text(encoding="utf-8")
    for block in re.findall(r"^ *```[a-z]*\n(.*?)^ *```", text, re.MULTILINE | re.DOTALL):
        # The contributors' page has its reader add the term `mse`, so another stands in for it.
        joined = block.replace("\\\n", " ").replace("--loss.mse.", "--loss.patch.")
        for line in re.findall(r"^ *(?:\$ )?(?:\w+=\S+ )*(?:\S*bin/)?invar (.*)", joined, re.M):
            yield shlex.split(line, comments=True)


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_each_command_in_the_docs_parses_and_resolves_its_recipe(page, tmp_path, monkeypatch):
    monkeypatch.chdir(ROOT)
    for words in command_lines(page):
        if {"--help", "--version"} & set(words):
            run_cli(*words)
            continue
        command = parsed([word for word in words if word != "--debug"])
        if not isinstance(command, RecipeCommand):
            continue
        recipe = command.config or command.default_recipe()
        if recipe.endswith(".yaml") and not (ROOT / recipe).exists():
            # The reader is to write that file, and the page's first YAML block shows how.
            shown = re.search(r"```yaml\n(.*?)```", page.read_text(encoding="utf-8"), re.DOTALL)
            (tmp_path / "shown.yaml").write_text(shown[1] if shown else "base: quickstart")
            recipe = str(tmp_path / "shown.yaml")
        if words[0] == "ablate":
            read_study(recipe, command.overrides)
        elif words[:2] == ["policy", "benchmark"]:
            # The page's file of demonstrations is not here, so an environment stands in for it.
            named = {"env": "my_envs:make"} if "data" in command.overrides else {}
            read_benchmark(recipe, named | command.overrides)
        else:
            for section in command.sections():
                load(section.config_class, section.name, recipe, command.under(section.prefix))


def test_the_docs_hold_commands_to_check():
    assert sum(len(list(command_lines(page))) for page in PAGES) > 30
