import json

import numpy as np
import pytest
from sklearn.metrics import roc_auc_score

from invar import InvarError
from invar.cli.inputs import RetentionOptions
from invar.data.real.video import video_writer
from invar.eval.models import ModelPair, load_model_pair
from invar.eval.ood import ood
from invar.eval.simulated import open_frames
from invar.report.verdict import appearance
from tests.data.real.tools import write_pictures
from tests.eval.tools import run_script
from tests.helpers import cli_refuses, recorded

SMALL = {"frames": 14, "size": 84}


@pytest.fixture(scope="module")
def franka():
    return open_frames(recorded("franka-one-rig"))


@pytest.fixture(scope="module")
def rendered(corpus_path):
    return open_frames(corpus_path)


@pytest.mark.slow
def test_real_weights_tell_renders_and_other_rigs_from_a_rig_but_not_the_rig(
    franka, rendered, dinov2
):
    models = ModelPair(dinov2, dinov2)
    other = open_frames(recorded("droid-many-rigs"))
    result = ood(models, franka, rendered, ["0=front"], other, **SMALL)
    metrics = result["cameras"]["0"]
    assert min(result["knn_auroc"], result["centroid_auroc"], metrics["other_rig_auroc"]) > 0.9
    assert metrics["gap_ratio"] > 1.5
    low, high = metrics["intervals"]["control_auroc"]
    assert low < 0.5 < high
    assert metrics["sensitivity"] > 0.1
    samples = result["samples"]["0"]
    assert (samples["reference"]["episodes"], samples["held_out"]["episodes"]) == (7, 6)
    assert samples["draws"] == "rendered"


def test_held_out_frames_in_the_simulators_place_score_one_half(franka, trained, write_episodes):
    episodes = [list(clip.read([0, 9])) for clip in franka.clips_of("0")[:6]]
    real = write_episodes("real", episodes)
    sim = write_episodes("sim", episodes[1::2])
    result = ood(trained, open_frames(real), open_frames(sim), size=64)
    assert (result["knn_auroc"], result["centroid_auroc"]) == (0.5, 0.5)
    assert result["cameras"][""]["gap_ratio"] == pytest.approx(1)
    assert not any("split by time" in line for line in result["warnings"])


def test_real_episodes_that_mix_two_views_fail_the_control(franka, trained, write_episodes):
    views = [[list(clip.read([0, 9])) for clip in franka.clips_of(name)[:3]] for name in "02"]
    real = write_episodes("real", [frames for pair in zip(*views, strict=True) for frames in pair])
    result = ood(trained, open_frames(real), open_frames(write_episodes("sim", views[0])), size=64)
    assert result["knn_auroc"] < 0.2
    assert result["cameras"][""]["control_failure"] in result["warnings"]
    assert appearance(result)["status"] == "inconclusive"


@pytest.mark.slow
def test_flat_names_give_the_camera_that_is_asked_for(tmp_path, franka, dinov2):
    for episode in range(6):
        for source, name in (("0", "front"), ("2", "wrist")):
            path = tmp_path / "real" / f"ep{episode:04}_{name}.mp4"
            with video_writer(path, 10) as add:
                for pixels in franka.clips_of(source)[episode].read(range(3)):
                    add(pixels[::2, ::2])
    write_pictures(tmp_path / "sim", [f"{number}.png" for number in range(9)])
    result = ood(
        ModelPair(dinov2, dinov2),
        open_frames(tmp_path / "real"),
        open_frames(tmp_path / "sim"),
        ["front"],
        size=56,
    )
    assert (list(result["cameras"]), result["knn_auroc"]) == (["front"], 1)


def test_frames_caps_the_retention_probes_too(franka):
    probes = RetentionOptions().open(64, franka, "0", frames=20)
    frames = {probe.name: probe.samples["frames"] for probe in probes}
    assert frames == {"gripper": 13, "correspondence": 20, "color": 20, "color_pasted": 20}


def test_a_blind_encoder_gets_no_good_verdict(franka, rendered):
    models = load_model_pair("random:test_vit", cached=False)
    models.encoder.encoder.vit.patch_embed.register_forward_hook(lambda _, __, tokens: 0 * tokens)
    result = ood(models, franka, rendered, ["0=front"], frames=14, size=160)
    assert result["knn_auroc"] == pytest.approx(0.5, abs=0.15)
    assert result["cameras"]["0"]["correspondence"] == 0
    assert appearance(result)["status"] == "inconclusive"


@pytest.mark.slow
def test_each_camera_is_scored_alone(franka, rendered, trained):
    both = ood(trained, franka, rendered, ["0=front", "2=wrist"], **SMALL)
    alone = ood(trained, franka, rendered, ["2=wrist"], **SMALL)
    assert any("Not scored: camera 0" in line for line in alone["warnings"])
    assert both["cameras"]["2"] == alone["cameras"]["2"] != both["cameras"]["0"]
    aurocs = [metrics["knn_auroc"] for metrics in both["cameras"].values()]
    assert both["knn_auroc"] == pytest.approx(np.mean(aurocs))
    with pytest.raises(InvarError, match=r"real cameras \(0, 2\).*front.*--camera REAL=SIM"):
        ood(trained, franka, rendered)


@pytest.mark.slow
def test_the_script_splits_a_lone_clip_by_time_and_says_so(tmp_path, corpus_path, encoder_path):
    out = tmp_path / "résultat"
    command = (
        *("--encoder", encoder_path, "--real", recorded("so101-clip"), "--sim", corpus_path),
        *("--camera", "front", "--frames", 10, "--size", 64, "--out", out),
    )
    output = run_script("ood_auroc.py", *command)
    assert "split by time" in output
    result = json.loads((out / "result.json").read_text())
    for side in (result, result["backbone"]):
        real, sim = side["cameras"][""]["scores"].values()
        truth = [0] * len(real) + [1] * len(sim)
        assert side["knn_auroc"] == pytest.approx(roc_auc_score(truth, real + sim), abs=0.01)
    assert result["cameras"] != result["backbone"]["cameras"]
    assert (out / "ood.png").stat().st_size > 5000
    assert "already holds something else" in cli_refuses("eval", "ood", *command, "--frames", 11)
