import json
import re

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from PIL import Image
from scipy.stats import binomtest

from invar import InvarError
from invar.data.real import video
from invar.encoder.loading import load_backbone
from invar.encoder.provenance import find_backbone
from invar.metrics.intervals import wilson_interval
from invar.metrics.learning import epochs_to_reach
from invar.workflows.benchmark.config import POLICIES, read_benchmark
from invar.workflows.benchmark.scores import PolicyTrial, tabulate
from tests.helpers import TINY, cli_refuses, run_cli
from tests.policy.tools import InProcessPool, truncate_episodes

TASKS = {"lift", "red_one", "grasp", "bottles", "pour", "mug", "pusht"}


def test_the_benchmark_runs_to_a_page_and_then_resumes(tmp_path, encoder_path, monkeypatch):
    monkeypatch.setattr("invar.workflows.benchmark.benchmark.WorkerPool", InProcessPool)
    truncate_episodes(monkeypatch, 4)
    out = tmp_path / "<b> résults"
    file = tmp_path / "result.json"
    flags = (
        *("policy", "benchmark", "--config", TINY, "--encoder", encoder_path, "--out", out),
        *("--json", file, "--workers", 1, "--policy.validation-episodes", 0, "--demos.episodes", 2),
        *("--rollout.episodes", 1, "--rollout.videos", 1, "--policy.cameras", "wrist"),
        *("--policy.stride", 40, "--conditions", "clean"),  # Randomized frames are slow to render.
    )
    # The baselines run first, before there is an encoder, and are kept when it comes.
    backbone_path = find_backbone(load_backbone(encoder_path).training)
    stand_in = ("--encoder", backbone_path, "--backbone", backbone_path)
    run_cli(*flags, *stand_in, "--policies", "backbone,blind", "--json", tmp_path / "early.json")
    early = {path: path.stat().st_mtime_ns for path in out.glob("lift/*/*/*/*.json")}
    run_cli(*flags)
    assert len(early) == 4 and early == {path: path.stat().st_mtime_ns for path in early}
    assert "encoder was" in cli_refuses(*flags, *stand_in, "--json", tmp_path / "other.json")
    result = json.loads(file.read_text())
    assert {p: list(rates) for p, rates in result["success"].items()} == {
        policy: ["clean"] for policy in POLICIES
    }
    inputs = [
        json.loads((out / f"lift/{policy}/seed-0/policy/policy.json").read_text())["inputs"]
        for policy in POLICIES
    ]
    encoder = result["inputs"]["encoder"]
    backbone = result["inputs"]["backbone"]
    assert encoder != backbone
    expected = [(encoder, 0), (backbone, 0), (backbone, 4), (None, 0)]
    assert [(policy["encoder"], policy["draws"]) for policy in inputs] == expected
    videos = re.findall(r'<video .*src="(.*)"', (out / "report.html").read_text())
    assert sorted(out / name for name in videos) == sorted((out / "videos").iterdir())
    assert len(videos) == 1
    assert next(video.read_frames(out / videos[0], [0])).shape[1] > 4 * 192

    written = {path: path.stat().st_mtime_ns for path in out.glob("lift/*/*/*/*.json")}
    run_cli(*flags)
    assert len(written) == 8 and written == {path: path.stat().st_mtime_ns for path in written}
    assert json.loads(file.read_text()) == result
    message = cli_refuses(*flags, "--policy.epochs", 6, "--json", tmp_path / "new.json")
    assert "epochs was 5 and is now 6" in message
    message = cli_refuses(*flags, "--rollout.split", "val", "--out", tmp_path / "val")
    assert re.search(r"split was test and is now val.*another --json", message)
    assert "of the test split" in (out / "report.html").read_text()

    rollout_file = out / "lift/blind/seed-0/clean/result.json"
    rollout = json.loads(rollout_file.read_text())
    rollout["inputs"]["policy"] = "an earlier one"
    rollout_file.write_text(json.dumps(rollout))
    assert "policy was an earlier one" in cli_refuses(*flags)


def test_finished_trials_are_refused_with_other_photographs(tmp_path, encoder_path, monkeypatch):
    monkeypatch.setattr("invar.workflows.benchmark.benchmark.WorkerPool", InProcessPool)
    truncate_episodes(monkeypatch, 2)
    photos = tmp_path / "photos"
    photos.mkdir()
    for color in ("red", "green", "blue"):
        Image.new("RGB", (64, 64), color).save(photos / f"{color}.png")
    flags = (
        *("policy", "benchmark", "--config", TINY, "--encoder", encoder_path, "--workers", 1),
        *("--out", tmp_path / "out", "--policies", "backbone_dr", "--conditions", "clean,lighting"),
        *("--demos.episodes", 2, "--policy.validation-episodes", 0, "--policy.stride", 100),
        *("--policy.cameras", "wrist", "--rollout.episodes", 1, "--rollout.videos", 0),
    )
    run_cli(*flags, "--policy.textures", photos)
    assert re.search(r"textures was \w+ and is now None", cli_refuses(*flags))

    moved = photos.rename(tmp_path / "moved")
    flags = (*flags, "--policy.textures", moved)
    run_cli(*flags)
    assert json.loads((tmp_path / "out/result.json").read_text())["success"]["backbone_dr"]
    assert "backgrounds was None" in cli_refuses(*flags, "--rollout.backgrounds", moved)


