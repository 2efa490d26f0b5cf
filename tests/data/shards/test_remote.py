"""Shards on servers: their forms, credentials, retries and signatures."""

import base64
import errno
import importlib.util
import json
import os

import fsspec.config
import pytest

from invar import InvarError
from invar.data.shards import CorruptDataError, filesystems
from invar.data.shards.retries import with_retries
from tests.data.shards import servers
from tests.data.shards.tools import shades_of, write_corpus, write_pairs
from tests.helpers import cli_refuses, run_cli


def test_every_form_reads_the_same_pairs_and_downloads_them_once(site, folder):
    write_corpus(folder / "a", [1, 2])
    write_corpus(folder / "b", [3])
    write_pairs(folder / "my é/x/0.tar", [4, 5])
    write_pairs(folder / "my é/x/1.tar", [6], "w:xz")
    write_pairs(folder / "my é/x/.hidden.tar", [7])
    write_pairs(folder / "my é/2.tgz", [8], "w:gz")
    site.publish()
    forms = {"a/": [1, 2], "{a,b}": [1, 2, 3], "my é/x/{0..1}.tar": [4, 5, 6], "my é/2.tgz": [8]}
    if site.url != site.endpoint:
        forms |= {"my é": [4, 5, 6, 8], "my é/*/*.tar": [4, 5, 6], "my é/*": [8]}
    for form, expected in forms.items():
        assert shades_of(f"{site.url}/{form}") == expected, form
    tars = [name for name in site.log.downloads if name.endswith((".tar", ".tgz"))]
    assert len(tars) == len(set(tars)) == 6
    with pytest.raises(InvarError, match=r"x/2\.tar is missing"):
        shades_of(f"{site.url}/my é/x/{{0..2}}.tar")
    with pytest.raises(InvarError, match=r"no readable manifest\.json"):
        shades_of(f"{site.url}/elsewhere")


def test_a_hub_address_may_name_a_revision(hf, folder):
    write_pairs(folder / "a/0.tar", [1])
    assert shades_of(f"{hf.url}@v2/a") == shades_of(f"{hf.url}@v2/*/*.tar") == [1]
    assert any("/resolve/v2/a/0.tar" in request.path for request in hf.log.requests)


def test_a_shard_that_changes_on_its_server_is_read_again(site, folder):
    for shade in (1, 2):
        os.utime(write_pairs(folder / "0.tar", [shade]), (shade, shade))
        site.publish()
        filesystems._filesystem.cache_clear()  # as in a new process
        assert shades_of(f"{site.url}/0.tar") == [shade]


@pytest.mark.parametrize("only_downloads", [False, True])
def test_two_windows_of_five_minutes_are_waited_out(site, folder, clock, only_downloads, capsys):
    write_pairs(folder / "0.tar", [1])
    site.publish()
    site.log.windows = 2
    site.log.only_downloads = only_downloads
    site.log.status = 503 if site.client else 429
    assert shades_of(f"{site.url}/0.tar") == [1]
    assert clock.waits == [300, 300]
    # gcsfs asks at one moment whether a name is a file and whether it is a folder.
    assert len(site.log.early) <= (2 if site.url.startswith("gs:") else 0)
    assert "Waiting 300 s" in " ".join(capsys.readouterr().err.split())


@pytest.mark.parametrize(
    ("headers", "wait"),
    [
        (
            {
                "Date": "Mon, 01 Jan 2001 00:00:00 GMT",
                "Retry-After": "Mon, 01 Jan 2001 00:02:00 GMT",
            },
            120,
        ),
        ({"RateLimit": '"resolvers";r=0;t=217'}, 217),
        ({"Retry-After": "0"}, 1),
        ({"Retry-After": "nan"}, 0.5),
    ],
)
def test_the_ways_of_asking_for_a_wait(web, folder, clock, headers, wait):
    write_corpus(folder, [1])
    web.log.windows = 1
    web.log.wait_s = wait
    web.log.headers = headers
    assert shades_of(web.url) == [1]
    assert clock.waits == [wait]


@pytest.mark.parametrize(("wait", "waits"), [(300, [300] * 3), (86400, [])])
def test_patience_ends_with_an_error_that_is_not_damage(web, clock, wait, waits):
    web.log.windows = 100
    web.log.wait_s = wait
    with pytest.raises(InvarError, match=f"asks to wait another {wait} s") as error:
        shades_of(f"{web.url}/0.tar")
    assert clock.waits == waits
    assert not isinstance(error.value, CorruptDataError)


@pytest.mark.parametrize("site", ["web", "gs"], indirect=True)
def test_a_download_that_stalls_starts_again(site, folder, monkeypatch):
    write_pairs(folder / "0.tar", [1, 2])
    reply = servers.Web.reply
    hung_up = []

    def stall_once(handler, status, headers=None, body=b""):
        if len(site.log.downloads) != 1 or not handler.is_download():
            return reply(handler, status, headers, body)
        handler.wfile.write(b"HTTP/1.0 200 OK\r\nContent-Length: %d\r\n\r\n" % len(body))
        handler.wfile.write(body[:100])
        handler.connection.settimeout(30)
        return hung_up.append(handler.rfile.read(1) == b"")

    monkeypatch.setattr(servers.Web, "reply", stall_once)
    monkeypatch.setattr(filesystems, "TIMEOUT_S", 1)
    assert shades_of(f"{site.url}/0.tar") == [1, 2]
    assert hung_up == [True]


