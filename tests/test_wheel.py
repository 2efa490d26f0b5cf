"""The wheel, installed outside the checkout beside its declared dependencies and nothing else.

Those are linked from this environment, to save downloading them. .ci/install does download them.
"""

import json
import re
import shutil
import subprocess
import sys
import sysconfig
import venv
import zipfile
from importlib import metadata
from pathlib import Path

import pytest
from packaging.requirements import Requirement

from invar.config import recipes
from tests.helpers import ROOT, TINY, invar, refused, run_cli

OUTSIDE = {"PYTHONPATH": str(ROOT / "tests/startup")}


pytestmark = pytest.mark.slow


def build(source):
    for name in "invar", "configs":
        shutil.copytree(ROOT / name, source / name, ignore=shutil.ignore_patterns("__pycache__"))
    for name in "pyproject.toml", "setup.py", "README.md", "LICENSE":
        shutil.copy(ROOT / name, source)
    invar("-m", "build", "--no-isolation", source, program="python")  # by way of the sdist


@pytest.fixture(scope="module")
def wheel(shared):
    return next(shared("wheel", build).glob("dist/*.whl"))


def install(wheel, folder, extra=""):
    """Returns the new environment's `invar` command."""
    venv.create(folder, symlinks=True)
    pip = sys.executable, "-m", "pip", "--python", folder / "bin/python"
    flags = "--ignore-installed", "--no-deps", "--no-index", "--no-compile"
    subprocess.run([*pip, "install", *flags, wheel], check=True)
    packages = Path(sysconfig.get_path("purelib", vars={"base": folder}))
    (ours,) = metadata.distributions(path=[str(packages)])
    pending = [(ours, extra)]
    seen = set()
    while pending:
        package, extra = pending.pop()
        if (package.name, extra) in seen:
            continue
        seen.add((package.name, extra))
        for top in {file.parts[0] for file in package.files} - {"..", "__pycache__"}:
            if not (packages / top).exists():
                (packages / top).symlink_to(package.locate_file(top))
        for need in map(Requirement, package.requires or []):
            if not need.marker or need.marker.evaluate({"extra": extra}):
                found = ours if need.name == ours.name else metadata.distribution(need.name)
                pending += [(found, name) for name in ("", *need.extras)]
    return folder / "bin/invar"


def test_the_wheel_holds_the_whole_package_and_nothing_else(wheel):
    held = {name for name in zipfile.ZipFile(wheel).namelist() if ".dist-info/" not in name}
    files = (path for path in (ROOT / "invar").rglob("*") if "__pycache__" not in path.parts)
    expected = {path.relative_to(ROOT).as_posix() for path in files if path.is_file()}
    assert held == expected | {f"invar/recipes/{name}.yaml" for name in recipes()}


def test_a_plain_install_loads_the_bundled_encoder_and_says_what_else_to_install(wheel, tmp_path):
    command = install(wheel, tmp_path / "env")
    code = (
        "import importlib.util as u, invar, numpy; "
        "print(invar.load('invar-small-v3')(numpy.zeros((28, 42, 3), 'uint8')).patches.shape); "
        "print(u.find_spec('mujoco'), u.find_spec('accelerate'), invar.__file__)"
    )
    options = {"cwd": tmp_path, "env": OUTSIDE}
    output = invar("-c", code, program=command.with_name("python"), **options)
    assert "[2, 3, 384]" in output
    assert f"None None {tmp_path}" in output
    output = refused("render", "--config", "quickstart", "--out", "a", program=command, **options)
    assert "pip install 'invar-encoder[sim]'" in output


def test_the_quickstart_runs_to_a_self_contained_report_and_then_resumes(wheel, tmp_path):
    options = {"program": install(wheel, tmp_path / "env", "all"), "cwd": tmp_path, "env": OUTSIDE}
    out = tmp_path / "<b>first & last"
    arguments = "quickstart", "--config", TINY, "--out", out, "--render.pairs", 24
    output = invar(*arguments, **options)
    result = json.loads((out / "report.json").read_text())
    page = (out / "report.html").read_text()
    for value in (result["accuracy"], result["backbone"]["accuracy"], result["errors_removed"]):
        assert f"{value:.1%}" in output
        assert f"{value:.1%}" in page
    links = re.findall(r'(?:src|href)="(.{5})', page)
    assert len(links) > 30
    assert set(links) == {"data:"}
    assert "<b>first" not in page
    assert "&lt;b&gt;first &amp; last" in page

    assert "invar/pretrain/rooms.jpg" in zipfile.ZipFile(wheel).namelist()

    weights = (out / "encoder/model.safetensors").stat().st_mtime_ns
    assert "already finished" in run_cli(*arguments)
    assert (out / "encoder/model.safetensors").stat().st_mtime_ns == weights
