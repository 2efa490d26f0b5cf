"""Small shards that need no renderer."""

import io
import tarfile

from PIL import Image

from invar.data.shards import Corpus, Sample, write_shard
from invar.data.shards.opening import open_corpus


def pair(key, shade):
    buffer = io.BytesIO()
    Image.new("L", (8, 8), shade).save(buffer, "PNG")
    return Sample(key, {"clean.png": buffer.getvalue(), "rand0.png": buffer.getvalue()})


def write_pairs(path, shades, mode="w"):
    """A tar without a manifest, whose pairs' keys are their shades."""
    path.parent.mkdir(parents=True, exist_ok=True)
    with tarfile.open(path, mode) as tar:
        for shade in shades:
            for name, content in pair(str(shade), shade).files.items():
                member = tarfile.TarInfo(f"{shade}.{name}")
                member.size = len(content)
                tar.addfile(member, io.BytesIO(content))
    return path


def write_corpus(folder, shades):
    """A corpus with a manifest, and one pair in each shard."""
    stats = {"rejected": {}, "cpu_seconds": 1}
    shards = [
        write_shard(folder, f"train-{shade}", "train", [pair(str(shade), shade)], stats)
        for shade in shades
    ]
    Corpus(folder, {"seed": 0}, {"inputs": {}}, len(shards), shards).write_manifest()
    return folder


def shades_of(*arguments):
    """The shade of each training pair, read from its pixels."""
    corpus = open_corpus([str(argument) for argument in arguments])
    return sorted(sample.clean().getpixel((0, 0))[0] for sample in corpus.samples("train", 1000))