def test_the_full_recipe_covers_every_transfer_task_and_condition():
    _, plans = read_benchmark("benchmark-full", {"policy.epochs": "7", "textures": "photos"})
    assert {plan.demos.task for plan in plans} == TASKS
    for plan in plans:
        assert set(plan.trainings) == {(name, seed) for name in POLICIES for seed in range(3)}
        assert {(c.epochs, c.textures) for c in plan.trainings.values()} == {(7, "photos")}
        assert len(plan.rollouts) == 5 + (plan.demos.task == "grasp")
        assert {config.episodes for config in plan.rollouts.values()} == {50}


def test_every_task_of_the_cpu_recipe_has_every_baseline_and_the_same_episodes():
    _, plans = read_benchmark("benchmark-cpu", {"rollout.seed": 2})
    assert {plan.demos.task for plan in plans} == TASKS
    for plan in plans:
        assert {policy for policy, _ in plan.trainings} == set(POLICIES)
        assert {config.seed for config in plan.rollouts.values()} == {2}


def test_a_task_changes_its_own_settings_alone():
    tasks = "[{task: lift, rollout: {seed: 3}, policy: {stride: 9}}, {task: stack}]"
    _, plans = read_benchmark("quickstart", {"tasks": tasks})
    assert [plan.rollouts["all"].seed for plan in plans] == [3, 0]
    assert [plan.trainings["invar", 0].stride for plan in plans] == [9, 4]


@pytest.mark.parametrize(
    ("overrides", "message"),
    [
        ({"policies": "invar,blnd"}, "Did you mean 'blind'"),
        ({"conditions": "clean,light"}, "Did you mean 'lighting'"),
        ({"only": "grasp"}, "has no task 'grasp'"),
        ({"demos.human": "human.npz"}, "Give --human"),
        ({"draws": "3"}, "'draws' cannot be"),
        ({"policy.execute": "99"}, "more than chunk"),
        ({"tasks": "[{task: lift, policy: {seed: 3}}]"}, "policy.seed for 'lift'.*--seeds"),
    ],
)
def test_a_mistake_is_named(overrides, message):
    with pytest.raises(InvarError, match=message):
        read_benchmark("quickstart", overrides)


def trial(task, policy, seed, clean, shifted):
    training = {"checkpoints": [], "chosen": {}, "epochs_to_90": 10 + seed}
    outcomes = {"clean": clean, "all": shifted}
    episodes = {name: [{"success": x == "1"} for x in text] for name, text in outcomes.items()}
    return PolicyTrial(task, policy, seed, training, episodes)


def test_tasks_that_fail_in_the_same_appearances_do_not_narrow_a_difference():
    def interval(tasks):
        shifted = {"invar": "1101" * 10, "backbone": "01000" * 8}
        trials = [trial(t, p, 0, "1" * 40, shifted[p]) for t in tasks for p in shifted]
        return tabulate(trials, len(trials))["invar_minus"]["backbone"]["intervals"]["all"]

    assert interval("abcd") == pytest.approx(interval("a"))


def test_means_are_paired_and_leave_out_a_task_that_some_policy_did_not_run():
    trials = [
        trial("a", "invar", 0, "1110", "1100"),
        trial("a", "invar", 1, "1100", "1100"),
        trial("a", "backbone", 0, "1110", "0000"),
        trial("a", "backbone", 1, "1100", "1000"),
        trial("b", "invar", 0, "0000", "0000"),
    ]
    result = tabulate(trials, 6)
    assert result["tasks_in_means"] == ["a"]
    assert result["success"] == {
        "invar": {"clean": 5 / 8, "all": 4 / 8},
        "backbone": {"clean": 5 / 8, "all": 1 / 8},
    }
    assert result["invar_minus"]["backbone"]["intervals"]["clean"] == pytest.approx(
        (-0.462, 0.462), abs=1e-3
    )
    assert result["intervals"]["invar"]["all"] == wilson_interval(2, 4)
    assert tabulate(trials[-1:], 1)["intervals"]["invar"]["all"][1] > 0.4  # none of four
    apart = [trials[0], trials[2], trial("b", "blind", 0, "0000", "0000")]
    assert tabulate(apart, 3)["success"] == {}
    assert result["lost"]["backbone"]["all"] == 0.5
    assert result["epochs_to_90"]["invar"] == 10.5
    cell = result["tasks"]["a"]["invar"]["conditions"]["all"]
    assert cell["intervals"]["success"] == wilson_interval(2, 4)


@given(st.integers(1, 500), st.floats(0, 1))
def test_wilson_is_scipys(trials, share):
    successes = round(share * trials)
    expected = binomtest(successes, trials).proportion_ci(method="wilson")
    assert wilson_interval(successes, trials) == pytest.approx(tuple(expected), abs=1e-9)


def test_epochs_to_reach_a_share_of_the_peak():
    epochs = np.array([10, 20, 40])
    assert epochs_to_reach(epochs, np.array([0.2, 0.8, 0.6]), 0.9) == pytest.approx(10 + 52 / 6)
    assert epochs_to_reach(epochs, np.array([0.5, 0.1, 0.5]), 0.9) == pytest.approx(9)
    assert epochs_to_reach(epochs, np.zeros(3), 0.9) is None
