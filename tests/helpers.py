"""What the tests share, apart from fixtures."""

import io
import os
import subprocess
import sys
import time
from contextlib import redirect_stderr, redirect_stdout
from dataclasses import replace
from pathlib import Path

import pytest

from invar.cli import main

ROOT = Path(__file__).parent.parent
BIN = Path(sys.executable).parent
TINY = ROOT / "tests" / "tiny.yaml"
TINY_ADAPT = ROOT / "tests" / "tiny-adapt.yaml"
DINOV2 = "facebook/dinov2-small"
WEDGE = "v 0 0 0\nv 80 0 0\nv 0 40 0\nv 0 0 20\nf 1 3 2\nf 1 2 4\nf 1 4 3\nf 2 3 4\n"


def start(*args, program="invar", env=None, **options):
    return subprocess.Popen(
        [BIN / program, *map(str, args)],
        stdout=subprocess.PIPE,
        stderr=subprocess.STDOUT,
        text=True,
        env=os.environ | (env or {}),
        start_new_session=True,
        **options,
    )


def finish(process, code=0):
    try:
        output, _ = process.communicate(timeout=400)
    finally:
        process.kill()
    assert process.returncode == code, output
    return output


def invar(*args, **options):
    """Run a real process, which must succeed, and return what it printed."""
    return finish(start(*args, **options))


def refused(*args, code=1, **options):
    """Run a real process, which must fail without a traceback, and return what it printed."""
    output = finish(start(*args, **options), code)
    assert "Traceback" not in output, output
    return output


def run_cli(*args):
    """Run a command in this process, which saves importing torch. Returns what it printed."""
    output, code = _run_in_process(args)
    assert code == 0, output
    return output


def cli_refuses(*args, code=1):
    """As `run_cli`, for a command that must fail with a message."""
    output, actual = _run_in_process(args)
    assert actual == code, output
    return output


def _run_in_process(args):
    printed = io.StringIO()
    with redirect_stdout(printed), redirect_stderr(printed):
        try:
            main([*map(str, args)])
        except SystemExit as stop:
            if isinstance(stop.code, str):
                return f"{printed.getvalue()}{stop.code}\n", 1
            return printed.getvalue(), stop.code or 0
    return printed.getvalue(), 0


def wait_for(condition, process):
    deadline = time.monotonic() + 200
    while not condition():
        assert process.poll() is None, process.stdout.read()
        assert time.monotonic() < deadline, "timed out"
        time.sleep(0.02)


def real_data(variable, name):
    """A folder of real models or recordings, which are not part of the project."""
    path = Path(os.environ.get(variable, "")) / name
    if variable in os.environ and path.exists():
        return path.resolve()
    reason = f"set {variable} to a folder that holds {name}"
    return pytest.fail(reason) if os.environ.get("INVAR_REQUIRE_DATA") else pytest.skip(reason)


def recorded(name):
    return real_data("INVAR_TEST_DATA", name)


def pixels(height, width, mean=(0.485, 0.456, 0.406), std=(0.229, 0.224, 0.225)):
    """A frame, and the same normalised by hand."""
    import torch

    generator = torch.Generator().manual_seed(0)
    frame = torch.randint(0, 256, (1, 3, height, width), dtype=torch.uint8, generator=generator)
    return frame, (frame / 255 - torch.tensor(mean).view(3, 1, 1)) / torch.tensor(std).view(3, 1, 1)


def shallow(name, depth=2):
    """That backbone's first blocks, which are quick to export."""
    from invar.encoder.loading import load_backbone

    backbone = load_backbone(name)
    backbone.vit.blocks = backbone.vit.blocks[:depth]
    for key, weight in backbone.vit.named_parameters():
        if "gamma" in key and name.startswith("random:"):  # near 0, they would hide every block
            weight.data.fill_(0.5)
    return replace(backbone, model_args=backbone.model_args | {"depth": depth})


def tars(corpus):
    return {path.name: path.read_bytes() for path in corpus.glob("*.tar")}
