"""Telling a compressed shard by its first bytes, and decompressing it."""

import bz2
import gzip
import lzma
import re
import tarfile
import zlib
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path
from typing import Any

from invar._utils.cache import cache_limit
from invar.errors import InvarError

CHUNK_BYTES = 2**20
MAGIC = {
    "gzip": (b"\x1f\x8b",),
    "bzip2": (b"BZh",),
    "xz": (b"\xfd7zXZ\0",),
    "lzma": (b"\x5d\0\0",),
    "zstd": (b"\x28\xb5\x2f\xfd", b"\x50\x2a\x4d\x18"),
    "lz4": (b"\x04\x22\x4d\x18",),
    "lzip": (b"LZIP",),
    "lzop": (b"\x89LZO",),
    "compress": (b"\x1f\x9d",),
    "zip": (b"PK\x03\x04",),
    "7z": (b"7z\xbc\xaf",),
}
OPENERS: dict[str, Callable[[Path], Any]] = {
    "gzip": gzip.open,
    "bzip2": bz2.open,
    "xz": lzma.open,
    "lzma": lzma.open,
}
# Names only choose the shards among a folder's files. Those that we cannot read are then refused.
_SHARD_NAME = re.compile(
    r".*\.(tar(\.(gz|gzip|bz2?|xz|lzma|zstd?|lz[4o]?|z|br|sz|zip|7z))?|t(gz|bz2?|xz|lz4?|zst))",
    re.IGNORECASE | re.DOTALL,
)


def is_shard_name(name: str) -> bool:
    return bool(_SHARD_NAME.fullmatch(name))


def detect(path: Path) -> str | None:
    """The file's format: "tar", a key of `MAGIC`, or None."""
    with path.open("rb") as file:
        start = file.read(tarfile.BLOCKSIZE)
    # A tar begins with a file's name, which may spell anything, so its checksum is tried first.
    with suppress(tarfile.HeaderError):
        tarfile.TarInfo.frombuf(start, "utf-8", "replace")
        return "tar"
    return next((kind for kind, magic in MAGIC.items() if start.startswith(magic)), None)


def decompress(source: Path, kind: str, target: Path, name: str) -> None:
    """Keep what comes before a cut. After any other fault, none of the data can be trusted."""
    if kind not in OPENERS:
        raise InvarError(
            f"{name} is compressed with {kind}, which cannot be read. Unpack it to a plain tar, or "
            "compress it with gzip, bzip2 or xz."
        )
    with OPENERS[kind](source) as plain, target.open("wb") as file:
        try:
            while chunk := plain.read1(CHUNK_BYTES):
                file.write(chunk)
                if file.tell() > cache_limit():
                    raise InvarError(
                        f"{name} unpacks to more than the cache's {cache_limit() / 1e9:.3g} GB. "
                        "Set INVAR_CACHE_GB higher, or use smaller shards."
                    )
        except EOFError:
            pass
        except (zlib.error, lzma.LZMAError, OSError) as error:
            if getattr(error, "errno", None):  # It is the disk that failed, and not the data.
                raise
            file.truncate(0)
