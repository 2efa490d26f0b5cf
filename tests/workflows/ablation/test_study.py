import json
import shutil

import pytest
from torch.utils.flop_counter import FlopCounterMode

from invar import InvarError
from invar.data.shards import Shard
from invar.encoder import acceleration
from invar.eval.models import load_model_pair
from invar.eval.patch_matching import patch_matching
from invar.pretrain.logger import read_metrics
from invar.workflows.ablation.config import read_study
from invar.workflows.ablation.scoring import StudyProbes
from invar.workflows.ablation.study import Study
from tests.helpers import ROOT, TINY, cli_refuses, recorded, run_cli
from tests.pretrain.tools import batches_of, method_for

VARIANTS = """
    full:
    adapters é: {base: full, seeds: [0, 1], adapters: {rank: 2}, optim.lr: 1e-2}
    half: {base: adapters é, data: {share: 0.5}}
"""


def write_study(folder, unseen, variants=VARIANTS):
    text = f"""base: {TINY}
pretrain:
  validation: {{pairs: 0}}
ablate:
  teraflops: 2e-3
  unseen: {unseen}
  variants:{variants}"""
    path = folder / "my study.yaml"
    path.write_bytes(text.replace("\n", "\r\n").encode("utf-8-sig"))
    return str(path)


def open_study(recipe, corpus_path, out, **overrides):
    return Study(*read_study(recipe, overrides), [str(corpus_path)], out)


@pytest.fixture(scope="module")
def finished(shared, corpus_path):
    """A finished study's recipe, its folder, and what it printed."""

    def run(folder):
        flags = "--config", write_study(folder, corpus_path), "--data", corpus_path
        (folder / "printed.txt").write_text(run_cli("ablate", *flags, "--out", folder / "out"))

    folder = shared("study", run)
    return str(folder / "my study.yaml"), folder / "out", (folder / "printed.txt").read_text()


@pytest.mark.slow
def test_one_table_holds_every_trial_with_intervals(finished):
    _, out, printed = finished
    result = json.loads((out / "result.json").read_text())
    titles = ["full", "adapters é", "adapters é, seed 1", "half"]
    assert [row["title"] for row in result["variants"]] == titles
    answer, backbone, picture, _, table, _ = (out / "table.md").read_text().split("\n\n")
    best = max(result["variants"], key=lambda row: row["probe_iou"])
    assert f"'{best['title']}' does best, with {best['probe_iou']:.1%}" in answer
    assert result["backbone_name"] in backbone
    assert picture.endswith("(table.png)") and (out / "table.png").exists()
    lines = table.splitlines()
    assert [line.split(" | ")[0] for line in lines[2:7]] == [
        f"| {t}" for t in ("backbone", *titles)
    ]
    assert len({line.count("|") for line in lines[:7]}) == 1
    assert "Probe IoU" in lines[0] and " to " in lines[3] and "table.md" in printed
    full, adapters, second_seed, half = result["variants"]
    assert adapters["accuracy"] != second_seed["accuracy"]
    gain = half["change_from_base"]["accuracy"]
    assert gain == pytest.approx(half["accuracy"] - adapters["accuracy"])
    assert half["passes"] == pytest.approx(4 * half["steps"] / half["pairs"])
    assert half["pairs"] < full["pairs"]
    assert result["warnings"] == ["--unseen is also in --data, so its robot is not an unseen one."]


@pytest.mark.slow
def test_its_patch_matching_is_the_probes(finished, corpus):
    _, out, _ = finished
    in_study = json.loads((out / "result.json").read_text())["variants"][0]
    models = load_model_pair(str(out / "variants/full/seed-0/encoder"), cached=False)
    in_probe = patch_matching(*models, corpus, "val")
    for name in ("accuracy", "errors_removed"):
        assert in_study[name] == pytest.approx(in_probe[name], abs=1e-5)
    # For few episodes, the study widens the rates and the probe their ratio.
    for name, tolerance in (("accuracy", 1e-5), ("errors_removed", 3e-3)):
        expected = pytest.approx(in_probe["intervals"][name], abs=tolerance)
        assert in_study["intervals"][name] == expected


