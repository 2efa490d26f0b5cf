import json

import pytest

from invar._utils.folders import LOCK, sole_writer
from invar.encoder import Encoder
from invar.report.verdict import gap_verdict
from tests.data.real.tools import write_video
from tests.eval.sysid.dynamics.tools import write_arm, write_logs
from tests.helpers import ROOT, cli_refuses, invar, run_cli


def ood_result(interval, retained=0.5, control=(0.3, 0.7), ratio=(1.5, 3), **changes):
    bounds = {"knn_auroc": interval, "control_auroc": control, "gap_ratio": ratio}
    metrics = {"knn_auroc": 0.6, "control_auroc": 0.6, "correspondence": retained, "gap_ratio": 2}
    side = {"cameras": {"top": metrics | changes | {"intervals": bounds}}}
    return side | {"backbone": side, "samples": {"top": {"calibrated": False}}}


def replay_result(loss, over_floor):
    metrics = {"loss": 0.1, "floor": 0.1, "position_error": 0.02, "joints": {"elbow": {"share": 1}}}
    return metrics | {"intervals": {"loss": loss, "loss_over_floor": over_floor}}


@pytest.mark.parametrize(
    ("ood", "replay", "summary"),
    [
        (
            ood_result([0.8, 1]),
            replay_result([0.1, 0.2], [0.9, 1]),
            "a gap in appearance and in dynamics",
        ),
        (
            ood_result([0.4, 0.6]),
            replay_result([0.1, 0.2], [0.2, 0.4]),
            "No gap was found in appearance or",
        ),
        (ood_result([0.6, 0.8]), None, "appearance is inconclusive. Dynamics went unmeasured"),
        (ood_result(None), replay_result(None, None), "appearance and dynamics is inconclusive"),
        (ood_result([0.4, 0.6], retained=0.01), None, "appearance is inconclusive"),
        (None, replay_result([0, 0.002], [2, 3]), "No gap was found in dynamics"),
        (ood_result([0.2, 0.35], knn_auroc=0.27), None, "appearance is inconclusive"),
        (ood_result([0.8, 1], control=(0.55, 0.7)), None, "appearance is inconclusive"),
        (ood_result([0.8, 1], control=None, control_auroc=0), None, "appearance is inconclusive"),
        (ood_result([0.4, 0.6], other_rig_auroc=0.5), None, "appearance is inconclusive"),
        (ood_result(None, knn_auroc=1), None, "a gap in appearance"),
        (ood_result(None, knn_auroc=1, ratio=(0.9, 3)), None, "appearance is inconclusive"),
        (None, replay_result([0, 0.002], None) | {"unusable": "Dead."}, "dynamics went unmeasured"),
    ],
)
def test_the_verdict_claims_only_what_the_intervals_show(ood, replay, summary):
    assert summary in gap_verdict(ood, replay)["summary"]


@pytest.mark.parametrize(
    ("interval", "on_renders", "outlines_fit", "status"),
    [
        ((0.5, 0.7), 0.2, True, "gap"),
        ((0.2, 0.3), 0.2, True, "close"),
        ((0.5, 0.7), 0.55, True, "inconclusive"),
        ((1.1, 1.3), 0.95, True, "inconclusive"),
        ((0.2, 0.3), 0.2, False, "inconclusive"),
    ],
)
def test_transfer_shows_a_gap_only_if_its_controls_pass(interval, on_renders, outlines_fit, status):
    metrics = {"relative_error": sum(interval) / 2, "relative_error_on_renders": on_renders}
    side = {"cameras": {"top": metrics | {"intervals": {"relative_error": interval}}}}
    samples = {"top": {"outlines_fit": outlines_fit}}
    transfer = side | {"backbone": side, "samples": samples, "verdict": ""}
    assert gap_verdict(None, None, transfer)["appearance"]["status"] == status


