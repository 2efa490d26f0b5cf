"""Shards that are behind a URL or compressed, as plain files in a cache that a machine shares."""

from dataclasses import dataclass
from pathlib import Path

from invar._utils.cache import Cache
from invar.data.shards import CorruptDataError, Sample, Shard, compression, filesystems, urls
from invar.data.shards.retries import MissingDataError

STALE_MARKS = "distrusted"


@dataclass(frozen=True)
class ShardFile:
    """One version of a local or remote file."""

    location: str
    version: str
    """Text that changes when the file does."""
    is_cached: bool
    """Whether it is read through a copy in the cache."""

    @classmethod
    def find(cls, location: str) -> "ShardFile":
        """The file as it is now. This downloads nothing."""
        if urls.is_url(location):
            return cls(location, filesystems.version(location), is_cached=True)
        path = Path(location)
        try:
            status = path.stat()
        except FileNotFoundError:
            raise MissingDataError(f"{location} is missing") from None
        # A copy can keep a file's size and mtime, but not its ctime.
        version = f"{path.resolve()} {status.st_size} {status.st_mtime_ns} {status.st_ctime_ns}"
        return cls(location, version, compression.detect(path) in compression.MAGIC)

    @property
    def key(self) -> str:
        """Its name in the cache. It leaves out a signature, so that a new one finds the copy."""
        return f"{urls.shown(self.location)} {self.version}"

    def local(self, wait: bool = True) -> Path:
        """A plain local file with this content. Without `wait`, it may still be downloading."""
        if not self.is_cached:
            return Path(self.location)
        return Cache("shards").file(self.key, self._copy, wait)

    def _copy(self, target: Path) -> None:
        is_remote = urls.is_url(self.location)
        if is_remote:
            filesystems.download(self.location, target)
        source = target if is_remote else Path(self.location)
        kind = compression.detect(source)
        if kind not in compression.MAGIC:
            return
        plain = target.with_suffix(".plain")
        try:
            compression.decompress(source, kind, plain, urls.shown(self.location))
            plain.replace(target)
        finally:
            plain.unlink(missing_ok=True)


def listed_file(folder: str, shard: Shard, suffix: str = "tar") -> ShardFile:
    """The tar or the sidecar of a shard that a manifest lists, whose hash is its version."""
    location = urls.beside(folder, f"{shard.name}.{suffix}")
    return ShardFile(location, shard.sha256, urls.is_url(folder))


def read_listed(folder: str, shard: Shard, index: int) -> Sample:
    """Read a sample of a local or remote corpus that has a manifest."""
    sidecar = listed_file(folder, shard, "json").local()
    tar = listed_file(folder, shard).local()
    try:
        return shard.read_from(tar, sidecar, index)
    except CorruptDataError:
        if urls.is_url(folder):
            mark_stale(tar)
            mark_stale(sidecar)
        raise


def mark_stale(copy: Path) -> None:
    """Have the next run fetch this again, since the server's file may be repaired by then."""
    (copy.parent / STALE_MARKS).mkdir(exist_ok=True)
    (copy.parent / STALE_MARKS / copy.name).touch()


def delete_stale() -> None:
    for mark in Cache("shards").folder.glob(f"{STALE_MARKS}/*"):
        (mark.parent.parent / mark.name).unlink(missing_ok=True)
        mark.unlink(missing_ok=True)