def test_a_full_disk_is_not_blamed_on_the_network(clock):
    def write():
        raise OSError(errno.ENOSPC, "No space left on device")

    with pytest.raises(OSError, match="No space"):
        with_retries("s3://pairs/0.tar", write)
    assert clock.waits == []


def test_each_credential_reaches_its_own_host_and_no_other(web, s3, gs, hf, folder, monkeypatch):
    write_pairs(folder / "0.tar", [1])
    s3.publish()
    for url in (web.url, s3.url, gs.url, hf.url, f"{hf.endpoint}/datasets/lab/pairs/resolve/main"):
        assert shades_of(f"{url}/0.tar") == [1]
    assert all(f"Credential={servers.AWS_KEY}/" in x.authorization for x in s3.log.requests)
    assert {x.authorization for x in gs.log.requests} == {f"Bearer {servers.GS_TOKEN}"}
    assert {x.authorization for x in hf.log.requests} == {f"Bearer {servers.HF_TOKEN}"}
    assert len(web.log.downloads) == 3  # Twice it was the Hub's CDN.
    assert {x.authorization for x in web.log.requests} == {""}


def test_a_password_in_netrc_does_not_follow_a_redirect(web, folder, clock, tmp_path, monkeypatch):
    write_pairs(folder / "0.tar", [1])
    (tmp_path / "netrc").write_text("machine localhost login ada password dummy")
    monkeypatch.setenv("NETRC", str(tmp_path / "netrc"))
    with servers.serve(servers.Web, folder, clock, redirect=web.endpoint) as front:
        assert shades_of(front.url.replace("127.0.0.1", "localhost") + "/0.tar") == [1]
    basic = f"Basic {base64.b64encode(b'ada:dummy').decode()}"
    assert {x.authorization for x in front.log.requests} == {basic}
    assert {x.authorization for x in web.log.requests} == {""}


def test_without_credentials_the_error_says_how_to_give_them(
    s3, gs, hf, folder, clock, monkeypatch
):
    write_pairs(folder / "0.tar", [1])
    s3.publish()
    for name in ("AWS_ACCESS_KEY_ID", "AWS_SECRET_ACCESS_KEY", "HF_TOKEN"):
        monkeypatch.delenv(name)
    monkeypatch.delenv("GOOGLE_APPLICATION_CREDENTIALS")
    for site, fix in ((s3, "FSSPEC_S3_ANON"), (gs, "gcloud auth"), (hf, "HF_TOKEN")):
        with pytest.raises(InvarError, match=f"cannot be fetched.*{fix}"):
            shades_of(f"{site.url}/0.tar")
    assert clock.waits == []

    s3.client.put_object_acl(Bucket=servers.BUCKET, Key="0.tar", ACL="public-read")
    fsspec.config.set_conf_env(fsspec.config.conf, {"FSSPEC_S3_ANON": "true"})
    filesystems._filesystem.cache_clear()
    assert shades_of(f"{s3.url}/0.tar") == [1]


@pytest.mark.parametrize(
    "query",
    [
        "X-Goog-Date={0}&X-Goog-Signature=a%2F{0}&get-only=1",
        "Expires={0}&Policy={0}&Signature={0}~_&Key-Pair-Id=K{0}",
        "sv=1&se={0}&sp=r&spr=https&sig={0}%3D",
        "download=true&access_token={0}",
    ],
)
def test_a_renewed_signature_downloads_nothing_again(web, folder, query):
    write_pairs(folder / "0.tar", [1])
    assert shades_of(f"{web.url}/0.tar?{query.format(1)}") == [1]
    assert {x.path for x in web.log.requests} == {f"/0.tar?{query.format(1)}"}
    web.publish()
    assert shades_of(f"{web.url}/0.tar?{query.format(2)}") == [1]
    # Where a signature does not cover HEAD, one GET is cut off after its headers.
    assert len(web.log.downloads) == ("get-only" in query)


def test_nor_does_one_of_s3s_own_or_any_kind_on_a_corpus(s3, web, folder):
    write_pairs(folder / "0.tar", [1])
    write_corpus(folder / "corpus", [2])
    s3.publish()
    for lifetime in (600, 900):
        signed = s3.client.generate_presigned_url(
            "get_object", {"Bucket": servers.BUCKET, "Key": "0.tar"}, lifetime
        )
        assert shades_of(signed, f"{web.url}/corpus?unheard-of={lifetime}") == [1, 2]
    assert s3.log.downloads == ["0.tar"]
    assert web.log.downloads.count("train-2.tar") == 1


