"""Servers on loopback: moto's S3, and stand-ins for a web server, the Hub and Google's storage."""

import hashlib
import json
import re
import threading
from contextlib import contextmanager
from dataclasses import dataclass, field
from email.utils import formatdate
from functools import cache
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path
from typing import NamedTuple
from urllib.parse import parse_qsl, quote, unquote, urlsplit

HF_TOKEN = "hf_dummy_secret"
GS_TOKEN = "ya29.dummy-secret"
AWS_KEY = "AKIADUMMYSECRET"
BUCKET = "pairs"
REPO = "lab/pairs"


class Clock:
    """Stands in for the `time` module, so that a wait of minutes takes none."""

    def __init__(self):
        self.now = 0
        self.waits = []

    def time(self):
        return self.now

    def sleep(self, seconds):
        self.now += seconds
        self.waits.append(seconds)


class Request(NamedTuple):
    method: str
    path: str  # with its query
    authorization: str


@dataclass
class Log:
    """What a server was asked, and when it refuses."""

    clock: Clock
    requests: list = field(default_factory=list)
    downloads: list = field(default_factory=list)
    early: list = field(default_factory=list)  # requests that came before a wait was over
    windows: int = 0
    status: int = 429
    only_downloads: bool = False
    wait_s: int = 300
    headers: dict | None = None
    busy_until: float = 0

    def refusal(self, request, is_download):
        """The status and headers to refuse this request with, if any."""
        self.requests.append(request)
        if self.clock.now < self.busy_until:
            self.early.append(request)
        elif self.windows and (is_download or not self.only_downloads):
            self.windows -= 1
            self.busy_until = self.clock.now + self.wait_s
        else:
            if is_download:
                self.downloads.append(unquote(urlsplit(request.path).path).rpartition("/")[2])
            return None
        return self.status, self.headers or {"Retry-After": str(self.wait_s)}


class Web(BaseHTTPRequestHandler):
    """Static files. With a `redirect`, it sends each request there."""

    def log_message(self, *_):
        pass

    def do_GET(self):
        self.authorization = self.headers.get("Authorization", "")
        url = urlsplit(self.path)
        self.route = unquote(url.path)
        self.query = dict(parse_qsl(url.query))
        request = Request(self.command, self.path, self.authorization)
        if refusal := self.server.log.refusal(request, self.is_download()):
            self.reply(*refusal)
        else:
            self.answer()

    do_HEAD = do_GET

    def is_download(self):
        return self.command == "GET"

    def answer(self):
        if self.server.redirect:
            self.reply(302, {"Location": self.server.redirect + self.path})
        elif self.query.get("sig") == "expired-secret":
            self.reply(403, body=self.path.encode())
        elif self.command == "HEAD" and "get-only" in self.query:
            self.reply(403)
        else:
            self.send_file(self.query.get("file", self.route[1:]))

    def send_file(self, name):
        path = self.server.folder / name
        if path.is_file():
            modified = formatdate(path.stat().st_mtime, usegmt=True)
            self.reply(200, {"Last-Modified": modified}, path.read_bytes())
        else:
            self.reply(404)

    def reply(self, status, headers=None, body=b""):
        self.send_response_only(status)
        for name, value in {**(headers or {}), "Content-Length": len(body)}.items():
            self.send_header(name, value)
        self.end_headers()
        if self.command != "HEAD":
            self.wfile.write(body)

    def send_json(self, content):
        self.reply(200, {"Content-Type": "application/json"}, json.dumps(content).encode())


class Hub(Web):
    """One private dataset. As on the Hub, a file is a redirect to a signed URL of another host."""

    def is_download(self):
        return self.command == "GET" and "/resolve/" in self.route

    def answer(self):
        if self.authorization != f"Bearer {HF_TOKEN}" or REPO not in self.route:
            self.reply(404, {"X-Error-Code": "RepoNotFound"})
        elif match := re.fullmatch(rf"/datasets/{REPO}/resolve/\w+/(.+)", self.route):
            self.reply(
                302, {"Location": f"{self.server.redirect}/{quote(match[1])}?sig=cdn-secret"}
            )
        elif match := re.fullmatch(rf"/api/datasets/{REPO}/tree/\w+/?(.*)", self.route):
            folder = self.server.folder / match[1]
            paths = folder.glob("**/*" if self.query["recursive"].lower() == "true" else "*")
            if folder.is_dir():
                self.send_json([self.entry(path) for path in sorted(paths)])
            else:
                self.reply(404, {"X-Error-Code": "EntryNotFound"})
        else:
            self.send_json({"id": REPO, "private": True})

    def entry(self, path):
        content = path.read_bytes() if path.is_file() else b""
        return {
            "type": "file" if path.is_file() else "directory",
            "path": path.relative_to(self.server.folder).as_posix(),
            "size": len(content),
            "oid": hashlib.sha1(content).hexdigest(),
        }


