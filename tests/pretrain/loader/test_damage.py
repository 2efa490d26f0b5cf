import io
import multiprocessing
from unittest import mock

import pytest
import torch
from PIL import Image

from invar import InvarError
from invar.pretrain.launch import pretrain
from invar.pretrain.loader.batches import load_batches
from invar.pretrain.logger import read_metrics
from invar.pretrain.run import Run
from tests.helpers import finish
from tests.pretrain.tools import (
    bare_shards,
    batches_of,
    final_state,
    keys_of,
    launch,
    serving,
    write_tar,
)


def scribble(folder, corpus, key):
    """A few bytes in the middle of a JPEG, which then still decodes."""
    tar = folder / f"{key.rpartition('-')[0]}.tar"
    jpeg = corpus.find(key).files["clean.jpg"]
    spoilt = jpeg[:-200] + bytes(4) + jpeg[-196:]
    Image.open(io.BytesIO(spoilt)).load()
    tar.write_bytes(tar.read_bytes().replace(jpeg, spoilt))


@pytest.mark.parametrize("error", [ConnectionResetError(104, "reset by peer"), EOFError()])
def test_a_loader_that_dies_in_the_middle_of_a_handover_is_reported(corpus, tiny, error):
    before = set(multiprocessing.active_children())
    # A real kill meets this moment only now and then.
    with mock.patch("multiprocessing.resource_sharer.DupFd.detach", side_effect=error):
        (problem,) = load_batches(
            batches_of(tiny(), corpus.folder), range(4), 1, torch.device("cpu")
        )
    assert isinstance(problem, InvarError)
    assert f"A loading process failed ({str(error) or 'EOFError'})" in str(problem)
    assert set(multiprocessing.active_children()) <= before


@pytest.mark.slow
def test_a_damaged_sample_is_named_counted_once_and_replaced(tmp_path, copy, corpus, tiny, capsys):
    sound = keys_of(tiny(), copy, steps=8)
    scribble(copy, corpus, sound[5])
    keys = keys_of(tiny(), copy, steps=8)
    assert sound[5] not in keys
    assert keys[:5] + keys[6:] == sound[:5] + sound[6:]
    pretrain(tiny({"steps": 17, "workers": 2}), [copy], tmp_path / "run")
    assert capsys.readouterr().err.count(f"Skipping damaged data: {sound[5]} in") == 1
    assert [row["damaged"] for row in read_metrics(tmp_path / "run")] == [0] + [1] * 16


@pytest.mark.parametrize(
    "fault",
    ["missing", "cut", "sidecar", pytest.param("missing from the server", marks=pytest.mark.slow)],
)
def test_a_damaged_shard_is_skipped_up_to_the_limit(tmp_path, copy, tiny, capsys, fault):
    tar = copy / "train-000001.tar"
    if fault == "cut":
        tar.write_bytes(tar.read_bytes()[:9000])
    elif fault == "sidecar":
        tar.with_suffix(".json").write_text("{")
    else:
        tar.unlink()
    with serving(copy) as (url, _):
        data = [url if "server" in fault else copy]
        with pytest.raises(InvarError, match=r"of the 32 samples .* over the limit of 5%"):
            pretrain(tiny({"steps": 8}), data, tmp_path / "run")
        pretrain(tiny({"steps": 8, "max_damaged_share": 0.35}), data, tmp_path / "run")
        assert not any("000001-" in key for key in keys_of(tiny(), *data, steps=8))
    assert "train-000001." in capsys.readouterr().err
    assert read_metrics(tmp_path / "run")[-1]["damaged"] == 10


def test_a_shard_that_is_repaired_on_its_server_is_fetched_again(tmp_path, copy, tiny):
    tar = copy / "train-000001.tar"
    content = tar.read_bytes()
    tar.write_bytes(content[:9000])
    with serving(copy) as (url, _):
        with pytest.raises(InvarError, match="Repair what is named above and resume"):
            pretrain(tiny(), [url], tmp_path / "run")
        tar.write_bytes(content)
        pretrain(tiny(), [url], tmp_path / "run")
    assert read_metrics(tmp_path / "run")[-1]["damaged"] == 0


def test_another_simulators_damage_is_counted_too(tmp_path, corpus, tiny, capsys):
    folder = tmp_path / "shards"
    bare_shards(folder, corpus, [6] * 5)
    cut = folder / "shard-001.tar"
    cut.write_bytes(cut.read_bytes()[: cut.stat().st_size // 3])
    (folder / "shard-002.tar").unlink()
    jpeg = next(corpus.samples("train", 1)).files["clean.jpg"]
    wide = io.BytesIO()
    Image.new("RGB", (90, 30)).save(wide, "JPEG")
    files = {
        "a.clean": jpeg,
        "b.clean": jpeg,
        "b.rand0": b"",
        "c.clean": jpeg,
        "c.rand0": wide.getvalue(),
    }
    write_tar(
        folder / "shard-005.tar", [(f"{name}.jpg", content) for name, content in files.items()]
    )
    config = tiny({"max_damaged_share": 0.5})
    pretrain(config, [folder / "shard-{000..005}.tar"], tmp_path / "run")
    output = capsys.readouterr().err
    for named in (
        "001.tar is cut short",
        "002.tar is missing",
        "a has no 'rand0'",
        "b.rand0.jpg is damaged",
        "c differ in shape",
    ):
        assert named in output
    assert 12 <= read_metrics(tmp_path / "run")[-1]["damaged"] <= 14


@pytest.mark.slow
def test_too_much_on_one_rank_stops_all_and_a_repair_resumes(tmp_path, copy, corpus, tiny):
    first, second = (batches_of(tiny(), copy, rank=1, ranks=2)[step].keys[0] for step in (1, 3))
    for key in (first, second):
        scribble(copy, corpus, key)
    run = tmp_path / "run"
    output = finish(launch("cpu", 2, "--data", copy, "--out", run), 1)
    assert [output.count(f"data: {key} in") for key in (first, second)] == [1, 1]
    assert output.count("invar: 2 of the 32 samples") == 1
    assert "Connection closed" not in output
    assert Run.read(run).checkpoints.latest() == 3

    saved = final_state(run)
    with pytest.raises(InvarError, match="2 of the 32"):  # the count is not forgotten
        pretrain(tiny(), [copy], run)
    torch.testing.assert_close(final_state(run), saved, atol=0, rtol=0)
    pretrain(tiny(), [corpus.folder], run)
    assert read_metrics(run)[-1]["damaged"] == 0
