import re
import sys

import pytest

from invar import InvarError, errors
from invar.cli import main
from invar.cli.arguments import parse
from tests.helpers import invar, refused


def test_fields_are_flags_in_each_usual_spelling():
    flags = "--steps 5 --batch-size 8 --optim.lr=1e-4 seed=3 --optim.weight_decay -1"
    assert parse(f"pretrain --config c --data d --out o {flags}".split()).overrides == {
        "steps": "5",
        "batch_size": "8",
        "optim.lr": "1e-4",
        "seed": "3",
        "optim.weight_decay": "-1",
    }


@pytest.mark.parametrize(
    ("line", "message"),
    [
        ("render --config quickstart --out new --pair 9", "Did you mean 'pairs'"),
        ("render --config quickstart --out new --pairs -9", "'pairs' cannot be '-9'"),
        ("render --config quickstart --out new --draws", "needs a value"),
        ("render --config quickstart --out new --states a.npy", "needs --mjcf"),
        ("render --config quickstart --out .", "already holds other files"),
        ("render --config quickstart --out notes.txt", "is a file"),
        ("render --config quickstart --out new --mjcf a.xml --states=", "'states' cannot be ''"),
        ("quickstart --out .", "already holds other files"),
        ("quickstart --out new --steps 3", "--pretrain.steps"),
        ("pretrain --config quickstart --data none --out new", "does not exist"),
        ("pretrain --config quickstart --data . --out new", "has no manifest.json"),
        ("export random:test_vit --out .", "already holds other files"),
        ("export random:test_vit --out notes.txt/below", "Check the path"),
        ("inspect none", "does not exist"),
        ("inspect none --shet a.png", "Did you mean '--sheet'"),
    ],
)
def test_a_mistake_gets_one_line_and_changes_nothing(tmp_path, monkeypatch, line, message):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "notes.txt").write_text("mine")
    with pytest.raises(SystemExit, match=message) as caught:
        main(line.split())
    assert "\n" not in caught.value.code
    assert {path.name: path.read_text() for path in tmp_path.iterdir()} == {"notes.txt": "mine"}


def test_a_missing_extra_gives_the_line_that_installs_it(monkeypatch):
    monkeypatch.setitem(errors.EXTRAS, "sim", ("no_such_simulator",))
    with pytest.raises(InvarError, match=r"no_such_simulator.*pip install 'invar-encoder\[sim\]'"):
        errors.require_extras("sim")


def test_doctor_names_what_is_broken_and_what_is_not(tmp_path):
    broken = {"MUJOCO_GL": "disable", "HF_HUB_OFFLINE": "1", "HF_HUB_CACHE": str(tmp_path)}
    output = refused("doctor", env=broken)
    assert re.findall(r"^FIX +(\w+)", output, re.MULTILINE) == ["OpenGL", "Weights"]
    assert re.search(r"^ok +PyTorch", output, re.MULTILINE)


@pytest.mark.parametrize(
    ("module", "absent"),
    [
        ("invar.cli", "numpy"),
        ("invar.generate.pairs", "torch"),
        ("invar.workflows.quickstart", "mujoco"),
    ],
)
def test_each_side_keeps_clear_of_the_others_libraries(module, absent):
    code = f"import sys, {module}; print({absent!r} in sys.modules)"
    assert invar("-c", code, program=sys.executable).strip() == "False"
