"""Every command that reads a corpus takes what `invar pretrain` takes."""

import json
import lzma
import shutil

import pytest
import torch
from PIL import Image

from invar.eval.simulated import CorpusClip, open_frames
from invar.pretrain.logger import read_metrics
from invar.workflows.ablation.config import AblateConfig
from invar.workflows.ablation.scoring import StudyProbes
from tests.data.shards import servers
from tests.data.shards.tools import write_pairs
from tests.helpers import TINY, cli_refuses, run_cli
from tests.pretrain.tools import bare_shards, batches_of, write_tar

ENCODER = "--encoder", "random:test_vit"


@pytest.fixture
def published(corpus, folder):
    """The corpus in `folder`: as it is, and as compressed tars without a manifest."""
    shutil.copytree(corpus.folder, folder / "corpus")
    (folder / "bare").mkdir()
    for tar in corpus.folder.glob("*.tar"):
        content = tar.read_bytes()
        if tar.name.startswith("val"):
            (folder / "bare" / f"{tar.name}.xz").write_bytes(lzma.compress(content, preset=0))
        else:
            (folder / "bare" / tar.name).write_bytes(content)


@pytest.fixture
def real(corpus, tmp_path):
    """A recording, with a backup among its files."""
    for index, sample in enumerate(corpus.samples("train", 24)):
        path = tmp_path / f"real/episode_{index // 4}/{index}.png"
        path.parent.mkdir(parents=True, exist_ok=True)
        sample.clean().save(path)
    write_tar(tmp_path / "real/backup.tar", [("0.png", b"")])
    return tmp_path / "real"


def holds(folder, *secrets):
    """The files that hold any of these, in their names or their content."""
    files = [path for path in folder.rglob("*") if path.is_file()]
    return [x for x in files if any(s.encode() in bytes(x) + x.read_bytes() for s in secrets)]


@pytest.mark.slow
def test_forked_loaders_train_from_every_store_and_record_no_secret(
    published, corpus, tiny, s3, gs, hf, web, folder, tmp_path
):
    bare_shards(folder / "a", corpus, [3])
    bare_shards(folder / "b", corpus, [3])
    s3.publish()
    command = "pretrain", "--config", TINY, "--steps", 3, "--data"
    local = folder / "corpus", corpus.folder, folder / "a", folder / "b"
    run_cli(*command, *local, "--out", tmp_path / "local")
    urls = f"{s3.url}/corpus", f"{web.url}/corpus?sig=url-secret", f"{gs.url}/a", f"{hf.url}/b"
    output = run_cli(*command, *urls, "--workers", 2, "--out", tmp_path / "run")
    losses = [[row["loss"] for row in read_metrics(tmp_path / name)] for name in ("local", "run")]
    assert losses[0] == losses[1]
    secrets = "url-secret", "cdn-secret", "dummy-secret", servers.HF_TOKEN, servers.AWS_KEY
    assert not any(secret in output for secret in secrets)
    assert holds(tmp_path / "run", *secrets) + holds(tmp_path / "cache", *secrets) == []
    assert holds(tmp_path / "run", f"{s3.url}/corpus")

    renewed = [url.replace("url-secret", "renewed") for url in urls]
    assert "already finished" in run_cli(*command, *renewed, "--out", tmp_path / "run")


def test_xz_shards_give_the_batches_of_plain_ones(corpus, tiny, folder, clock):
    bare_shards(folder, corpus, [2, 2])
    plain = batches_of(tiny(), folder)[0]
    tar = folder / "shard-001.tar"
    tar.with_suffix(".tar.xz").write_bytes(lzma.compress(tar.read_bytes(), preset=0))
    tar.unlink()
    assert torch.equal(batches_of(tiny(), folder)[0].student, plain.student)


def test_inspect_counts_and_draws_the_same_in_every_form(published, corpus, web, folder, tmp_path):
    def inspect(name, *arguments):
        output = run_cli("inspect", *arguments, "--sheet", tmp_path / name)
        counts = [line for line in output.splitlines() if line.split()[0] in ("split", "camera")]
        return [sorted(line.replace(",", "").split()) for line in counts], (
            tmp_path / name
        ).read_bytes()

    expected = inspect("local.png", corpus.folder)
    assert len(expected[0]) == 2
    assert inspect("web.png", f"{web.url}/corpus?sig=a") == expected
    assert inspect("shell.png", *sorted((folder / "bare").iterdir())) == expected
    assert "need one corpus" in cli_refuses("inspect", folder / "bare", "--redraw", 1)


