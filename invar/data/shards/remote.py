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
DISTRUSTED = "distrusted"
TIMEOUT_S = 30
RETRY_WAITS_S = (0.5, 2, 8, 20)
NETWORK_ERRORS = URLError, SSLError, http.client.HTTPException, ConnectionError, TimeoutError

T = TypeVar("T")


class Missing(CorruptDataError):
    pass


def is_url(location: str) -> bool:
    return location.lower().startswith(("http://", "https://"))


def shown(location: str) -> str:
    """Without the query of a signed URL, which is a secret."""
    return location.partition("?")[0] if is_url(location) else location


def beside(location: str, name: str) -> str:
    """The file `name` in the folder at `location`."""
    folder = shown(location)
    return f"{folder.rstrip('/')}/{name}{location.removeprefix(folder)}"


def is_cached(location: str) -> bool:
    return is_url(location) or location.lower().endswith(COMPRESSED)


def version_of(location: str) -> str:
    """Text that changes when the file does. Finding it reads none of the file."""
    if is_url(location):
        names = "Content-Length", "ETag", "Last-Modified"
        return request(location, lambda reply: str([reply.headers[name] for name in names]))
    try:
        status = Path(location).stat()
    except FileNotFoundError:
        raise Missing(f"{location} is missing") from None
    return f"{Path(location).resolve()} {status.st_size} {status.st_mtime_ns}"


def local(location: str, version: str, wait: bool = True) -> Path:
    """A file to seek in. Without `wait`, another process may still be fetching it."""
    if not is_cached(location):
        return Path(location)
    return Cache("shards").file(f"{location} {version}", lambda path: _copy(location, path), wait)


def distrust(copy: Path) -> None:
    """Have the next run fetch this again, since the server's file may be repaired by then."""
    (copy.parent / DISTRUSTED).mkdir(exist_ok=True)
    (copy.parent / DISTRUSTED / copy.name).touch()


def forget_distrusted() -> None:
    for mark in Cache("shards").folder.glob(f"{DISTRUSTED}/*"):
        (mark.parent.parent / mark.name).unlink(missing_ok=True)
        mark.unlink(missing_ok=True)


def request(url: str, read: Callable[[Any], T]) -> T:
    """Only a file that is not there counts as damage. Any other failure must stop the run."""
    for wait in (*RETRY_WAITS_S, None):
        try:
            address = quote(url, safe="%/:=&?~#+!$,;'@()*[]")
            with urllib.request.urlopen(address, timeout=TIMEOUT_S) as reply:
                return read(reply)
        except HTTPError as error:
            if error.code in (404, 410):
                raise Missing(f"{shown(url)} is missing") from None
            problem, may_pass = f"HTTP {error.code}", error.code >= 500 or error.code in (408, 429)
        except (ValueError, http.client.InvalidURL):
            problem, may_pass = "it is not a valid URL", False
        except NETWORK_ERRORS as error:
            problem, may_pass = first_line(getattr(error, "reason", error)), True
        if wait is None or not may_pass:
            break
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
        if getattr(source, "length", None):  # http.client ends a broken reply in silence
            raise ConnectionError("the download was cut short")

    if is_url(location):
        request(location, save)
    else:
        with Path(location).open("rb") as file:
            save(file)


def _decompress(source: Any, file: IO[bytes]) -> None:
    """What comes before a cut is sound. After any other fault, none of it can be trusted."""
    try:
        with suppress(EOFError), gzip.open(source) as plain:
            shutil.copyfileobj(plain, file)
    except (zlib.error, gzip.BadGzipFile):
        file.truncate(0)
