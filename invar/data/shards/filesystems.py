"""Asking for, listing and downloading remote files, through fsspec.

Each scheme's class is named here. fsspec's own `open` is never used, since it lets a URL choose any
installed protocol, or a chain of them.
"""

import os
from collections.abc import Awaitable, Callable
from functools import cache, partial
from pathlib import Path
from typing import TYPE_CHECKING, Any
from urllib.parse import quote

from invar.data.shards import urls
from invar.data.shards.retries import MissingDataError, ReplyError, with_retries
from invar.errors import InvarError, require_extras

if TYPE_CHECKING:
    from aiohttp import ClientRequest, ClientResponse

TIMEOUT_S = 30
# The fields by which the backends tell one version of a file from another.
VERSION_FIELDS = ("size", "ETag", "Last-Modified", "generation", "blob_id", "xet_hash")

Send = Callable[["ClientRequest"], Awaitable["ClientResponse"]]


def version(url: str) -> str:
    """Text that changes when the file does, and not when its URL is signed again."""

    def request() -> dict[str, Any]:
        filesystem, path = _locate(url)
        if urls.scheme(url) in urls.WEB:
            return filesystem.info(path, middlewares=_web_middlewares())
        return filesystem.info(path)

    info = with_retries(url, request)
    if info["type"] != "file":
        raise MissingDataError(f"{urls.shown(url)} is missing")
    return str([*map(info.get, VERSION_FIELDS), *urls.selectors(url)])


def download(url: str, target: Path, max_bytes: float = float("inf")) -> None:
    """Write the whole file to `target`. A download that breaks starts again."""

    def check_size(size: int | None, received: int) -> None:
        if max(size or 0, received) > max_bytes:
            raise InvarError(f"{urls.shown(url)} has over {max_bytes:.0f} bytes. Check the URL.")

    def request() -> None:
        filesystem, path = _locate(url)
        from fsspec.callbacks import Callback

        options: dict[str, Any] = {"callback": Callback(hooks={"size": check_size})}
        if urls.scheme(url) == "hf":
            # The Hub's own download draws progress bars, and quotes its CDN's signed URLs.
            filesystem, path = _locate(filesystem.url(path))
        if urls.scheme(url) == "gs":
            options["concurrency"] = 1  # Otherwise a download costs two more requests.
        elif urls.scheme(url) != "s3":
            options["middlewares"] = _web_middlewares()
        filesystem.get_file(path, str(target), **options)

    with_retries(url, request)


def list_files(folder: str) -> list[str]:
    """The relative names of the files in a folder of a store, at any depth."""

    def request() -> list[str]:
        filesystem, path = _locate(folder)
        root = f"{path.rstrip('/')}/"
        return sorted(x.removeprefix(root) for x in filesystem.find(path) if x.startswith(root))

    return with_retries(folder, request)


def _locate(url: str) -> tuple[Any, str]:
    """The file system of a URL, and the path to give it."""
    urls.check(url)
    scheme = urls.scheme(url)
    if scheme in urls.WEB:
        # What is escaped already must stay as it is, or a signature would no longer match.
        return _filesystem("http", os.getpid()), quote(url, safe="%/:=&?~#+!$,;'@()*[]")
    return _filesystem(scheme, os.getpid()), url.partition("://")[2]


@cache
def _filesystem(scheme: str, process: int) -> Any:
    """A forked loader needs its own. It keeps its parent's too, whose sockets must stay open."""
    require_extras(scheme if scheme in ("s3", "gs") else "remote")
    import aiohttp
    import fsspec.config

    uncached: dict[str, Any] = {"skip_instance_cache": True, "use_listings_cache": False}
    timeout = aiohttp.ClientTimeout(sock_connect=TIMEOUT_S, sock_read=TIMEOUT_S)
    session = {"timeout": timeout, "trust_env": True}  # That brings proxies and ~/.netrc.
    if scheme == "s3":
        from s3fs import S3FileSystem

        configured = fsspec.config.conf.get("s3", {}).get("config_kwargs", {})
        once = {"retries": {"total_max_attempts": 1}}
        filesystem = S3FileSystem(config_kwargs=configured | once, **uncached)
        filesystem.retries = 1
        return filesystem
    if scheme == "gs":
        from gcsfs.core import GCSFileSystem  # The package's default adds experimental gRPC calls.

        session["middlewares"] = (partial(_raise_refusals, passed=404),)  # It handles that itself.
        # It gives each request a timeout of its own, which replaces the session's.
        return GCSFileSystem(
            access="read_only", requests_timeout=timeout, session_kwargs=session, **uncached
        )
    if scheme == "hf":
        from huggingface_hub import HfFileSystem

        # It keeps its listings, so that a folder of shards costs one call of the Hub's quota.
        return HfFileSystem(skip_instance_cache=True, max_workers=1)
    from fsspec.implementations.http import HTTPFileSystem

    session["requote_redirect_url"] = False
    return HTTPFileSystem(encoded=True, client_kwargs=session, **uncached)


async def _raise_refusals(
    request: "ClientRequest", send: Send, passed: int = 0
) -> "ClientResponse":
    """Keep a refusal's headers, which the backends drop, and keep them from retrying it at once."""
    response = await send(request)
    if response.status >= 400 and response.status != passed:
        response.close()
        raise ReplyError(response.status, response.headers)
    return response


async def _add_hub_token(request: "ClientRequest", send: Send) -> "ClientResponse":
    """This sees each hop of a redirect, so the token goes to the Hub and never to its CDN."""
    from huggingface_hub import constants
    from yarl import URL

    if request.url.origin() == URL(constants.ENDPOINT).origin():
        from huggingface_hub.utils import build_hf_headers

        if authorization := build_hf_headers().get("authorization"):
            request.headers["Authorization"] = authorization
    return await send(request)


def _web_middlewares() -> tuple[Any, ...]:
    """The steps of one attempt. fsspec follows a failed HEAD with a GET, even if told to wait."""
    told_to_wait: list[ReplyError] = []

    async def send_unless_waiting(request: "ClientRequest", send: Send) -> "ClientResponse":
        if told_to_wait:
            raise told_to_wait[0]
        try:
            return await send(request)
        except ReplyError as reply:
            if reply.is_transient and reply.wait_s is not None:
                told_to_wait.append(reply)
            raise

    return send_unless_waiting, _raise_refusals, _add_hub_token
