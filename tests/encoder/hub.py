"""A stand-in for the Hugging Face Hub, which answers the requests that huggingface_hub makes."""

import base64
import hashlib
import json
import re
import threading
from contextlib import contextmanager
from dataclasses import dataclass, field
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from urllib.parse import unquote, urlsplit

from huggingface_hub import ModelCard, constants

TOKEN = "hf_test"
OWNER = "lab"
LICENSES = ("apache-2.0", "mit", "fair-noncommercial-research-license", "unknown", "other")
REPO = r"([\w.-]+/[\w.-]+)"


class Refusal(Exception):
    """A status, and the code by which the client tells errors apart."""


@dataclass
class Repo:
    """A model repository, with the files of each commit."""

    private: bool
    commits: dict = field(default_factory=dict)
    head: str = ""

    def commit(self, files):
        self.head = hashlib.sha1(f"{id(self)} {len(self.commits)}".encode()).hexdigest()
        self.commits[self.head] = files

    @property
    def files(self):
        return self.commits[self.head]


def is_large(name):
    return name.endswith((".safetensors", ".onnx", ".npz"))


def oid(name, content):
    if is_large(name):
        return hashlib.sha256(content).hexdigest()
    return hashlib.sha1(b"blob %d\0%b" % (len(content), content)).hexdigest()


class Hub(ThreadingHTTPServer):
    """The server, on a free local port. It keeps its repositories in memory."""

    def __init__(self):
        super().__init__(("127.0.0.1", 0), Handler)
        self.url = f"http://127.0.0.1:{self.server_port}"
        self.repos = {}
        self.blobs = {}
        self.requests = []
        self.before_commit = lambda: None
        self.after_commit = lambda: None
        self.unavailable = set()  # the names of files that get a 503

    def create(self, name, private):
        self.repos[name] = Repo(private)
        self.repos[name].commit({".gitattributes": b"*.safetensors filter=lfs\n"})
        return self.repos[name]


@contextmanager
def serve_hub(monkeypatch, folder):
    """Start a `Hub`, and point huggingface_hub at it alone, with its cache in `folder`."""
    with Hub() as hub:
        threading.Thread(target=hub.serve_forever, args=[0.01], daemon=True).start()
        for name, value in {
            "ENDPOINT": hub.url,
            "HUGGINGFACE_CO_URL_TEMPLATE": hub.url + "/{repo_id}/resolve/{revision}/{filename}",
            "HF_HUB_CACHE": str(folder / "cache"),
            "HF_TOKEN_PATH": str(folder / "token"),
            "HF_HUB_DISABLE_XET": True,
        }.items():
            monkeypatch.setattr(constants, name, value)
        environment = {"HF_ENDPOINT": hub.url, "HF_TOKEN": TOKEN, "HF_HUB_DISABLE_XET": "1"}
        for name, value in (environment | {"HF_HOME": str(folder / "home")}).items():
            monkeypatch.setenv(name, value)
        try:
            yield hub
        finally:
            hub.shutdown()


