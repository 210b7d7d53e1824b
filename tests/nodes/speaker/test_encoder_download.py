import hashlib
import http.server
import logging
import os
import shutil
import threading

import pytest

from talkwire.errors import TalkwireError
from talkwire_nodes.speaker.committee import hub
from talkwire_nodes.speaker.identify import identify
from talkwire_nodes.speaker.store import Store
from talkwire_tools import demo_audio

huggingface_hub = pytest.importorskip("huggingface_hub")
pytest.importorskip("huggingface_hub.constants")  # reads HF_ENDPOINT, before a test sets it


class Hub(http.server.BaseHTTPRequestHandler):
    def do_HEAD(self):
        self.server.asked.append(self.path)
        self.send_response(self.server.status)
        self.send_header("X-Repo-Commit", hub.DEFAULT.revision)
        self.send_header("ETag", '"small"')
        self.send_header("Content-Length", str(len(self.server.content)))
        self.end_headers()

    def do_GET(self):
        self.do_HEAD()
        self.wfile.write(self.server.content)

    def log_message(self, *arguments):
        pass


@pytest.fixture(autouse=True)
def data_folder(tmp_path, monkeypatch):
    monkeypatch.setattr("platformdirs.user_data_path", lambda *names, **options: tmp_path / "data")


@pytest.fixture
def server(monkeypatch, small_encoder):
    """A hub on the loopback interface, on which the default encoder is a small one."""
    with http.server.HTTPServer(("127.0.0.1", 0), Hub) as server:
        server.status, server.content, server.asked = 200, small_encoder().read_bytes(), []
        monkeypatch.setenv("HF_ENDPOINT", f"http://127.0.0.1:{server.server_port}")
        monkeypatch.setenv("NO_PROXY", "127.0.0.1")
        sha256 = hashlib.sha256(server.content).hexdigest()
        monkeypatch.setattr(hub, "DEFAULT", hub.DEFAULT._replace(sha256=sha256))
        threading.Thread(target=server.serve_forever, args=(0.01,)).start()
        yield server
        server.shutdown()


@pytest.fixture
def store(tmp_path, enrolment):
    (store := Store(tmp_path / "speakers.db")).enroll({"Ada": enrolment["Ada"]})
    return store


def test_the_default_is_fetched_once_at_its_revision(server, store, enrolment, said, caplog):
    with caplog.at_level(logging.INFO, "talkwire_nodes"):
        store.retrain("committee")
    _, repository, revision, name, _ = hub.DEFAULT
    assert f"/{repository}/resolve/{revision}/{name}" in server.asked
    assert "downloading the speaker encoder CAM++" in caplog.text
    server.asked.clear()
    store.enroll({"Ben": enrolment["Ben"]})
    assert identify(store.model(), said["Ben"]).speaker == "Ben" and not server.asked


@pytest.mark.parametrize(("fault", "cause"), [({"status": 403}, "403"), ({"content": b"other"}, "SHA-256")])
def test_a_failed_download_says_what_to_put_where_and_changes_nothing(server, store, fault, cause):
    before, content = store.path.read_bytes(), server.content
    vars(server).update(fault)
    with pytest.raises(TalkwireError, match=cause) as refusal:
        store.retrain("committee")
    assert f"{hub.DEFAULT.revision}/{hub.DEFAULT.name} and save it as {hub.DEFAULT.path}" in str(
        refusal.value
    )
    assert store.path.read_bytes() == before and not list(hub.DEFAULT.path.parent.iterdir())
    hub.DEFAULT.path.write_bytes(content)
    store.retrain("committee")
    assert store.profile == "committee"


def test_loading_never_downloads(server, store):
    store.retrain("committee")
    server.asked.clear()
    hub.DEFAULT.path.write_bytes(b"cut short")
    with pytest.raises(TalkwireError, match=r"damaged.*save it as"):
        store.model()
    hub.DEFAULT.path.unlink()
    with pytest.raises(TalkwireError, match=r"missing.*save it as"):
        store.model()
    store.remove(store.speakers()[0]["name"])
    assert not server.asked


def test_a_pinned_file_comes_from_the_real_hub(tmp_path, monkeypatch):
    repository, name = "Xenova/all-MiniLM-L6-v2", "config.json"
    try:
        copy = huggingface_hub.hf_hub_download(repository, name, cache_dir=tmp_path / "cache")
    except Exception as error:
        pytest.skip(f"the hub cannot be reached: {type(error).__name__}")
    (snapshot,) = tmp_path.glob("cache/*/snapshots/*")
    sha256 = hashlib.sha256(content := (snapshot / name).read_bytes()).hexdigest()
    monkeypatch.setattr(hub, "DEFAULT", hub.Pinned("a small file", repository, snapshot.name, name, sha256))
    fetched = hub.encoder_file(None, download=True)
    assert fetched.read_bytes() == content and not fetched.samefile(copy)


def test_a_hub_name_is_served_from_the_hubs_cache(tmp_path, talkwire, small_encoder):
    repository = tmp_path / "hub" / "models--someone--voices"
    for folder in ("refs", f"snapshots/{'a' * 40}"):
        (repository / folder).mkdir(parents=True)
    (repository / "refs" / "main").write_text("a" * 40)
    shutil.copy(small_encoder(), repository / "snapshots" / ("a" * 40))
    env = os.environ | {"HF_HUB_CACHE": str(tmp_path / "hub"), "HF_HUB_OFFLINE": "1"}
    options = "--speakers", tmp_path / "s.db", "--profile", "committee"
    enroll = "enroll", "Ada", *demo_audio.ENROL.glob("Ada/*"), *options
    refusal = talkwire(*enroll, "--encoder", "someone/else", env=env, status=2)
    assert "the hub did not give it" in refusal.stderr
    talkwire(*enroll, "--encoder", "someone/voices", env=env)