def test_a_query_that_chooses_the_file_is_not_taken_for_a_signature(web, folder):
    for shade in (1, 2):  # They have the same size and date.
        os.utime(write_pairs(folder / f"{shade}.tar", [shade]), (0, 0))
    assert shades_of(f"{web.url}/get?file={{1,2}}.tar&sig=a") == [1, 2]


def test_no_error_shows_a_secret_even_with_its_traceback(web, folder, clock):
    closed = "http://127.0.0.1:1"
    for arguments, message in (
        ([f"{web.url}/0.tar?sig=expired-secret"], "Renew the URL's signature"),
        ([f"{web.url}/0.tar?sig=a secret"], "is missing"),
        ([f"{web.url}/none?sig=secret"], "no readable manifest"),
        ([f"{web.url}/*.tar?sig=secret"], "cannot list"),
        ([f"{web.url}/{{0..3.tar?sig=secret"], "do not pair up"),
        ([f"{closed}/0.tar?sig=secret"], "Connection refused"),
        (["http://ada:secret@127.0.0.1:1/0.tar"], "holds a password"),
        (["s3://key:secret/secret@pairs/0.tar"], "holds a password"),
        (["hf://datasets/lab/pairs?token=secret"], "come from the environment"),
        ([folder, "--redraw", f"{web.url}/0.tar?sig=secret"], "--redraw cannot be"),
    ):
        output = cli_refuses("inspect", *arguments, "--debug", code=1 + ("--redraw" in arguments))
        assert message in output
        assert "secret" not in output.replace("without_secrets", ""), output
    assert clock.waits == [0.5, 2, 8, 20]


@pytest.mark.parametrize(
    "word",
    [
        "pipe:touch {ran}",
        "PIPE:touch {ran}.tar",
        "file://{tar}",
        "memory://0.tar",
        "simplecache::{url}/0.tar",
        "zip://0.tar::{url}/0.zip",
        "{url}/0.tar::file://{tar}",
        "{url}/0.tar:{{:,:}}x.tar",
        "s3://pairs/0.tar::{url}/0.tar",
    ],
)
def test_no_other_protocol_and_no_chain_can_be_named(web, folder, word):
    word = word.format(ran=folder / "ran", tar=write_pairs(folder / "0.tar", [1]), url=web.url)
    with pytest.raises(InvarError, match=r"and not '\w+:'|chains protocols"):
        shades_of(word)
    assert not list(folder.glob("ran*"))
    assert not web.log.downloads


@pytest.mark.parametrize(
    "name",
    ["pipe:touch {ran} #", "{url}/train-1", "a::file://train-1", "../train-1", "/a", "a?", 3],
)
def test_a_manifest_names_only_files_of_its_own_folder(web, folder, name):
    path = write_corpus(folder / "corpus", [1]) / "manifest.json"
    manifest = json.loads(path.read_text())
    manifest["shards"][0]["name"] = name == 3 or name.format(ran=folder / "ran", url=web.url)
    path.write_text(json.dumps(manifest))
    for location in (path.parent, f"{web.url}/corpus"):
        with pytest.raises(InvarError, match="malformed list of shards"):
            shades_of(location)
    assert web.log.downloads == ["manifest.json"]
    assert not (folder / "ran").exists()


def test_a_list_of_urls_is_never_followed(web, folder):
    (folder / "urls.txt").write_text(f"pipe:touch {folder}/ran\n{web.url}/0.tar\n")
    assert "is not a shard" in cli_refuses("inspect", folder / "urls.txt")
    assert not web.log.requests
    assert not (folder / "ran").exists()


def test_an_endless_manifest_is_refused(web, folder, monkeypatch):
    write_corpus(folder, [1])
    monkeypatch.setattr("invar.data.shards.listing.MAX_MANIFEST_BYTES", 100)
    with pytest.raises(InvarError, match="has over 100 bytes"):
        shades_of(web.url)


@pytest.mark.parametrize(
    ("url", "module", "extra"),
    [
        ("s3://pairs/a", "s3fs", "s3"),
        ("gs://pairs/a", "gcsfs", "gs"),
        ("http://127.0.0.1:1/a", "aiohttp", "remote"),
    ],
)
def test_a_missing_backend_names_its_extra(clock, monkeypatch, url, module, extra):
    find = importlib.util.find_spec
    monkeypatch.setattr(importlib.util, "find_spec", lambda x: None if x == module else find(x))
    assert f"pip install 'invar-encoder[{extra}]'" in cli_refuses("inspect", url)


def test_inspect_checks_what_the_server_holds_now(web, folder):
    write_corpus(folder, [1, 2])
    for signature in "ab":
        assert "matches its checksum" in run_cli("inspect", f"{web.url}?sig={signature}")
    assert web.log.downloads.count("train-1.tar") == 1
    (folder / "train-1.tar").write_bytes((folder / "train-2.tar").read_bytes())
    os.utime(folder / "train-1.tar", (0, 0))
    (folder / "train-2.json").unlink()
    output = cli_refuses("inspect", web.url)
    assert f"{web.url}/train-1.tar does not match its checksum" in output
    assert f"{web.url}/train-2.json is missing" in output
