import re

import numpy as np
import pytest

from invar.data.real import video
from invar.report import policies
from invar.report.policy_page import EpisodeVideos, write_policy_page
from invar.workflows.benchmark.scores import PolicyTrial, tabulate

TASK = "my.envs:make/<Lift>"


def benchmark(episodes=20, **successes):
    """A result in which each policy succeeds in so many clean episodes, and so many shifted."""
    checkpoints = [{"epoch": 1, "val/success": 0.5}]
    training = {"checkpoints": checkpoints, "chosen": {}, "epochs_to_90": 1}
    trials = []
    for policy, counts in successes.items():
        scores = {
            condition: [{"success": number < count} for number in range(episodes)]
            for condition, count in zip(("clean", "all"), counts, strict=False)
        }
        trials.append(PolicyTrial(TASK, policy, 0, training, scores))
    return {
        "encoder": "my encoder",
        "backbone": "its <backbone>",
        "inputs": {"encoder": "1", "backbone": "2"},
        "settings": {TASK: {}},
        **tabulate(trials, len(trials)),
    }


@pytest.mark.parametrize(
    ("successes", "answer"),
    [
        ({"invar": (20, 15), "backbone": (20, 2)}, "all shifts.* better .* 75% .* against 10%"),
        ({"invar": (20, 2), "backbone_dr": (20, 15)}, "worse .* domain randomization"),
        ({"invar": (20, 11), "backbone": (20, 10)}, "55% .* 50% .* inconclusive"),
        ({"episodes": 2, "invar": (2, 2), "backbone": (2, 0)}, "inconclusive"),
        ({"invar": (20, 15), "backbone": (20, 2), "blind": (9, 9)}, "nothing .* blind .* 45%"),
        ({"invar": (1, 1), "backbone": (2, 0)}, "nothing .* over 10%"),
        ({"invar": (20,), "backbone": (5,)}, "On clean frames.* better"),
        ({"invar": (20, 15)}, "succeed in 75% of episodes on the encoder"),
        ({}, "No policy has finished"),
    ],
)
def test_the_answer_claims_only_what_was_shown(successes, answer):
    assert re.search(answer, policies.answer(benchmark(**successes)).splitlines()[0])


def test_the_page_opens_with_its_answer_and_describes_only_what_ran(tmp_path):
    result = benchmark(invar=(20, 15), backbone=(20, 2))
    write_policy_page(tmp_path / "report.html", result, [])
    page = (tmp_path / "report.html").read_text()
    answer = policies.answer(result).splitlines()[0]
    order = [f"<h1>{answer}</h1>", "my encoder", "its &lt;backbone&gt;", "<img", "<table"]
    assert sorted(order, key=page.index) == order
    assert "backbone_dr" not in page
    assert "proprioception" not in page


def test_a_video_is_made_again_if_it_or_its_outcome_changes(tmp_path):
    source = tmp_path / "episode.mp4"
    with video.video_writer(source, 2) as add_frame:
        add_frame(np.zeros((48, 80, 3), np.uint8))

    def write(success):
        episode = EpisodeVideos(TASK, "all", 0, {"invar": (source, success)})
        write_policy_page(tmp_path / "report.html", benchmark(), [episode])
        (file,) = (tmp_path / "videos").iterdir()
        assert f'src="videos/{file.name}"' in (tmp_path / "report.html").read_text()
        return file

    file = write(True)
    written = file.stat().st_mtime_ns
    assert write(True).stat().st_mtime_ns == written
    file.write_bytes(bytes(file.stat().st_size))
    assert video.index_video(write(True)).count == 3
    assert write(False) != file
