import os
import socket
import threading

import fsspec.config
import pytest
from huggingface_hub import constants

from invar.data.shards import filesystems
from tests.data.shards import servers

NOWHERE = "127.0.0.1:1"


@pytest.fixture
def loopback_only(monkeypatch):
    """Some backends call their vendor whatever the endpoint. This stops it, and fails."""
    strangers = []

    def guard(call, host_of):
        def guarded(*args, **options):
            if (host := host_of(*args, **options)) not in ("127.0.0.1", "localhost", "::1"):
                strangers.append(host)
                raise OSError(f"{host} is not on loopback")
            return call(*args, **options)

        return guarded

    def peer(connection, address):
        return "localhost" if connection.family == socket.AF_UNIX else address[0]

    monkeypatch.setattr(
        socket, "getaddrinfo", guard(socket.getaddrinfo, lambda host, *_, **__: host)
    )
    monkeypatch.setattr(socket.socket, "connect", guard(socket.socket.connect, peer))
    yield
    assert strangers == []


@pytest.fixture
def clock(tmp_path, monkeypatch, loopback_only):
    """Also gives the test its own cache, dummy credentials, and endpoints on loopback."""
    for name in list(os.environ):
        if name.upper().endswith("_PROXY") or name.startswith(("AWS_", "GOOGLE_", "GCSFS_", "HF_")):
            monkeypatch.delenv(name)
    absent = str(tmp_path / "absent")
    for name, value in {
        "INVAR_CACHE": str(tmp_path / "cache"),
        "NETRC": os.devnull,
        "AWS_ACCESS_KEY_ID": servers.AWS_KEY,
        "AWS_SECRET_ACCESS_KEY": "dummy-secret",
        "AWS_DEFAULT_REGION": "us-east-1",
        "AWS_ENDPOINT_URL": f"http://{NOWHERE}",
        "AWS_CONFIG_FILE": absent,
        "AWS_SHARED_CREDENTIALS_FILE": absent,
        "BOTO_CONFIG": absent,
        "AWS_EC2_METADATA_DISABLED": "true",
        "STORAGE_EMULATOR_HOST": f"http://{NOWHERE}",
        "NO_GCE_CHECK": "true",
        "GCE_METADATA_HOST": NOWHERE,
        "CLOUDSDK_CONFIG": absent,
        "HF_TOKEN": servers.HF_TOKEN,
    }.items():
        monkeypatch.setenv(name, value)
    monkeypatch.setattr(constants, "ENDPOINT", f"http://{NOWHERE}")
    monkeypatch.setattr(constants, "HF_TOKEN_PATH", absent)
    monkeypatch.setattr(constants, "HF_HUB_OFFLINE", False)
    monkeypatch.setattr(constants, "HF_HUB_DISABLE_TELEMETRY", True)
    for protocol in ("s3", "http", "https", "hf", "gs", "gcs"):
        monkeypatch.setitem(fsspec.config.conf, protocol, {})
    clock = servers.Clock()
    monkeypatch.setattr("invar.data.shards.retries.time", clock)
    filesystems._filesystem.cache_clear()
    yield clock
    for thread in threading.enumerate():
        if thread.name == "fetch":
            thread.join()
    filesystems._filesystem.cache_clear()


@pytest.fixture
def folder(tmp_path):
    """What every server of a test serves."""
    (tmp_path / "served").mkdir()
    return tmp_path / "served"


@pytest.fixture
def web(folder, clock):
    with servers.serve(servers.Web, folder, clock) as site:
        yield site


@pytest.fixture
def hf(folder, clock, web, monkeypatch):
    """The Hub, whose CDN is `web`."""
    url = f"hf://datasets/{servers.REPO}"
    with servers.serve(servers.Hub, folder, clock, url, redirect=web.endpoint) as site:
        monkeypatch.setattr(constants, "ENDPOINT", site.endpoint)
        template = site.endpoint + "/{repo_id}/resolve/{revision}/{filename}"
        monkeypatch.setattr(constants, "HUGGINGFACE_CO_URL_TEMPLATE", template)
        yield site


@pytest.fixture
def gs(folder, clock, monkeypatch, tmp_path):
    pytest.importorskip("gcsfs")
    with servers.serve(servers.Google, folder, clock, f"gs://{servers.BUCKET}") as site:
        monkeypatch.setenv("STORAGE_EMULATOR_HOST", site.endpoint)
        (tmp_path / "account.json").write_text(servers.service_account(site.endpoint))
        monkeypatch.setenv("GOOGLE_APPLICATION_CREDENTIALS", str(tmp_path / "account.json"))
        yield site


@pytest.fixture
def s3(folder, clock, monkeypatch):
    pytest.importorskip("s3fs")
    pytest.importorskip("moto")
    with servers.serve_s3(folder, clock) as site:
        monkeypatch.setenv("AWS_ENDPOINT_URL", site.endpoint)
        yield site


@pytest.fixture(params=["web", "s3", "gs", "hf"])
def site(request):
    return request.getfixturevalue(request.param)
