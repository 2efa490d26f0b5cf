import json
import re

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy.stats import binomtest

from invar import InvarError
from invar.cli import main
from invar.data.real import video
from invar.metrics.intervals import wilson
from invar.metrics.learning import epochs_to_reach
from invar.workflows.benchmark.config import POLICIES, read_benchmark
from invar.workflows.benchmark.scores import PolicyTrial, tabulate
from tests.helpers import TINY, invar


def test_the_benchmark_runs_to_a_page_and_then_resumes(tmp_path, encoder_path):
    out, file = tmp_path / "<b> résults", tmp_path / "result.json"
    flags = (
        *("policy", "benchmark", "--config", TINY, "--encoder", encoder_path, "--out", out),
        *("--json", file, "--workers", 1, "--policy.validation_episodes", 0, "--demos.episodes", 2),
        *("--rollout.episodes", 1, "--rollout.videos", 1, "--policy.cameras", "wrist"),
        *("--conditions", "clean"),  # filming the others is slow
    )
    invar(*flags)
    result = json.loads(file.read_text())
    assert {p: list(rates) for p, rates in result["success"].items()} == {
        policy: ["clean"] for policy in POLICIES
    }
    inputs = {
        policy: json.loads((out / f"lift/{policy}/seed-0/policy/policy.json").read_text())["inputs"]
        for policy in POLICIES
    }
    ours, theirs = result["inputs"]["encoder"], result["inputs"]["backbone"]
    assert ours != theirs
    assert [(one["encoder"], one["draws"]) for one in inputs.values()] == [
        *((ours, 0), (theirs, 0), (theirs, 4), (None, 0))
    ]
    films = re.findall(r'<video .*src="(.*)"', (out / "report.html").read_text())
    assert sorted(out / name for name in films) == sorted((out / "videos").iterdir())
    assert len(films) == 1
    assert next(video.read_frames(out / films[0], [0])).shape[1] > 4 * 192

    written = {path: path.stat().st_mtime_ns for path in out.glob("lift/*/*/*/*.json")}
    main(list(map(str, flags)))
    assert len(written) == 8 and written == {path: path.stat().st_mtime_ns for path in written}
    assert json.loads(file.read_text()) == result
    with pytest.raises(SystemExit, match="epochs was 5 and is now 6"):
        main([*map(str, flags), "--policy.epochs", "6", "--json", str(tmp_path / "new.json")])
    with pytest.raises(SystemExit, match=r"split was test and is now val.*another --json"):
        main([*map(str, flags), "--rollout.split", "val", "--out", str(tmp_path / "val")])
    assert "of the test split" in (out / "report.html").read_text()

    played = out / "lift/blind/seed-0/clean/result.json"
    rollout = json.loads(played.read_text())
    rollout["inputs"]["policy"] = "an earlier one"
    played.write_text(json.dumps(rollout))
    with pytest.raises(SystemExit, match="policy was an earlier one"):
        main(list(map(str, flags)))


def test_the_full_recipe_covers_every_transfer_task_and_condition():
    _, plans = read_benchmark("benchmark-full", {"policy.epochs": "7", "textures": "photos"})
    assert {plan.demos.task for plan in plans} == {"grasp", "bottles", "pour", "mug", "pusht"}
    for plan in plans:
        assert set(plan.trainings) == {(name, seed) for name in POLICIES for seed in range(3)}
        assert {(one.epochs, one.textures) for one in plan.trainings.values()} == {(7, "photos")}
        assert len(plan.rollouts) == 5 + (plan.demos.task == "grasp")
        assert {one.episodes for one in plan.rollouts.values()} == {50}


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
        ({"demos.human": "people.npz"}, "Give --human"),
        ({"draws": "3"}, "'draws' cannot be"),
        ({"policy.execute": "99"}, "more than chunk"),
        ({"tasks": "[{task: lift, policy: {seed: 3}}]"}, "policy.seed for 'lift'.*--seeds"),
    ],
)
def test_a_mistake_is_named(overrides, message):
    with pytest.raises(InvarError, match=message):
        read_benchmark("quickstart", overrides)


def trial(task, policy, seed, clean, shifted):
    about = {"checkpoints": [], "chosen": {}, "epochs_to_90": 10 + seed}
    outcomes = {"clean": clean, "all": shifted}
    episodes = {name: [{"success": x == "1"} for x in text] for name, text in outcomes.items()}
    return PolicyTrial(task, policy, seed, about, episodes)


def test_means_are_paired_and_leave_out_a_task_that_some_policy_did_not_play():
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
    assert result["invar_minus"]["backbone"]["intervals"]["clean"] == (0, 0)
    assert result["intervals"]["invar"]["all"] == wilson(2, 4)
    assert tabulate(trials[-1:], 1)["intervals"]["invar"]["all"][1] > 0.4  # none of four
    apart = [trials[0], trials[2], trial("b", "blind", 0, "0000", "0000")]
    assert tabulate(apart, 3)["success"] == {}
    assert result["lost"]["backbone"]["all"] == 0.5
    assert result["epochs_to_90"]["invar"] == 10.5
    cell = result["tasks"]["a"]["invar"]["conditions"]["all"]
    assert cell["intervals"]["success"] == wilson(2, 4)


@given(st.integers(1, 500), st.floats(0, 1))
def test_wilson_is_scipys(trials, share):
    successes = round(share * trials)
    expected = binomtest(successes, trials).proportion_ci(method="wilson")
    assert wilson(successes, trials) == pytest.approx(tuple(expected), abs=1e-9)


def test_epochs_to_reach_a_share_of_the_peak():
    epochs = np.array([10, 20, 40])
    assert epochs_to_reach(epochs, np.array([0.2, 0.8, 0.6]), 0.9) == pytest.approx(10 + 52 / 6)
    assert epochs_to_reach(epochs, np.array([0.5, 0.1, 0.5]), 0.9) == pytest.approx(9)
    assert epochs_to_reach(epochs, np.zeros(3), 0.9) is None
