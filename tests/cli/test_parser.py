from dataclasses import asdict
from pathlib import Path

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from invar import InvarError
from invar.cli.base import RecipeCommand
from invar.cli.encoder import Pretrain
from invar.cli.schema import find_flag, option_flags, recipe_flags
from invar.config import load
from invar.eval.sysid.pose.config import PoseConfig
from invar.eval.transfer.config import TransferConfig
from invar.generate import RenderConfig
from invar.policy.config import PolicyConfig
from invar.pretrain.config import PretrainConfig
from invar.workflows.ablation.config import read_study
from invar.workflows.benchmark.config import read_benchmark
from tests.cli.tools import commands, parsed

POSE = "calibrate pose --mjcf scene.xml --real clip.mp4 --out twin"
NAMES = st.lists(st.from_regex(r"cam[a-z0-9_]{0,5}", fullmatch=True), min_size=1, max_size=4)


def all_flags(cls):
    flags = list(option_flags(cls))
    for section in cls.sections() if issubclass(cls, RecipeCommand) else ():
        flags += recipe_flags(section.config_class, section.prefix)
    return flags


def test_fields_are_flags_in_each_usual_spelling():
    flags = "--steps 5 --batch-size 8 --optim.lr=1e-4 --seed 3 --optim.weight_decay 0"
    assert parsed(f"pretrain --config c --data d --out o {flags}").overrides == {
        "steps": "5",
        "batch_size": "8",
        "optim.lr": "1e-4",
        "seed": "3",
        "optim.weight_decay": "0",
    }


def test_a_value_may_be_negative():
    assert parsed(f"{POSE} --camera a --lag -1.5").config.lag == -1.5


@pytest.mark.parametrize(("name", "cls"), commands().items())
def test_each_flag_has_one_spelling_and_answers_to_its_fields_name(name, cls):
    flags = [flag for flag in all_flags(cls) if not (flag.is_group or flag.arg.positional)]
    for flag in flags:
        assert "_" not in flag.name
        assert not flag.name.endswith("cameras")
        assert find_flag(flag.name, flags) is flag
        assert find_flag(f"--{flag.path}", flags) is flag


@settings(max_examples=15)
@given(NAMES, st.sampled_from(["--camera", "--cameras"]))
def test_every_way_to_list_cameras_gives_the_same_list(names, flag):
    ways = [
        " ".join(f"{flag} {name}" for name in names),
        f"{flag}={','.join(names)}",
        f"{flag} '[{', '.join(names)}]'",
        f'{flag} "{names}"',
    ]
    for way in ways:
        assert parsed(f"{POSE} {way}").config.cameras == tuple(names)
        assert parsed(f"render --out o {way}").load(RenderConfig).cameras == tuple(names)


def test_an_empty_list_of_cameras_differs_from_none():
    def cameras(flags):
        return parsed(f"policy train --data d --out o {flags}").load(PolicyConfig).cameras

    assert cameras("") is None
    assert cameras("--camera '[]'") == ()
    assert cameras("--camera a --camera null") is None


@given(
    st.permutations(
        ["run", "--out e", "--checkpoint=last", "--strength 0.5", "--out e", "--checkpoint last"]
    )
)
def test_the_order_of_flags_does_not_matter(parts):
    assert asdict(parsed(f"export {' '.join(parts)}")) == {
        "source": "run",
        "out": Path("e"),
        "checkpoint": "last",
        "strength": 0.5,
        "onnx": None,
        "gpu": False,
        "int8": None,
        "cameras": (),
    }


@given(st.integers(1, 10**6), st.integers(1, 10**6), st.floats(1e-9, 1))
def test_flags_equal_overrides_and_the_last_one_wins(first, last, lr):
    command = parsed(f"pretrain --data d --out o --steps {first} --optim.lr {lr} --steps={last}")
    expected = load(PretrainConfig, "pretrain", "quickstart", {"steps": last, "optim.lr": lr})
    assert command.load(PretrainConfig) == expected


@pytest.mark.parametrize("name", ["pretrain --data d --out o", f"{POSE} --camera a", "export r"])
@given(data=st.data())
def test_any_words_give_a_command_or_a_one_line_error(name, data):
    cls = next(cls for words, cls in commands().items() if name.startswith(words))
    flag = st.sampled_from([flag.name for flag in all_flags(cls)])
    value = st.text("[]{}:,=-. 019aenul'²~", max_size=6)
    pairs = data.draw(st.lists(st.tuples(flag | value, flag | value), max_size=2))
    try:
        command = parsed([*name.split(), *(word for pair in pairs for word in pair)])
        if isinstance(command, Pretrain):
            command.load(PretrainConfig)
    except InvarError as error:
        assert "\n" not in str(error)


def test_flags_that_take_several_words():
    assert parsed("pretrain --data a 'b{0,1}' --out o --data c").data == ("a", "b{0,1}", "c")
    assert parsed("export r --out e --onnx").onnx == ()
    assert parsed("export r --onnx 224 48x64 --out e").onnx == ((224, 224), (48, 64))
    assert parsed(f"{POSE} --camera a --calibrated").config.is_calibrated("a")
    assert not parsed(f"{POSE} --camera a --calibrated b c").config.is_calibrated("a")


def test_a_path_may_hold_an_equals_sign(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    Path("seed=1").mkdir()
    assert parsed("pretrain --data seed=0 seed=1 --out o").data == ("seed=0", "seed=1")


def test_a_commands_defaults_are_its_configs():
    assert parsed("eval transfer --encoder e --twin t").config == TransferConfig()
    expected = PoseConfig(Path("scene.xml"), Path("clip.mp4"), ("top=front",))
    assert parsed(f"{POSE} --camera top=front").config == expected


def test_tool_may_be_repeated_wherever_a_twin_is_scored():
    flags = "--twin t --tool a --tool b --out o"
    assert parsed(f"eval transfer --encoder e {flags}").config.tools == ("a", "b")
    assert parsed(f"eval gap --encoder e {flags}").tools == ("a", "b")
    assert parsed(f"adapt {flags}").tools == ("a", "b")
    assert parsed("eval replay --recording r --tool a").motion.tool == "a"


def test_a_group_is_turned_on_and_off_by_its_flags():
    flags = "--loss.patch {} --loss.relation.weight 2 --loss.cls null --adapters null"
    config = parsed(f"pretrain --data d --out o {flags}").load(PretrainConfig)
    assert set(config.loss.active()) == {"foreground", "patch", "relation"}
    assert config.adapters is None


def test_ablate_has_a_default_study_whose_variants_flags_can_change():
    command = parsed("ablate --data d --unseen u --out o --variants.no-lora.optim.head-lr 0.5")
    _, trials = read_study(command.config, command.overrides)
    changed = [trial.variant for trial in trials if trial.config.optim.head_lr == 0.5]
    assert changed == ["no-lora"]


def test_the_benchmark_has_a_default_recipe_and_takes_each_sections_flags():
    command = parsed("policy benchmark --encoder e --out o --seeds 0,1 --rollout.episodes 7")
    config, (plan,) = read_benchmark(command.recipe, command.overrides)
    assert config.seeds == (0, 1)
    assert plan.rollouts["clean"].episodes == 7
