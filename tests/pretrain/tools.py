"""What the tests of training share."""

import functools
import io
import json
import tarfile
import threading
from contextlib import contextmanager
from http.server import SimpleHTTPRequestHandler, ThreadingHTTPServer

import pytest
import torch

from invar.encoder.loading import load_backbone
from invar.pretrain.build import build_method
from invar.pretrain.distributed.engine import Engine
from invar.pretrain.loader.batches import BatchDataset
from invar.pretrain.loader.sources import open_data
from invar.pretrain.logger import read_metrics
from invar.pretrain.run import Run
from tests.helpers import ROOT, TINY, finish, start
from tests.pretrain import processes

# Every term at once, with an EMA teacher, and a batch that two or three ranks share unevenly.
EVERYTHING = {
    "teacher.momentum": "0.9",
    "loss.prototype": "{prototypes: 64, hidden: 32, bottleneck: 16, init_crops: 16}",
    "views.student": "[{size: 48, aligned: true}, {size: 48, aligned: true}, {count: 2, size: 32}]",
    "batch_size": "7",
    "checkpoint_every": "3",
}
PRETRAIN = ROOT / "train/pretrain.py", "--config", TINY
NO_GPU = {"CUDA_VISIBLE_DEVICES": ""}


def flags(overrides):
    return [f"--{name.replace('_', '-')}={value}" for name, value in overrides.items()]


def launch(config, ranks, *arguments, env=NO_GPU, script=PRETRAIN):
    """A real `accelerate launch` with one of the configs in launch/."""
    return start(
        *("launch", "--config_file", ROOT / f"launch/{config}.yaml", "--num_processes", ranks),
        *("--main_process_ip", "127.0.0.1", "--main_process_port", processes.free_port()),
        *(*script, *arguments),
        program="accelerate",
        env=env,
    )


def job(corpus, out, overrides, resume_from=None):
    """A run for `launch_jobs`. It may go on from a copy of a run, less its last checkpoint."""
    arguments = ["--config", TINY, "--data", corpus.folder, *flags(overrides)]
    return {"arguments": arguments, "out": out, "resume_from": resume_from}


def launch_jobs(config, ranks, jobs, folder):
    """Make several runs in one launch, whose imports cost more than they do. Returns the output."""
    (folder / "jobs.json").write_text(json.dumps(jobs, default=str))
    return finish(launch(config, ranks, folder / "jobs.json", script=[processes.__file__]))


def final_state(path):
    checkpoints = Run.read(path).checkpoints
    return checkpoints.load(checkpoints.latest())


def assert_same_run(path, reference, atol=5e-5):
    """Up to rounding, which depends on the order in which gradients are summed."""
    rows = read_metrics(path)
    expected = read_metrics(reference)
    for name in ("step", "loss", "grad_norm", "teacher_entropy", "prototypes_used", "drift"):
        assert [row[name] for row in rows] == pytest.approx(
            [r[name] for r in expected], rel=2e-3
        ), name
    state = final_state(path)
    expected = final_state(reference)
    torch.testing.assert_close(state["terms"], expected["terms"], atol=atol, rtol=0)
    torch.testing.assert_close(state["teacher"], expected["teacher"], atol=4 * atol, rtol=0)
    torch.testing.assert_close(state["optimizer"], expected["optimizer"], atol=1e-3, rtol=0.02)


def batches_of(config, *data, rank=0, ranks=1):
    return BatchDataset(open_data(data, config).sources, config, rank, ranks)


def keys_of(config, *data, steps):
    batches = batches_of(config, *data)
    return [key for step in range(steps) for key in batches[step].keys]


def method_for(config, vit=None, compositor=None, on_cuda=False):
    """The method, with any head initialized from noise."""
    vit = vit or load_backbone(config.backbone).vit
    tokens = torch.randn(16, vit.embed_dim, generator=torch.Generator().manual_seed(0))
    return build_method(vit, Engine(config, on_cuda), tokens, None, compositor)


def write_tar(path, files, mode="w"):
    """As another simulator would, from (name, bytes)."""
    path.parent.mkdir(parents=True, exist_ok=True)
    with tarfile.open(path, mode) as tar:
        for name, content in files:
            member = tarfile.TarInfo(name)
            member.size = len(content)
            tar.addfile(member, io.BytesIO(content))
    return path


def bare_shards(folder, corpus, counts):
    """Shards of this many pairs each, with two images a pair and nothing else. Returns the keys."""
    samples = corpus.samples("train", sum(counts))
    keys = []
    for index, count in enumerate(counts):
        files = []
        for _ in range(count):
            key = f"{folder.name}{len(keys)}"
            keys.append(key)
            sample = next(samples)
            mark = str(
                folder
            ).encode()  # After the JPEG's end, so that no two folders share a pair.
            files += [(f"{key}.{x}", sample.files[x] + mark) for x in ("clean.jpg", "rand0.jpg")]
        write_tar(folder / f"shard-{index:03d}.tar", files)
    return keys


class Quiet(SimpleHTTPRequestHandler):
    def log_message(self, *_):
        self.server.paths.append(self.path)


@contextmanager
def serving(folder, handler=Quiet):
    """Yields the folder's URL, and the list of paths that have been asked for."""
    with ThreadingHTTPServer(
        ("127.0.0.1", 0), functools.partial(handler, directory=folder)
    ) as server:
        server.paths = []
        server.handle_error = lambda *_: None
        threading.Thread(target=server.serve_forever, args=(0.02,), daemon=True).start()
        try:
            yield f"http://127.0.0.1:{server.server_port}", server.paths
        finally:
            server.shutdown()