class Google(Web):
    """One private bucket, behind the JSON API."""

    def do_POST(self):
        """Trade a service account's signed claim for a token."""
        self.rfile.read(int(self.headers["Content-Length"]))
        self.send_json({"access_token": GS_TOKEN, "expires_in": 3600})

    def is_download(self):
        return self.route.startswith("/download/")

    def answer(self):
        name = self.route.partition(f"/b/{BUCKET}/o")[2][1:]
        folder = self.server.folder
        if self.authorization != f"Bearer {GS_TOKEN}":
            self.reply(401)
        elif self.is_download():
            self.send_file(name)
        elif not name:
            entries = [self.entry(path) for path in sorted(folder.rglob("*")) if path.is_file()]
            items = [x for x in entries if x["name"].startswith(self.query.get("prefix", ""))]
            self.send_json({"kind": "storage#objects", "items": items})
        elif (folder / name).is_file():
            self.send_json(self.entry(folder / name))
        else:
            self.reply(404)

    def entry(self, path):
        status = path.stat()
        name = path.relative_to(self.server.folder).as_posix()
        return {"name": name, "size": str(status.st_size), "generation": str(status.st_mtime_ns)}


def service_account(endpoint):
    """The key file of an account that only `endpoint` knows."""
    account = {"type": "service_account", "client_email": "ada@example.invalid", "project_id": "a"}
    return json.dumps(account | {"private_key": _private_key(), "token_uri": f"{endpoint}/token"})


@cache
def _private_key():
    from cryptography.hazmat.primitives.asymmetric import rsa
    from cryptography.hazmat.primitives.serialization import Encoding, NoEncryption, PrivateFormat

    key = rsa.generate_private_key(65537, 2048)
    return key.private_bytes(Encoding.PEM, PrivateFormat.PKCS8, NoEncryption()).decode()


@dataclass
class Site:
    """A running server, and the URL at which invar finds the files of `folder`."""

    url: str
    endpoint: str
    folder: Path
    log: Log
    client: object = None  # boto3's, for S3

    def publish(self):
        """Serve the folder as it is now, and forget the requests so far."""
        for path in self.folder.rglob("*") if self.client else ():
            if path.is_file():
                key = path.relative_to(self.folder).as_posix()
                self.client.put_object(Bucket=BUCKET, Key=key, Body=path.read_bytes())
        self.log.requests.clear()
        self.log.downloads.clear()


@contextmanager
def running(server):
    threading.Thread(target=server.serve_forever, args=[0.01], daemon=True).start()
    try:
        yield f"http://127.0.0.1:{server.server_port}"
    finally:
        server.shutdown()
        server.server_close()


@contextmanager
def serve(handler, folder, clock, url=None, redirect=None):
    server = ThreadingHTTPServer(("127.0.0.1", 0), handler)
    server.folder = folder
    server.log = Log(clock)
    server.redirect = redirect
    server.handle_error = lambda *_: None  # A client may hang up once it has the headers.
    with running(server) as endpoint:
        yield Site(url or endpoint, endpoint, folder, server.log)


@contextmanager
def serve_s3(folder, clock):
    """moto's server, behind a log."""
    import boto3
    from moto.moto_server.werkzeug_app import create_backend_app
    from moto.s3.models import s3_backends
    from werkzeug.serving import WSGIRequestHandler, make_server
    from werkzeug.wrappers import Response

    log = Log(clock)
    moto = create_backend_app("s3")

    def application(environ, start):
        method = environ["REQUEST_METHOD"]
        request = Request(method, environ["RAW_URI"], environ.get("HTTP_AUTHORIZATION", ""))
        is_download = method == "GET" and "list-type" not in request.path
        if refusal := log.refusal(request, is_download):
            body = "<Error><Code>SlowDown</Code><Message>Slow down.</Message></Error>"
            return Response(body, *refusal)(environ, start)
        return moto(environ, start)

    class Quiet(WSGIRequestHandler):
        def log(self, *_):
            pass

    server = make_server("127.0.0.1", 0, application, threaded=True, request_handler=Quiet)
    with running(server) as endpoint:
        client = boto3.client("s3", endpoint_url=endpoint)
        site = Site(f"s3://{BUCKET}", endpoint, folder, log, client)
        client.create_bucket(Bucket=BUCKET)
        try:
            yield site
        finally:
            for account in s3_backends.values():
                account.reset()
