"""Which URLs may name shards, and which parts of them are secret."""

import re
from urllib.parse import parse_qsl

from invar.errors import InvarError

WEB = ("http", "https")
STORES = ("s3", "gs", "hf")  # Unlike a web server, these can list a folder.
_HOST = re.compile(r"([\w.-]+|\[[0-9a-fA-F:.]+\])(:\d{1,5})?")
_BUCKET = re.compile(r"[\w.-]+")
# The parameters that S3, Google, CloudFront, Azure and most others sign a URL with.
_SIGNATURE = re.compile(
    r"x-(amz|goog|oss|xet)-.*|(.*[_-])?(sig|signature|token|auth|hmac|expires?|expiry|exp)"
    r"|policy|key-pair-id|.*access(key)?id|api[_-]?key|s[eiprstv]|s[ipr][prt]|sk(oid|tid|[tesv])",
    re.IGNORECASE,
)


def scheme(location: str) -> str:
    match = re.match(r"(\w+)://", location)
    return match[1].lower() if match else ""


def is_url(location: str) -> bool:
    return scheme(location) in (*WEB, *STORES)


def shown(location: str) -> str:
    """The location as it may be printed: without a signed URL's query, which is a secret."""
    return location.partition("?")[0] if is_url(location) else location


def beside(location: str, name: str) -> str:
    """The file `name` in the folder at `location`."""
    folder = shown(location)
    return f"{folder.rstrip('/')}/{name}{location.removeprefix(folder)}"


def selectors(url: str) -> list[tuple[str, str]]:
    """The query without its signature. What is left may choose the file, as `versionId` does."""
    parameters = parse_qsl(url.partition("?")[2], keep_blank_values=True)
    return [(name, value) for name, value in parameters if not _SIGNATURE.fullmatch(name)]


def check(location: str) -> None:
    """Refuse other protocols, chains of them, and credentials. No message quotes a secret."""
    if not is_url(location):
        if match := re.match(r"(pipe):|([\w+.-]{2,})(://|::\S*://)", location, re.IGNORECASE):
            raise InvarError(
                f"Shards come from files and from http(s)://, s3://, gs:// and hf://, and not "
                f"'{match[1] or match[2]}:'. Mount the storage, or copy the shards."
            )
        return
    host, _, path = shown(location).partition("://")[2].partition("/")
    is_web = scheme(location) in WEB
    # A pattern's braces are expanded later, and each of its URLs is then checked again.
    if not (_HOST if is_web else _BUCKET).fullmatch(re.sub("[{,}]", "", host)):
        raise InvarError(
            "A URL of shards holds a password, or has no valid host. Put credentials in the "
            "environment or in ~/.netrc, or use a signed URL."
        )
    if "::" in path:
        raise InvarError("A URL of shards holds '::', which chains protocols. Give a plain one.")
    if not is_web and "?" in location:
        raise InvarError(
            f"{shown(location)} is followed by a '?'. Its credentials come from the environment, "
            "and a pattern may use * and braces."
        )