def test_inspect_takes_split_patterns_and_foreign_records(folder, clock, tmp_path):
    write_pairs(folder / "train-0.tar", [1, 2])
    Image.new("RGB", (8, 8)).save(tmp_path / "a.png")
    png = (tmp_path / "a.png").read_bytes()
    records = b"not JSON", b'{"mask_ids": 3, "camera": "top", "success": [1], "robot": [2]}'
    files = [(f"{i}.{x}.png", png) for i in range(2) for x in ("clean", "rand0", "seg")]
    write_tar(folder / "dev-0.tar", files + [(f"{i}.json", x) for i, x in enumerate(records)])
    assert "--data.val" in cli_refuses("inspect", folder)
    output = run_cli("inspect", folder, "--data.val", "dev-*", "--sheet", tmp_path / "sheet.png")
    assert "val 2" in output
    assert "top 1" in output
    write_tar(tmp_path / "single.tar", [("0.jpg", b"")])
    assert "names like '0.jpg'" in cli_refuses("inspect", tmp_path / "single.tar")


@pytest.mark.slow
def test_patch_matching_scores_the_same_in_every_form(published, corpus, web, folder, tmp_path):
    def score(name, *data):
        flags = "--split", "val", "--pairs", 4, "--json", tmp_path / name
        output = run_cli("eval", "patch-matching", *ENCODER, *flags, "--data", *data)
        return json.loads((tmp_path / name).read_text()), output

    expected, _ = score("local.json", corpus.folder)
    assert score("web.json", f"{web.url}/corpus?sig=a")[0] == expected
    assert web.log.downloads == ["manifest.json", "val-000000.json", "val-000000.tar"]
    bare, _ = score("bare.json", folder / "bare")
    assert bare | {"inputs": None} == expected | {"inputs": None}

    bare_shards(folder / "plain", corpus, [4])
    result, output = score("plain.json", f"{web.url}/plain/shard-000.tar", "--data.val", "shard-*")
    assert result["unmasked_pairs"] == 4
    assert result["patches"] > expected["patches"]
    assert "4 have no mask" in output


def test_simulated_frames_are_the_same_in_every_form(published, corpus, web, folder, real):
    def clips(location):
        return sorted((x.episode, x.camera, x.count) for x in open_frames(location).clips)

    for location in (f"{web.url}/corpus", folder / "bare", folder / "bare/*"):
        assert clips(location) == clips(corpus.folder)
    for location in (real, real / "episode_0/0.png", real / "*/*.png"):
        assert not isinstance(open_frames(location).clips[0], CorpusClip)


@pytest.mark.slow
@pytest.mark.parametrize(
    "command",
    [
        "eval ood --encoder random:test_vit --size 64 --frames 10 --json {out}/result.json",
        "eval figures --encoder random:test_vit --size 64 --frames 1 --out {out}",
        "eval gap --encoder random:test_vit --size 64 --frames 10 --out {out}",
        "calibrate camera --no-plate --out {out}/camera.json",
    ],
    ids=lambda command: command.split()[1],
)
def test_each_command_with_simulated_frames_takes_signed_bare_shards(
    command, corpus, web, folder, real, tmp_path
):
    bare_shards(folder, corpus, [6, 6])
    url = f"{web.url}/shard-{{000..001}}.tar?sig=url-secret//"
    words = [word.format(out=tmp_path / "out") for word in command.split()]
    output = run_cli(*words, "--real", real, "--sim", url)
    assert sorted(web.log.downloads) == ["shard-000.tar", "shard-001.tar"]
    assert all(request.path.endswith("url-secret//") for request in web.log.requests)
    assert "url-secret" not in output
    assert list((tmp_path / "out").glob("*.json"))
    assert holds(tmp_path / "out", "url-secret") == []


def test_int8_calibrates_on_a_signed_remote_corpus(published, corpus, web, tmp_path):
    def export(name, data):
        run_cli("export", "random:test_vit", "--out", tmp_path / name, "--onnx", 32, "--int8", data)
        return (tmp_path / name / "onnx/32x32-int8.onnx").read_bytes()

    assert export("web", f"{web.url}/corpus?sig=url-secret") == export("local", corpus.folder)
    assert holds(tmp_path / "web", "url-secret") == []


def test_an_ablation_scores_a_remote_corpus(published, corpus, web):
    def inputs(unseen):
        config = AblateConfig(unseen=str(unseen), variants={"base": {}}, teraflops=1)
        return StudyProbes(config, 16, ()).inputs

    assert inputs(f"{web.url}/corpus?sig=a") == inputs(corpus.folder)