@pytest.mark.slow
def test_every_trial_costs_the_budget_by_torchs_count(finished, corpus_path, monkeypatch):
    # torch does not count oneDNN's operations.
    monkeypatch.setattr(acceleration, "_onednn_is_quicker", lambda: False)
    recipe, out, _ = finished
    study = open_study(recipe, corpus_path, out)
    assert study.trials[0].config.steps < study.trials[1].config.steps
    for trial in study.trials[:2]:
        trainer = method_for(trial.config)
        steps = read_metrics(study.trial_output(trial).path / "run")[-1]["step"]
        for block in (*trainer.student.vit.blocks, *trainer.teacher.vit.blocks):
            block.attn.fused_attn = False
        with FlopCounterMode(display=False) as counter:
            trainer.step(batches_of(trial.config, corpus_path)[0], 0)
        assert steps * counter.get_total_flops() == pytest.approx(2e9, rel=0.1)


@pytest.mark.slow
def test_it_resumes_takes_new_variants_and_refuses_changed_ones(finished, corpus_path, tmp_path):
    out = shutil.copytree(finished[1], tmp_path / "out")
    table = (out / "table.md").read_text()
    shutil.rmtree(out / "variants/full/seed-0/run")  # a scored trial needs only its scores
    (out / "variants/half/seed-0/scores.json").unlink()
    shutil.rmtree(out / "variants/half/seed-0/encoder")
    for folder in ("backbone", "variants/full/seed-0"):  # Scores without a hash are made again.
        scores = json.loads((out / folder / "scores.json").read_text())
        del scores["weights"]
        scores["figures"]["accuracy"][0] = 0.999
        (out / folder / "scores.json").write_text(json.dumps(scores))
    weights = out / "variants/adapters é/seed-1/encoder/model.safetensors"
    sound = weights.read_bytes()
    weights.write_bytes(sound[:-100] + bytes(100))
    open_study(finished[0], corpus_path, out).run()
    assert weights.read_bytes() == sound
    assert (out / "table.md").read_text() == table
    assert not (out / "variants/full/seed-0/run").exists()

    more = write_study(tmp_path, corpus_path, VARIANTS + "    new: {batch_size: 8}\n    later:\n")
    titles = [
        row["title"] for row in open_study(more, corpus_path, out, only="new").run()["variants"]
    ]
    assert titles[-2:] == ["half", "new"]
    with pytest.raises(InvarError, match=r"optim\.lr was 0\.001 and is now 0\.5"):
        open_study(more, corpus_path, out, **{"pretrain.optim.lr": "0.5"}).run()
    with pytest.raises(InvarError, match=r"teraflops was 0\.002 and is now 0\.004"):
        open_study(more, corpus_path, out, teraflops="4e-3").run()


def test_a_busy_trial_is_skipped_and_a_failed_one_stops_no_other(corpus_path, tmp_path):
    variants = "\n    busy:\n    broken: {loss.relation.student_temperature: 1e-45}\n    sound:\n"
    study = open_study(write_study(tmp_path, corpus_path, variants), corpus_path, tmp_path / "out")
    study.output.write({"inputs": study.inputs})  # as the process that holds the trial would have
    with study.trial_output(study.trials[0]).lock():
        result = study.run()
    assert [row["title"] for row in result["variants"]] == ["sound"]
    assert len(study.failures) == 1 and study.failures[0].startswith("broken: The loss (relation)")


@pytest.mark.slow
def test_it_reads_real_frames_and_no_test_split(corpus_path, tmp_path, monkeypatch):
    read = Shard.read
    splits = set()

    def spy(shard, *args):
        splits.add(shard.split)
        return read(shard, *args)

    monkeypatch.setattr(Shard, "read", spy)
    real = {"real": str(recorded("franka-one-rig")), "camera": "0", "limit": "26"}
    recipe = write_study(tmp_path, corpus_path, "\n    full:\n")
    result = open_study(recipe, corpus_path, tmp_path / "out", **real).run()
    assert splits == {"val"}
    assert result["samples"]["gripper"]["episodes"] == 7  # of 13
    assert result["variants"][0]["change"]["intervals"]["gripper_error_relit"]
    assert "Gripper error, relit" in (tmp_path / "out/table.md").read_text()


@pytest.mark.parametrize(
    ("variants", "message"),
    [
        ("a: {base: b}\n    b:", "not a variant above it"),
        ("a: {optim: {rl: 1}}", r"variant 'a'.*no field 'optim\.rl'"),
        ("a: {steps: 9}", "Leave 'steps' out"),
        ("../a:", "also its folder's"),
        ("Backbone:", "also its folder's"),
        ("a: {seeds: []}", "seeds"),
        ("a:\n    b: {backbone: other}", "several backbones"),
        ("a: {batch_size: 4096}", "Raise --teraflops"),
        ("a: {views.teacher.size: 81}", "variant 'a'.*not a multiple"),
        ("a: {data.robots: aloha}", "variant 'a'.*no training pair shows"),
    ],
)
def test_mistakes_are_named_before_anything_is_written(corpus_path, tmp_path, variants, message):
    recipe = write_study(tmp_path, corpus_path, f"\n    {variants}\n")
    with pytest.raises(InvarError, match=message):
        open_study(recipe, corpus_path, tmp_path / "out")
    assert not (tmp_path / "out").exists()