@pytest.mark.slow
def test_one_page_holds_every_probe_and_keeps_names_as_text(tmp_path, corpus_path, encoder_path):
    """A real process shows that torch and MuJoCo are loaded in an order that works."""
    real = tmp_path / "real"
    camera = "cam <b>$x^$ & {{1+1}}"
    for episode in range(2):
        for name in (camera, "cam2"):
            write_video(real / f"episode{episode}" / f"{name}.mp4", range(9 * episode, 30))
    logs = write_logs(tmp_path / "logs", write_arm(tmp_path / "soft.xml", (3, 4)))
    output = invar(
        *(ROOT / "eval/gap.py", "--encoder", encoder_path, "--real", real, "--sim", corpus_path),
        *("--camera", f"{camera}=front", "--frames", 10, "--size", 64, "--limit", 10),
        *("--recording", logs, "--mjcf", write_arm(tmp_path / "stiff.xml"), "--tool", "tip"),
        *("--out", tmp_path / "gap", "--json", tmp_path / "gap.json"),
        program="python",
    )
    result = json.loads((tmp_path / "gap.json").read_text())
    page = (tmp_path / "gap/report.html").read_text()
    assert result["verdict"]["dynamics"]["status"] == "gap"
    assert result["verdict"]["summary"] in page
    assert result["verdict"]["summary"] in output
    assert {"ood", "patch_matching", "retention", "replay"} <= set(result)
    assert f"{result['replay']['loss']:.4f}" in page
    assert "cam &lt;b&gt;$x^$ &amp; {{1+1}}" in page
    assert "<b>$x" not in page
    opening = ["</h1>", encoder_path.name, "<dt>Backbone", "<img", "AUROC", "<table"]
    assert sorted(opening, key=page[page.index("<h1>") :].index) == opening
    assert result["patch_matching"]["pairs"] <= 10
    assert page.count("<img") == page.count('src="data:') >= 8


def test_dynamics_alone_needs_no_encoder(tmp_path):
    arm = write_arm(tmp_path / "arm.xml")
    flags = "--recording", write_logs(tmp_path / "logs", arm), "--mjcf", arm, "--tool", "tip"
    output = run_cli("eval", "gap", *flags, "--out", tmp_path / "gap")
    assert "No gap was found in dynamics. Appearance went unmeasured." in output
    page = (tmp_path / "gap/report.html").read_text()
    assert page.index("</h1>") < page.index("<img") < page.index("<table")
    with sole_writer(tmp_path / "gap" / LOCK, tmp_path / "gap"):
        assert "Another invar process" in cli_refuses(
            "eval", "gap", *flags, "--out", tmp_path / "gap"
        )
    (tmp_path / "gap/report.html").write_text(page[:100])
    run_cli("eval", "gap", *flags, "--out", tmp_path / "gap")
    assert (tmp_path / "gap/report.html").read_text().endswith("</html>")
    assert "--real and --sim" in cli_refuses("eval", "gap", "--out", tmp_path / "nothing")


def test_a_log_without_commands_gets_that_as_its_verdict(tmp_path):
    arm = write_arm(tmp_path / "arm.xml")
    logs = write_logs(tmp_path / "logs", arm, change=lambda log: log | {"command": log["position"]})
    flags = "--recording", logs, "--mjcf", arm, "--tool", "tip", "--out", tmp_path / "gap"
    output = run_cli("eval", "gap", *flags)
    result = json.loads((tmp_path / "gap/result.json").read_text())
    reason = result["replay"]["unusable"]
    assert result["verdict"]["dynamics"] == {"status": "not measured", "text": reason}
    assert "command" in reason
    assert "calibrate servos" not in output


def test_frames_caps_what_is_encoded_and_a_camera_may_hold_an_equals_sign(tmp_path, monkeypatch):
    for side in ("real", "sim"):
        for episode in range(6):
            write_video(tmp_path / side / f"episode{episode}/cam=1.mp4", range(episode, 40))
            write_video(tmp_path / side / f"episode{episode}/cam=2.mp4", range(episode, 40))
    batches = []
    forward = Encoder.forward

    def counted(encoder, frames):
        batches.append(len(frames))
        return forward(encoder, frames)

    monkeypatch.setattr(Encoder, "forward", counted)
    monkeypatch.setenv("INVAR_CACHE", str(tmp_path / "cache"))
    sides = "--real", tmp_path / "real", "--sim", tmp_path / "sim", "--camera", "cam=1"
    flags = "--encoder", "random:test_vit", "--frames", 10, "--size", 64
    run_cli("eval", "gap", *sides, *flags, "--out", tmp_path / "gap")
    result = json.loads((tmp_path / "gap/result.json").read_text())
    assert result["inputs"]["cameras"] == {"cam=1": "cam=1"}
    # The OOD probe has four sets of ten, two probes match two copies of ten, two color probes
    # take ten each, and the pictures about ten more.
    assert 40 <= sum(batches) <= 110
