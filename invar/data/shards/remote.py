"""Shards that are behind a URL or compressed, as plain files in a cache that a machine shares."""

import gzip
import http.client
import shutil
import time
import urllib.request
import zlib
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path
from ssl import SSLError
from typing import IO, Any, TypeVar
from urllib.error import HTTPError, URLError
from urllib.parse import quote

from invar._utils.cache import Cache
from invar.data.shards import CorruptDataError
from invar.errors import InvarError, first_line

COMPRESSED = (".tar.gz", ".tgz")
STALE_MARKS = "distrusted"
TIMEOUT_S = 30
RETRY_WAITS_S = (0.5, 2, 8, 20)
NETWORK_ERRORS = URLError, SSLError, http.client.HTTPException, ConnectionError, TimeoutError

T = TypeVar("T")


class MissingDataError(CorruptDataError):
    """A file is not on the disk or the server."""


def is_url(location: str) -> bool:
    return location.lower().startswith(("http://", "https://"))


def shown(location: str) -> str:
    """The location as it may be printed: without a signed URL's query, which is a secret."""
    return location.partition("?")[0] if is_url(location) else location


def beside(location: str, name: str) -> str:
    """The file `name` in the folder at `location`."""
    folder = shown(location)
    return f"{folder.rstrip('/')}/{name}{location.removeprefix(folder)}"


def is_cached(location: str) -> bool:
    """Whether this file is read through a copy in the cache."""
    return is_url(location) or location.lower().endswith(COMPRESSED)


def version_of(location: str) -> str:
    """Text that changes when the file does. Finding it reads none of the file."""
    if is_url(location):
        names = "Content-Length", "ETag", "Last-Modified"
        return request(location, lambda reply: str([reply.headers[name] for name in names]))
    try:
        status = Path(location).stat()
    except FileNotFoundError:
        raise MissingDataError(f"{location} is missing") from None
    # A copy can keep a file's size and mtime, but not its ctime.
    return f"{Path(location).resolve()} {status.st_size} {status.st_mtime_ns} {status.st_ctime_ns}"


def local(location: str, version: str, wait: bool = True) -> Path:
    """A plain local file with this content. Without `wait`, it may still be downloading."""
    if not is_cached(location):
        return Path(location)
    return Cache("shards").file(f"{location} {version}", lambda path: _copy(location, path), wait)


def mark_stale(copy: Path) -> None:
    """Have the next run fetch this again, since the server's file may be repaired by then."""
    (copy.parent / STALE_MARKS).mkdir(exist_ok=True)
    (copy.parent / STALE_MARKS / copy.name).touch()


def delete_stale() -> None:
    for mark in Cache("shards").folder.glob(f"{STALE_MARKS}/*"):
        (mark.parent.parent / mark.name).unlink(missing_ok=True)
        mark.unlink(missing_ok=True)


def request(url: str, read: Callable[[Any], T]) -> T:
    """Fetch with retries. Only a missing file counts as damage; any other failure stops the run."""
    for wait in (*RETRY_WAITS_S, 0):
        try:
            address = quote(url, safe="%/:=&?~#+!$,;'@()*[]")
            with urllib.request.urlopen(address, timeout=TIMEOUT_S) as reply:
                return read(reply)
        except HTTPError as error:
            if error.code in (404, 410):
                raise MissingDataError(f"{shown(url)} is missing") from None
            problem = f"HTTP {error.code}"
            if error.code < 500 and error.code not in (408, 429):
                break
        except (ValueError, http.client.InvalidURL):
            problem = "it is not a valid URL"
            break
        except NETWORK_ERRORS as error:
            problem = first_line(getattr(error, "reason", error))
        time.sleep(wait)
    raise InvarError(
        f"{shown(url)} cannot be fetched ({problem}). Check the address and the network, and run "
        "the same command again."
    )


def _copy(location: str, target: Path) -> None:
    def save(source: Any) -> None:
        with target.open("wb") as file:
            if shown(location).lower().endswith(COMPRESSED):
                _decompress(source, file)
                source.read()
            else:
                shutil.copyfileobj(source, file)
        if getattr(source, "length", None):  # http.client ends a broken reply silently.
            raise ConnectionError("the download was cut short")

    if is_url(location):
        request(location, save)
    else:
        with Path(location).open("rb") as file:
            save(file)


def _decompress(source: Any, file: IO[bytes]) -> None:
    """Keep what comes before a cut. After any other fault, none of the data can be trusted."""
    try:
        with suppress(EOFError), gzip.open(source) as plain:
            shutil.copyfileobj(plain, file)
    except (zlib.error, gzip.BadGzipFile):
        file.truncate(0)
