import pytest
import yaml
from hypothesis import given
from hypothesis import strategies as st

from invar import InvarError
from invar.config import dump, load, parse, recipes
from invar.generate import RenderConfig
from invar.pretrain.config import PretrainConfig

TEXT = "base: quickstart\npretrain:\n  steps: 010\n  optim:\n    lr: 1e-4  # café\n"


def pretrain_config(recipe="quickstart", **overrides):
    return load(PretrainConfig, "pretrain", str(recipe), overrides)


@pytest.mark.parametrize("name", recipes())
def test_every_shipped_recipe_parses_and_survives_a_round_trip(name):
    for cls, section in ((RenderConfig, "render"), (PretrainConfig, "pretrain")):
        config = load(cls, section, name)
        assert parse(cls, yaml.safe_load(yaml.safe_dump(dump(config)))) == config


def test_paper_recipe_is_invar_as_published():
    paper = pretrain_config("paper")
    assert paper.views.teacher.count == 2
    assert sum(crops.count for crops in paper.views.student) == 8
    assert list(paper.loss.active()) == ["prototype"]
    assert paper.loss.prototype.prototypes == 65_536
    assert paper.teacher.momentum < 1
    assert not any(crops.clean for crops in paper.views.student)


@pytest.mark.parametrize(
    "content",
    [TEXT.encode(), TEXT.replace("\n", "\r\n").encode("utf-8-sig"), TEXT.encode("utf-16")],
    ids=["plain", "crlf-bom", "utf16"],
)
def test_a_file_as_people_save_it_extends_its_base(tmp_path, content):
    path = tmp_path / "my récipe.YML"
    path.write_bytes(content)
    config = pretrain_config(path)
    assert (config.steps, config.optim.lr) == (10, 1e-4)
    assert config.views == pretrain_config().views


def test_overrides_reach_nested_fields_lists_and_terms():
    changes = {"views.student": "[{size: 98, aligned: true}]", "loss.contrast": "null"}
    config = pretrain_config("small-v1", **changes)
    assert [crops.size for crops in config.views.student] == [98]
    assert list(config.loss.active()) == ["patch", "cls", "relation"]


def test_an_empty_key_asks_for_defaults_and_removes_nothing(tmp_path):
    path = tmp_path / "a.yaml"
    path.write_text("base: quickstart\npretrain:\n  loss:\n    cls:\n    prototype:\n")
    weights = {name: term.weight for name, term in pretrain_config(path).loss.active().items()}
    assert weights == {"prototype": 1, "foreground": 1, "cls": 0.1}


def test_names_and_counts_may_be_typed_the_short_way():
    config = load(RenderConfig, "render", "quickstart", {"cameras": "front, wrist", "pairs": "1e5"})
    assert (config.cameras, config.pairs) == (("front", "wrist"), 100_000)


@pytest.mark.parametrize(
    ("overrides", "message"),
    [
        ({"batchsize": "4"}, "Did you mean 'batch_size'"),
        ({"optim.warmup": "0.1"}, "no field 'optim.warmup'. Did you mean 'warmup_share'"),
        ({"views.student": "[{sise: 98}]"}, "Did you mean 'size'"),
        ({"lr": "0.1"}, r"Did you mean 'optim\.lr'"),
        ({"views.student.0.size": "32"}, "is a list"),
        ({"steps": "0"}, "'steps' cannot be '0'.*greater than or equal to 1"),
        ({"steps": "2.5"}, "'steps' cannot be '2.5'"),
        ({"steps": True}, "should be a number"),
        ({"optim.lr": "nan"}, "'optim.lr' cannot be 'nan'"),
        ({"teacher.momentum": "1.5"}, "less than or equal to 1"),
        ({"optim": "3"}, "group of fields.*lr"),
        ({"precision": "fp16"}, "'auto', 'fp32' or 'bf16'"),
        ({"views.student": "[{size: 98}]"}, "loss.foreground needs crops.*aligned"),
        ({"views.teacher.size": "56"}, "cannot be larger"),
        ({"views.teacher.size": "224", "views.sizes": "[224]"}, "must share one of those"),
        ({"views.sizes": "[56]"}, r"give --views.sizes \[\]"),
    ],
)
def test_a_bad_field_is_named_with_its_fix(overrides, message):
    with pytest.raises(InvarError, match=message):
        pretrain_config(**overrides)


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("", "should hold sections"),
        ("pretrian: {}", "Did you mean 'pretrain'"),
        ("render: {}", "no 'pretrain:' section"),
        ("pretrain:\n\tsteps: 3", "line 2.*Indent with spaces"),
        ("pretrain:\n  steps: 3\n  steps: 4", "line 3.*'steps' is set twice"),
        ("base: bad.yaml", "its own base"),
        ("base: quikstart", "Did you mean 'quickstart'"),
        ("pretrain: !!python/object/apply:os.getcwd []", "not valid YAML"),
        ("#" * 200_000, "over 100 kB"),
    ],
    ids=range(9),
)
def test_a_bad_file_is_explained(tmp_path, text, message):
    path = tmp_path / "bad.yaml"
    path.write_text(text)
    with pytest.raises(InvarError, match=message):
        pretrain_config(path)


@given(
    st.sampled_from(["steps", "optim", "optim.lr", "views.student", "loss.patch", "a.b", "seed.x"]),
    st.text("[]{}:,0123456789.-e nul'sizé&*", max_size=14),
)
def test_any_override_gives_a_config_or_a_clear_error(name, value):
    try:
        config = pretrain_config(**{name: value})
    except InvarError as error:
        assert "\n" not in str(error)
    else:
        assert parse(PretrainConfig, dump(config)) == config


@pytest.mark.parametrize("repeat", ["[{}]", "{{<<: [{}]}}"], ids=["lists", "merges"])
def test_aliases_work_until_they_expand_past_the_limit(tmp_path, repeat):
    path = tmp_path / "a.yaml"
    path.write_text("base: quickstart\npretrain: {steps: &n 7, log_every: *n}")
    assert pretrain_config(path).log_every == 7
    levels = [f"&a{n + 1} " + repeat.format(", ".join([f"*a{n}"] * 9)) for n in range(12)]
    for value in (f"[&a0 {{x: 1}}, {', '.join(levels)}]", "&loop [*loop]"):
        path.write_text(f"base: {value}")
        with pytest.raises(InvarError, match="over 100,000 values"):
            pretrain_config(path)
