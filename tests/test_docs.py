"""The manual's Python snippets run, and its links lead somewhere.

A page's snippets run in order, in one namespace and in an empty working folder. If they presume
names or folders, the page has a fixture in `PRELUDES` that makes them.
"""

import ast
import contextlib
import importlib.util
import json
import re
import shutil
import sys
import textwrap
import tomllib
from collections import Counter
from pathlib import Path
from types import ModuleType
from urllib.parse import unquote, urlsplit

import numpy as np
import pytest
from packaging.requirements import Requirement

from invar.encoder.saving import save_encoder
from tests.helpers import ROOT, pixels, run_cli, shallow
from tests.release.tools import unpack_fixtures

MANUAL = [ROOT / "README.md", *sorted(ROOT.glob("docs/*.md"))]
PAGES = [*MANUAL, ROOT / "CHANGELOG.md", ROOT / "benchmarks/README.md"]
FENCE = re.compile(r"^ *```(\w*)\n(.*?)^ *```$", re.MULTILINE | re.DOTALL)
PRELUDES = {
    "README.md": "adapted_encoder",
    "docs/contributing.md": "new_loss_module",
    "docs/deployment.md": "exported_encoder",
    "docs/encoder.md": "camera_frames",
    "docs/policies.md": "trained_policy",
}


def random_frames(*shape):
    return np.random.default_rng(0).integers(0, 256, (*shape, 3), np.uint8)


@pytest.fixture
def encoder_folder(shared):
    """One block with a bundled encoder's training record, which is quick to run and to export."""
    return shared("docs/encoder", lambda path: save_encoder(shallow("invar-small-v3", 1), path))


@pytest.fixture
def adapted_encoder(encoder_folder):
    shutil.copytree(encoder_folder, "adapted/encoder")
    return {"frames": random_frames(2, 60, 80)}


@pytest.fixture
def camera_frames(adapted_encoder):
    episodes = list(random_frames(2, 5, 28, 28))
    return {"frames": random_frames(1, 1, 480, 640), "episodes": episodes, "frame": episodes[0][0]}


@pytest.fixture
def new_loss_module(monkeypatch):
    """The page has the reader save its first snippet as this module."""
    module = ModuleType("invar.pretrain.losses.mse")
    monkeypatch.setitem(sys.modules, module.__name__, module)
    exec(snippets(ROOT / "docs/contributing.md")[0], vars(module))
    return {}


@pytest.fixture
def trained_policy():
    unpack_fixtures(Path())
    joints = json.loads(Path("policy/policy.json").read_text())["head"]["proprioception"]
    frame, wrist_frame = random_frames(2, 64, 64)
    return {"frame": frame, "wrist_frame": wrist_frame, "joint_positions": np.zeros(joints)}


@pytest.fixture
def exported_encoder(encoder_folder):
    shutil.copytree(encoder_folder, "encoder")
    run_cli("export", "encoder", "--out", "encoder", "--onnx", "480x640")
    with contextlib.chdir(unpack_fixtures(Path("release"))):
        run_cli("policy", "export", "--policy", "policy", "--out", "../policy.onnx")
    return {"pixels": pixels(28, 42)[1], "frames": random_frames(1, 480, 640)}


def name_of(page):
    return page.relative_to(ROOT).as_posix()


def snippets(page):
    """Each Python block, padded so that a traceback gives its line in the page."""
    text = page.read_text()
    return [
        "\n" * text.count("\n", 0, block.start(2)) + textwrap.dedent(block[2])
        for block in FENCE.finditer(text)
        if block[1] in ("python", "py")
    ]


def missing_packages(code):
    """Those that it imports, that an integration needs, and that are not installed here."""
    imported = set()
    for node in ast.walk(ast.parse(code)):
        if isinstance(node, ast.Import):
            imported |= {alias.name.partition(".")[0] for alias in node.names}
        elif isinstance(node, ast.ImportFrom):
            imported.add(node.module.partition(".")[0])
    optional = set()
    for path in ROOT.glob("integrations/*/pyproject.toml"):
        project = tomllib.loads(path.read_text())["project"]
        optional |= {project["name"], *(Requirement(line).name for line in project["dependencies"])}
    return {name for name in imported & optional if not importlib.util.find_spec(name)}


def prose(page):
    return FENCE.sub("", page.read_text())


def anchors(page):
    """The names that GitHub gives to the page's headings."""
    headings = re.findall(r"^#+ +(.+)$", prose(page), re.MULTILINE)
    titles = (re.sub(r"\]\([^)]*\)", "", heading).strip().lower() for heading in headings)
    counts = Counter(re.sub(r"[^\w -]", "", title).replace(" ", "-") for title in titles)
    return {f"{slug}-{n}" if n else slug for slug, count in counts.items() for n in range(count)}


def resolves(page, link):
    url = urlsplit(link)
    if url.scheme:
        return True
    target = page.parent / unquote(url.path) if url.path else page
    if url.fragment and target.suffix == ".md" and target.exists():
        return unquote(url.fragment) in anchors(target)
    return target.exists()


@pytest.mark.slow
@pytest.mark.parametrize("page", list(filter(snippets, MANUAL)), ids=name_of)
def test_the_snippets_run(page, request, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    prelude = PRELUDES.get(name_of(page))
    namespace = {"__name__": __name__, **(request.getfixturevalue(prelude) if prelude else {})}
    skipped = set()
    for code in snippets(page):
        if missing := missing_packages(code):
            skipped |= missing
            continue
        exec(compile(code, page, "exec"), namespace)
    if skipped:
        pytest.skip(f"a snippet needs {', '.join(sorted(skipped))}")


def test_every_prelude_has_a_page_with_snippets():
    assert set(PRELUDES) <= {name_of(page) for page in MANUAL if snippets(page)}


@pytest.mark.parametrize("page", PAGES, ids=name_of)
def test_links_and_anchors_resolve(page):
    text = re.sub(r"`[^`]*`|\$\$.*?\$\$", "", prose(page), flags=re.DOTALL)
    links = re.findall(r"""(?:\]\(|(?:src|href)="|^\[[^^\]]+\]: +)([^\s)"]+)""", text, re.MULTILINE)
    assert [link for link in links if not resolves(page, link)] == []
