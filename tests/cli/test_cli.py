import re
import sys

import pytest

import invar as package
from invar import InvarError, errors
from invar.cli import main
from invar.cli.workflows import Doctor
from tests.helpers import ROOT, cli_refuses, invar, refused, run_cli


@pytest.mark.parametrize(
    ("line", "message"),
    [
        ("render --out new --pair 9", "Did you mean '--pairs'"),
        ("render --out new --pairs -9", "--pairs cannot be '-9'"),
        ("render --out new --holdout_share 9", "--holdout-share cannot be '9'"),
        ("render --out new --draws", "needs a value"),
        ("render --out new --states a.npy", "needs --mjcf"),
        ("render --out .", "already holds other files"),
        ("render --out notes.txt", "is a file"),
        ("render --out new --mjcf a.xml --states=", "--states cannot be ''"),
        ("render --out new --camera [a, b]", "'b]' is not a flag.*in quotes"),
        ("render --out new holdout_share=0.1", "Write it as --holdout-share 0.1"),
        ("quickstart --out .", "already holds other files"),
        ("quickstart --out new --steps 3", "--pretrain.steps"),
        ("quickstart --out new --seed 3", "'--render.seed' or '--pretrain.seed'"),
        ("pretrain --data none --out new", "does not exist"),
        ("pretrain --data . --out new", "has no manifest.json"),
        ("pretrain --data a optim.lr=1e-4 --out new", "Write it as --optim.lr 1e-4"),
        ("pretrain --data a --out new --head_lr 1", "Did you mean '--optim.head-lr'"),
        ("pretrain --data a --out new --views.student.0.size 32", "is a list"),
        ("pretrain --data a --out new --views.teacher.scale [0.5]", "scale is a list"),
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


@pytest.mark.parametrize(
    ("line", "message"),
    [
        ("", "Name a command after `invar`"),
        ("eval --encoder e", "Name a command after `invar eval`"),
        ("rendr", "Did you mean 'render'"),
        ("render", "--out is required"),
        ("render --out=", "--out cannot be ''"),
        ("inspect", "CORPUS is required"),
        ("inspect a --redraw 0", "--redraw cannot be '0'"),
        ("inspect a --sheet", "--sheet needs a value"),
        ("publish a --repo b --public=no", "--public takes no value"),
        ("export a --out b --strength nan", "above 0, and at most 1"),
        ("eval patch-matching --encoder e --data d --split tset", "Did you mean 'test'"),
        ("eval transfer --encoder e --twin t --renders 5", "from 16 to 1000"),
        ("eval gap --out o --backbone b", "--encoder is required"),
        ("calibrate pose --mjcf a --real b --out c --camera []", "--camera is required"),
    ],
)
def test_a_malformed_line_exits_with_2(line, message):
    output = cli_refuses(*line.split(), code=2)
    assert message in output
    assert output.count("\n") == 1


@pytest.mark.parametrize("line", ["--debug inspect none", "inspect none --debug"])
def test_debug_adds_the_traceback_to_the_message(line):
    plain = cli_refuses("inspect", "none")
    output = cli_refuses(*line.split())
    assert "Traceback" not in plain
    assert output.startswith("Traceback")
    assert output.endswith(plain)


def test_debug_shows_the_cause_that_a_message_hides():
    assert "ValidationError" in cli_refuses("render", "--out", "o", "--pairs", "x", "--debug")


def test_an_unexpected_error_keeps_its_traceback(monkeypatch):
    monkeypatch.setattr(Doctor, "run", lambda _: 1 / 0)
    with pytest.raises(ZeroDivisionError):
        main(["doctor"])


def test_version():
    assert run_cli("--version") == f"invar {package.__version__}\n"


def test_each_public_name_is_imported_on_first_use():
    assert [getattr(package, name).__name__ for name in package.__all__] == package.__all__
    assert set(package.__all__) <= set(dir(package))
    assert not hasattr(package, "nothing")


def test_a_missing_extra_gives_the_line_that_installs_it(monkeypatch):
    monkeypatch.setitem(errors.EXTRAS, "sim", ("no_such_simulator",))
    with pytest.raises(InvarError, match=r"no_such_simulator.*pip install 'invar-encoder\[sim\]'"):
        errors.require_extras("sim")
    assert "'invar-encoder[sim]'" in cli_refuses("render", "--out", "o", "--pairs", 9)
    help_text = run_cli("render", "--help")
    assert "--out CORPUS" in help_text
    assert "'invar-encoder[sim]'" in help_text


@pytest.mark.slow
def test_doctor_names_what_is_broken_and_what_is_not(tmp_path):
    broken = {"MUJOCO_GL": "disable", "HF_HUB_OFFLINE": "1", "HF_HUB_CACHE": str(tmp_path)}
    output = refused("doctor", env=broken)
    assert re.findall(r"^FIX +(\w+)", output, re.MULTILINE) == ["OpenGL", "Weights"]
    assert re.search(r"^ok +PyTorch", output, re.MULTILINE)


@pytest.mark.parametrize(
    ("module", "absent"),
    [
        ("invar.cli", {"numpy", "pydantic", "rich"}),
        ("invar.generate.pairs", {"torch"}),
        pytest.param("invar.workflows.quickstart", {"mujoco"}, marks=pytest.mark.slow),
    ],
)
def test_each_side_keeps_clear_of_the_others_libraries(module, absent):
    code = f"import sys, {module}; print({absent!r} & set(sys.modules))"
    assert invar("-c", code, program=sys.executable).strip() == "set()"


def test_the_commands_of_a_plain_install_parse_without_pydantic():
    code = (
        "import sys; sys.modules['pydantic'] = sys.modules['yaml'] = None\n"
        "from tests.cli.tools import parsed\n"
        "from invar.cli import main\n"
        "for line in ('inspect c', 'export r --out e', 'publish e --repo a/b', 'doctor',"
        " 'eval patch-matching --encoder e --data c'):\n"
        "    parsed(line)\n"
        "    main([*line.split(), '--help'])"
    )
    assert invar("-c", code, program=sys.executable, cwd=ROOT).count("Usage:") == 5
