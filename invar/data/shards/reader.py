"""The one reader of samples, for our shards and for other people's tars.

Only the way a sample is located differs: by a sidecar in shard.py, or by a scan in index.py. This
is our own code because exact resume needs random access, which WebDataset's streams do not give.
"""

from collections.abc import Mapping, Sequence
from typing import IO, NamedTuple

from invar.data.shards.sample import CorruptDataError, Sample

Spans = Mapping[str, Sequence[int]]  # each file's offset and size, by what follows the key


class SampleLocation(NamedTuple):
    """Where a sample's files lie in a tar, and the CRC-32 of their content."""

    key: str
    spans: Spans
    crc32: int


def read_sample(tar: IO[bytes], location: SampleLocation, tar_name: str) -> Sample:
    """Read a sample and check its CRC, because a JPEG with a few wrong bytes still decodes."""
    sample = read_unchecked(tar, location.key, location.spans)
    if not sample.files or sample.checksum != location.crc32:
        raise CorruptDataError(f"{location.key} in {tar_name} is damaged")
    return sample


def read_unchecked(tar: IO[bytes], key: str, spans: Spans) -> Sample:
    files = {}
    for name, (offset, size) in spans.items():
        tar.seek(offset)
        files[name] = tar.read(size)
    return Sample(key, files)