class Handler(BaseHTTPRequestHandler):
    """Answers one request, by the route that its method and path match."""

    def log_message(self, *_):
        pass

    def answer(self):
        self.body = self.rfile.read(int(self.headers.get("Content-Length", 0)))
        self.trusted = self.headers.get("Authorization") == f"Bearer {TOKEN}"
        request = f"{self.command} {unquote(urlsplit(self.path).path)}"
        self.server.requests.append(request)
        status = 200
        self.extra = {}
        try:
            content = self.route(request)
        except Refusal as refusal:
            status, code, *reasons = refusal.args
            content = {"error": code, "errors": [{"message": reason} for reason in reasons]}
            self.extra["X-Error-Code"] = code
        content = content if isinstance(content, bytes) else json.dumps(content).encode()
        self.send_response(status)
        for name, value in (self.extra | {"Content-Length": len(content)}).items():
            self.send_header(name, value)
        self.end_headers()
        if self.command != "HEAD":
            self.wfile.write(content)

    do_GET = do_HEAD = do_POST = do_PUT = answer

    def route(self, request):
        for pattern, action in {
            "POST /api/repos/create": self.create,
            "POST /api/validate-yaml": self.validate_card,
            f"GET /api/models/{REPO}(?:/revision/\\w+)?": self.info,
            f"POST /api/models/{REPO}/preupload/main": self.preupload,
            f"POST /{REPO}.git/info/lfs/objects/batch": self.batch,
            r"PUT /blobs/(\w+)": self.store,
            f"POST /api/models/{REPO}/commit/main": self.commit,
            f"(?:GET|HEAD) /{REPO}/resolve/([^/]+)/(.+)": self.resolve,
        }.items():
            if found := re.fullmatch(pattern, request):
                return action(*found.groups())
        raise Refusal(404, "NotFound")

    def repo(self, name):
        """A private repository looks to a stranger like one that does not exist."""
        repo = self.server.repos.get(name)
        if not repo or (repo.private and not self.trusted):
            raise Refusal(404 if self.trusted else 401, "RepoNotFound")
        return repo

    def create(self):
        asked = json.loads(self.body)
        name = f"{asked['organization']}/{asked['name']}"
        if not self.trusted or asked["organization"] != OWNER:
            raise Refusal(403 if self.trusted else 401, "Forbidden")
        if name in self.server.repos:
            raise Refusal(409, "Conflict")
        self.server.create(
            name, asked.get("visibility") == "private" or asked.get("private", False)
        )
        return {"url": f"{self.server.url}/{name}"}

    def validate_card(self):
        header = ModelCard(json.loads(self.body)["content"]).data
        if header.license not in (None, *LICENSES):
            raise Refusal(400, "BadRequest", f'"license" must be one of {", ".join(LICENSES)}')
        return {}

    def info(self, name):
        repo = self.repo(name)
        files = []
        for path, content in repo.files.items():
            lfs = {"size": len(content), "sha256": oid(path, content), "pointerSize": 130}
            stored = {"lfs": lfs} if is_large(path) else {"blobId": oid(path, content)}
            files.append({"rfilename": path, **stored})
        return {"id": name, "private": repo.private, "sha": repo.head, "siblings": files}

    def preupload(self, name):
        held = self.repo(name).files
        files = []
        for path in (file["path"] for file in json.loads(self.body)["files"]):
            files.append(
                {"path": path, "uploadMode": "lfs" if is_large(path) else "regular"}
                | {"shouldIgnore": False, "oid": oid(path, held[path]) if path in held else None}
            )
        return {"files": files}

    def batch(self, name):
        objects = json.loads(self.body)["objects"]
        for blob in objects:
            if blob["oid"] not in self.server.blobs:
                blob["actions"] = {"upload": {"href": f"{self.server.url}/blobs/{blob['oid']}"}}
        return {"transfer": "basic", "objects": objects}

    def store(self, digest):
        assert hashlib.sha256(self.body).hexdigest() == digest
        self.server.blobs[digest] = self.body
        return {}

    def commit(self, name):
        self.server.before_commit()
        repo = self.repo(name)
        files = dict(repo.files)
        for line in map(json.loads, self.body.splitlines()):
            kind = line["key"]
            value = line["value"]
            if kind == "header" and value.get("parentCommit", repo.head) != repo.head:
                raise Refusal(412, "PreconditionFailed")
            if kind == "file":
                files[value["path"]] = base64.b64decode(value["content"])
            elif kind == "lfsFile":
                files[value["path"]] = self.server.blobs[value["oid"]]
            elif kind == "deletedFile":
                del files[value["path"]]
        repo.commit(files)
        self.server.after_commit()
        return {"commitOid": repo.head, "commitUrl": f"{self.server.url}/{name}/commit/{repo.head}"}

    def resolve(self, name, revision, path):
        repo = self.repo(name)
        if path in self.server.unavailable:
            raise Refusal(503, "Unavailable")
        commit = repo.head if revision == "main" else revision
        if commit not in repo.commits:
            raise Refusal(404, "RevisionNotFound")
        self.extra["X-Repo-Commit"] = commit
        files = repo.commits[commit]
        if path not in files:
            raise Refusal(404, "EntryNotFound")
        self.extra["ETag"] = f'"{oid(path, files[path])}"'
        return files[path]