def test_flags_reach_a_variant_with_hyphens_and_never_the_seed(tmp_path):
    recipe = write_study(tmp_path, "unseen", "\n    half-of-it: {data.share: 0.5}\n")
    _, trials = read_study(recipe, {"variants.half_of_it.seeds": "3,4"})
    assert [(t.title, t.config.data.share) for t in trials] == [
        ("half-of-it, seed 3", 0.5),
        ("half-of-it, seed 4", 0.5),
    ]
    with pytest.raises(InvarError, match="Leave 'seed' out"):
        read_study(recipe, {"pretrain.seed": "3"})


def test_names_that_look_like_one_number_stay_apart(tmp_path):
    variants = "\n    0.1: {data.share: 0.1}\n    0.10: {data.share: 0.2}\n    0.2: {base: 0.10}\n"
    _, trials = read_study(write_study(tmp_path, "unseen", variants), {})
    shares = {trial.variant: trial.config.data.share for trial in trials}
    assert shares == {"0.1": 0.1, "0.10": 0.2, "0.2": 0.2}


def test_a_probe_that_cannot_run_is_named(corpus_path, tmp_path):
    recipe = write_study(tmp_path, corpus_path)
    study = open_study(recipe, corpus_path, tmp_path / "out", real=str(recorded("so101-clip")))
    assert any("gripper" in line for line in study.warnings)


def test_a_study_with_an_earlier_versions_hashes_resumes(corpus_path, tmp_path, monkeypatch):
    recipe = write_study(tmp_path, corpus_path, "\n    full:\n")
    real = {"real": str(recorded("franka-one-rig")), "camera": "0", "limit": "26"}
    study = open_study(recipe, corpus_path, tmp_path / "out", **real)
    monkeypatch.setattr(study, "_run_trial", lambda trial: None)  # Only the resuming is tested.
    rehashed = study.inputs | {"gripper": study.inputs["gripper"] | {"real": "0" * 16}}
    study.output.write({"inputs": rehashed | {"teraflops": 1}})
    with pytest.raises(InvarError, match="teraflops was 1 and"):
        study.run()
    study.output.write({"inputs": rehashed})
    study.run()
    stored = study.output.read()
    assert stored["inputs"] == study.inputs
    study.output.write(stored | {"inputs": rehashed})
    with pytest.raises(InvarError, match=r"gripper\.real was 0{16} and"):
        study.run()


def test_a_recipe_without_variants_is_refused(corpus_path, tmp_path):
    flags = "--config", "quickstart", "--data", corpus_path, "--out", tmp_path
    assert "has no 'ablate:' section" in cli_refuses("ablate", *flags)


@pytest.mark.parametrize("path", sorted((ROOT / "benchmarks").glob("*.yaml")), ids=lambda p: p.stem)
def test_our_studies_still_parse(path):
    study, trials = read_study(str(path), {})
    assert {trial.variant for trial in trials} == set(study.variants)


@pytest.mark.slow
def test_first_adapters_count_by_their_weights_and_their_episodes_are_left_out(
    finished, corpus_path, tmp_path, monkeypatch
):
    runs = finished[1] / "variants/adapters é"
    first = shutil.copytree(runs / "seed-0/run", tmp_path / "first")
    record = json.loads((first / "run.json").read_text())
    record["corpus"]["real_episodes"] = ["0123456789abcdef"]
    (first / "run.json").write_text(json.dumps(record))
    variants = f"\n    warm: {{adapters: {{rank: 2, init: {first}}}}}\n"
    recipe = write_study(tmp_path, corpus_path, variants)
    left_out = set()

    def probes(config, patch_size, trained_on):
        left_out.update(trained_on)
        return StudyProbes(config, patch_size, trained_on)

    monkeypatch.setattr("invar.workflows.ablation.study.StudyProbes", probes)
    open_study(recipe, corpus_path, tmp_path / "out").run()
    assert "0123456789abcdef" in left_out
    shutil.rmtree(first)
    shutil.copytree(runs / "seed-1/run", first)
    with pytest.raises(InvarError, match="hash of the first adapters"):
        open_study(recipe, corpus_path, tmp_path / "out").run()
