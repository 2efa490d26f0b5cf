"""Write the fixtures of test_compatibility.py, with the code of commit 692b614.

    mkdir OLD && git archive 692b614 | tar -x -C OLD
    PYTHONPATH=OLD python tests/release/make_fixtures.py NEW_FOLDER

The imports below are that commit's. Never write the stored fixtures again to make a test pass.
"""

import gzip
import hashlib
import json
import os
import shutil
import sys
from pathlib import Path

import numpy as np
import timm
import torch
from invar.corpus import Corpus
from safetensors.torch import load, save, save_file

import invar
from invar.cli import main as run_cli

RECIPE = str(Path(__file__).resolve().with_name("recipe.yaml"))
STOPPED_AT = 3
POLICY = Path("policy/policy.json")
HEAD = Path("policy/head.safetensors")


def run(command):
    run_cli([*command.split(), "--config", RECIPE])


def write_backbone(folder):
    """A tiny ViT. It is stored, since a seed gives slightly different weights on each processor."""
    model_args = {"img_size": 32, "patch_size": 8, "embed_dim": 16, "depth": 2}
    torch.manual_seed(0)
    vit = timm.create_model("test_vit", num_classes=0, **model_args)
    folder.mkdir()
    save_file(vit.state_dict(), folder / "model.safetensors")
    config = {"architecture": "test_vit", "model_args": model_args}
    config["pretrained_cfg"] = {"license": "apache-2.0"}
    (folder / "config.json").write_text(json.dumps(config, indent=2) + "\n")


def read_rows(path):
    return [json.loads(line) for line in Path(path).read_text().splitlines()]


def features_of(encoder, frames):
    features = invar.load(encoder)(frames)
    return {"cls": features.cls.tolist(), "patches": features.patches.tolist()}


def rewind_run():
    """Leave the run as a kill after its first checkpoint would have."""
    shutil.rmtree(max(Path("run/checkpoints").glob("step-*")))
    shutil.rmtree("run/tensorboard")  # Its file's name holds the machine's.
    lines = Path("run/metrics.jsonl").read_text().splitlines(keepends=True)
    Path("run/metrics.jsonl").write_text("".join(lines[:STOPPED_AT]))


def prune_head():
    """The head's MLP always takes 4 MB. With 1% of those weights left, the file compresses well."""
    state = load(HEAD.read_bytes())
    for weight in state.values():
        if weight.numel() > 100_000:
            weight[weight.abs() < weight.abs().quantile(0.99)] = 0
    HEAD.write_bytes(save(state))
    record = json.loads(POLICY.read_text())
    record["chosen"]["weights"] = hashlib.sha256(HEAD.read_bytes()).hexdigest()[:16]
    POLICY.write_text(json.dumps(record, indent=2) + "\n")


def make_paths_relative():
    """Records name their inputs by absolute paths, which no hash covers."""
    for path in Path().rglob("*"):
        if path.suffix in (".json", ".md", ".yaml"):
            path.write_text(path.read_text().replace(f"{Path.cwd()}/", ""))


def main():
    Path(sys.argv[1]).mkdir()
    os.chdir(sys.argv[1])
    write_backbone(Path("backbone"))
    run("render --out corpus")
    run("pretrain --data corpus --out run")
    run_cli(["export", "run", "--checkpoint", "last", "--out", "encoder"])
    run("policy demos --out demos")
    run("policy train --data demos --encoder encoder --out policy")
    prune_head()
    run("policy rollout --policy policy --out rollout")
    steps = read_rows("run/metrics.jsonl")
    rewind_run()
    run_cli(["export", "run", "--checkpoint", "last", "--out", "halfway"])

    corpus = Corpus.open(Path("corpus"))
    policy = invar.load_policy("policy")
    pose_size = json.loads(POLICY.read_text())["head"]["proprioception"]
    # NumPy keeps the streams of RandomState the same in every release.
    stream = np.random.RandomState(0)
    frames = stream.randint(0, 256, (len(policy.cameras), 30, 30, 3), np.uint8)
    pose = stream.uniform(-0.5, 0.5, pose_size)
    np.savez("inputs.npz", frames=frames, pose=pose)
    expected = {
        "fingerprint": corpus.fingerprint,
        "checksums": {
            sample.key: sample.checksum
            for split in ("train", "val", "test")
            for sample in corpus.samples(split, corpus.count(split))
        },
        "losses": [{k: v for k, v in row.items() if k.startswith("loss")} for row in steps],
        "features": features_of("encoder", frames[0]),
        "halfway_features": features_of("halfway", frames[0]),
        "actions": policy(dict(zip(policy.cameras, frames, strict=True)), pose).tolist(),
        "rollout": json.loads(Path("rollout/result.json").read_text())["episodes"],
    }
    Path("expected.json").write_text(json.dumps(expected) + "\n")
    other_actions = policy(dict(zip(policy.cameras, 255 - frames, strict=True)), pose)
    print("Other frames move the actions by", np.abs(other_actions - expected["actions"]).max())
    Path(f"{HEAD}.gz").write_bytes(gzip.compress(HEAD.read_bytes(), mtime=0))
    HEAD.unlink()
    shutil.rmtree("halfway")
    shutil.rmtree("rollout")
    make_paths_relative()


if __name__ == "__main__":
    main()
