"""LeRobot itself opens these datasets in integrations/lerobot/tests."""

import json

import numpy as np
import pytest
from pyarrow import parquet

from invar import InvarError
from invar.data.real.lerobot import LeRobotDataset
from invar.policy.episodes import CameraRig
from invar.policy.to_lerobot import write_dataset
from tests.helpers import cli_refuses

SIZE = 32, 48


@pytest.mark.slow
def test_a_dataset_holds_the_demonstrations_and_is_repaired(demos, workers, tmp_path):
    write_dataset(demos, tmp_path, SIZE, workers)
    first, *_, last = sorted(tmp_path.glob("videos/*/*/*.mp4"))
    written = first.stat().st_mtime_ns
    last.write_bytes(last.read_bytes()[:999])
    write_dataset(demos, tmp_path, SIZE, workers)
    assert first.stat().st_mtime_ns == written

    problems = []
    dataset = LeRobotDataset(tmp_path, problems)
    demo = demos.read(2)
    rows = dataset.rows(2, ["observation.state", "action"])
    np.testing.assert_allclose(rows["observation.state"], demo.proprioception, atol=1e-6)
    np.testing.assert_allclose(rows["action"], demo.actions, atol=1e-6)
    assert len(set(dataset.column_names("action"))) == demo.actions.shape[1]
    (clip,) = (c for c in dataset.clips() if (c.episode, c.camera) == ("2", "fixed"))
    assert not problems
    renders = demos.render_job(2, CameraRig(("fixed",), (SIZE,)), [0, 40])()[0][:, 0]
    errors = np.abs(renders - next(clip.read([40])).astype(float))
    assert errors[1].mean() < min(errors[0].mean(), 8)

    actions = np.concatenate([demos.read(number).actions for number in range(len(demos))])
    stats = json.loads((tmp_path / "meta/stats.json").read_text())
    np.testing.assert_allclose(stats["action"]["std"], actions.std(axis=0), atol=1e-5)
    episode = parquet.read_table(tmp_path / "meta/episodes/chunk-000/file-000.parquet").to_pylist()[
        2
    ]
    np.testing.assert_allclose(episode["stats/action/mean"], demo.actions.mean(axis=0), atol=1e-5)
    assert episode["stats/action/count"] == [len(demo.actions)]
    colors = np.ravel(episode["stats/observation.images.fixed/mean"])
    np.testing.assert_allclose(colors, renders.mean(axis=(0, 1, 2)) / 255, atol=0.05)
    with pytest.raises(InvarError, match=r"size was \[32, 48\]"):
        write_dataset(demos, tmp_path, (64, 64), workers)


def test_someone_elses_folder_is_left_alone(demos, workers, tmp_path):
    (tmp_path / "meta").mkdir()
    with pytest.raises(InvarError, match="Give --lerobot a new"):
        write_dataset(demos, tmp_path, SIZE, workers)


@pytest.mark.parametrize(
    ("flags", "message"),
    [
        ("--lerobot-size 96", "Add --lerobot"),
        ("--lerobot out", "one folder"),
        ("--lerobot data --lerobot-size 95x128", "even sides"),
    ],
)
def test_bad_flags_are_refused_before_anything_is_recorded(flags, message, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    assert message in cli_refuses("policy", "demos", "--out", "out", *flags.split())
    assert not list(tmp_path.iterdir())
