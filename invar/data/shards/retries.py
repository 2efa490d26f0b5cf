"""Trying a request again, for as long as the server asks us to wait.

Each fsspec backend has a policy of its own, and most ignore Retry-After, so this one replaces them.
"""

import errno
import os
import re
import time
from collections.abc import Callable, Iterator, Mapping
from contextlib import suppress
from dataclasses import dataclass
from email.utils import parsedate_to_datetime
from typing import TypeVar

from invar._utils.progress import console
from invar.data.shards import urls
from invar.data.shards.sample import CorruptDataError
from invar.errors import InvarError

RETRY_WAITS_S = (0.5, 2, 8, 20)
PATIENCE_S = 16 * 60  # for one request: three of the Hub's 5-minute windows
_DISK_ERRORS = (errno.ENOSPC, errno.EDQUOT, errno.EFBIG, errno.EROFS)
_NO_CREDENTIALS = ("NoCredentialsError", "PartialCredentialsError", "RefreshError")
_WEB_ACCESS = "Renew the URL's signature, or put the host's password in ~/.netrc"
_ACCESS = {
    "s3": "Check your AWS credentials, or set FSSPEC_S3_ANON=true for a public bucket",
    "gs": "Run `gcloud auth application-default login`, or set GOOGLE_APPLICATION_CREDENTIALS",
    "hf": "Check the repository's name, and run `hf auth login` or set HF_TOKEN",
}

T = TypeVar("T")


class MissingDataError(CorruptDataError):
    """A file is not on the disk or the server."""


class ReplyError(Exception):
    """A server's refusal. Unlike aiohttp's error, it does not hold the URL."""

    def __init__(self, status: int, headers: Mapping[str, str]) -> None:
        super().__init__(f"HTTP {status}")
        self.status = status
        self.headers = {name.lower(): value for name, value in headers.items()}

    @property
    def is_transient(self) -> bool:
        return self.status in (408, 429) or self.status >= 500

    @property
    def wait_s(self) -> float | None:
        """The wait that the server asks for: in seconds, as a date, or in the Hub's RateLimit."""
        text = self.headers.get("retry-after", "").strip()
        if re.fullmatch(r"[0-9]+(\.[0-9]+)?", text):
            return float(text)
        with suppress(ValueError):
            date = self.headers.get("date")  # The server's clock may differ from ours.
            now = parsedate_to_datetime(date).timestamp() if date else time.time()
            return parsedate_to_datetime(text).timestamp() - now
        limit = re.search(r"\br=0\s*;\s*t=([0-9]+)", self.headers.get("ratelimit", ""))
        return float(limit[1]) if limit else None


@dataclass(frozen=True)
class Failure:
    """What went wrong, in words of our own, since a library's message may quote a secret."""

    problem: str
    is_missing: bool = False
    is_denied: bool = False
    is_transient: bool = False
    wait_s: float | None = None


def with_retries(url: str, request: Callable[[], T]) -> T:
    """Only a missing file counts as damage. Any other failure stops the run."""
    name = urls.shown(url)
    waits = list(RETRY_WAITS_S)
    patience: float = PATIENCE_S
    while True:
        try:
            return request()
        except Exception as error:  # Each backend has errors of its own.
            if isinstance(error, InvarError) or getattr(error, "errno", None) in _DISK_ERRORS:
                raise
            failure = _classify(error)
        # Errors are raised out here, so that `--debug` does not print the library's with them.
        if failure.is_missing:
            raise MissingDataError(f"{name} is missing")
        if failure.wait_s is not None:
            wait = max(failure.wait_s, 1)
            patience -= wait
            if patience < 0:
                raise InvarError(
                    f"{name} cannot be fetched ({failure.problem}), and its server asks to wait "
                    f"another {wait:.0f} s. Run the same command again after that."
                )
            console.print(f"{name}: {failure.problem}. Waiting {wait:.0f} s, as the server asks.")
        elif failure.is_transient and waits:
            wait = waits.pop(0)
        else:
            access = _ACCESS.get(urls.scheme(url), _WEB_ACCESS)
            fix = access if failure.is_denied else "Check the address and the network"
            raise InvarError(
                f"{name} cannot be fetched ({failure.problem}). {fix}, and run the same command "
                "again."
            )
        time.sleep(wait)


def _classify(error: BaseException) -> Failure:
    causes = list(_causes(error))
    kinds = [type(cause).__name__ for cause in causes]
    # The Hub answers 404 for a repository that is private, which says nothing of its files.
    if {"RepositoryNotFoundError", "RevisionNotFoundError"} & set(kinds):
        return Failure("the repository or revision does not exist, or is private", is_denied=True)
    if set(_NO_CREDENTIALS) & set(kinds):
        return Failure("there are no valid credentials", is_denied=True)
    if reply := next(filter(None, map(_reply, causes)), None):
        return Failure(
            str(reply),
            is_missing=reply.status in (404, 410),
            is_denied=reply.status in (401, 403),
            is_transient=reply.is_transient,
            wait_s=reply.wait_s if reply.is_transient else None,
        )
    if all(isinstance(cause, FileNotFoundError) and not cause.filename for cause in causes):
        return Failure("missing", is_missing=True)
    if isinstance(error, ValueError):
        return Failure(f"{kinds[0]}: the URL or a setting is not valid")
    # fsspec wraps whatever fails while it asks for a file's size in a FileNotFoundError.
    problem = next((kind for kind in kinds if kind != "FileNotFoundError"), kinds[0])
    number = getattr(causes[-1], "errno", None)
    if isinstance(causes[-1], ConnectionError) and number:
        problem = os.strerror(number)
    return Failure(problem, is_transient=True)


def _causes(error: BaseException | None) -> Iterator[BaseException]:
    while error:
        yield error
        error = error.__cause__


def _reply(error: BaseException) -> ReplyError | None:
    """The server's reply in an error of ours, of botocore's or of the Hub's client."""
    if isinstance(error, ReplyError):
        return error
    match getattr(error, "response", None):
        case {"ResponseMetadata": {"HTTPStatusCode": status, "HTTPHeaders": headers}}:
            return ReplyError(status, headers)
        case object(status_code=status, headers=headers):
            return ReplyError(status, headers)
    return None
