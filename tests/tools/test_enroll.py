"""`enroll` and `speakers`. Kills at chosen moments of a commit are in tests/nodes/speaker/store/."""

# ruff: noqa: F811
import resource
import shutil
import signal
import subprocess
import sys

import numpy as np
import pytest
import soundfile

from pulse import pulse  # noqa: F401
from talkwire_nodes.audio.files import read_audio, to_pcm16
from talkwire_nodes.speaker.identify import identify
from talkwire_nodes.speaker.store import Store
from talkwire_tools import demo_audio
from talkwire_tools.daemon import local_daemon
from voices import ENROLMENT, demo_store, json_lines, line  # noqa: F401


@pytest.fixture
def store(demo_store, tmp_path):
    (tmp_path / "store").mkdir()
    return Store(shutil.copy(demo_store, tmp_path / "store" / "my speakers.db"))


def names(store):
    return [entry["name"] for entry in store.speakers()]


def put(path, content):
    path.parent.mkdir(parents=True, exist_ok=True)
    if isinstance(content, bytes):
        path.write_bytes(content)
    else:
        soundfile.write(path, content, 16000)
    return path


def test_a_folder_with_stray_files_is_enrolled_into_the_default_store(talkwire, tmp_path, monkeypatch):
    monkeypatch.setenv("XDG_DATA_HOME", str(tmp_path / "data"))
    top = tmp_path / "our voices"
    put(top / "Zoe\u0308 Ådams" / "monday" / "TAKE 1.OPUS", ENROLMENT["Ada"].read_bytes())
    put(top / "Ben" / "no extension", ENROLMENT["Ben"].read_bytes())
    strays = [
        put(top / ".DS_Store", bytes(99)),
        put(top / "loose.wav", line("Cleo")),
        put(top / "Ben" / "notes.txt", b"recorded in the kitchen"),
        put(top / "Ben" / "._take.wav", bytes(99)),
        put(top / "Ben" / "muted.wav", np.zeros(16000)),
        put(top / "photos" / "cat.jpg", bytes(99)).parent,
    ]
    done = talkwire("enroll", "--from", top)
    assert [text.split(":")[0] for text in done.stdout.splitlines()] == ["Ben", "Zoë Ådams"]
    assert all(f"skipped {stray}: " in done.stderr for stray in strays)
    assert identify(Store().model(), line("Ada")).speaker == "Zoë Ådams"
    assert Store().path.stat().st_mode & 0o777 == 0o600
    assert "Zoë Ådams" in talkwire("speakers", "list").stdout


def test_each_unusable_voice_is_explained_and_the_rest_are_enrolled(talkwire, store, tmp_path):
    top, cleo = tmp_path / "voices", read_audio(ENROLMENT["Cleo"], 16000)
    put(top / "Brief" / "a.wav", cleo[:32000])
    put(top / "Cleo" / "a.wav", cleo[:128000])
    put(top / "Cleo" / "b.m4a", b"\0\0\0 ftypM4A " + bytes(99))
    put(top / "Loud" / "a.wav", np.clip(30 * cleo, -1, 1))
    put(top / "Muted" / "a.wav", 0 * cleo)
    put(top / "Twin" / "a.wav", read_audio(ENROLMENT["Ben"], 16000)[5000:])
    done = talkwire("enroll", "--from", top, "--speakers", store.path, status=2)
    said = {text.split(": ")[1]: text for text in done.stderr.splitlines()}
    assert "s of speech; it needs" in said["Brief"] and "clipped" in said["Loud"]
    assert "silent" in said["Muted"] and "sounds like Ben" in said["Twin"]
    assert "cut off" in said[str(top / "Cleo" / "b.m4a")]
    assert done.stdout.startswith("Cleo: enrolled") and "s more would make it surer" in done.stdout
    assert names(store) == ["Ada", "Ben", "Cleo"]


def test_raw_pcm_is_enrolled_from_standard_input(talkwire, store):
    pcm = to_pcm16(read_audio(ENROLMENT["Cleo"], 24000)).tobytes()
    arguments = ("enroll", "Cleo", "-", "--rate", 24000, "--json", "--speakers", store.path)
    [report] = json_lines(talkwire(*arguments, input=pcm, text=False))
    assert report["audio_s"] == pytest.approx(len(pcm) / 48000, abs=0.01) and report["wanted_s"] == 0
    assert identify(store.model(), line("Cleo")).speaker == "Cleo"


def test_the_microphone_is_recorded_for_as_long_as_asked(pulse, store):
    command = [sys.executable, "-m", "talkwire_tools", "enroll", "Cleo", "--mic", "--seconds", "7"]
    with subprocess.Popen([*command, "--speakers", store.path], stderr=subprocess.PIPE, text=True) as process:
        assert any("read this aloud" in text for text in process.stderr)
        pulse.play("mouth", read_audio(ENROLMENT["Cleo"], 48000), 48000)
        assert process.wait() == 0, process.stderr.read()
    assert store.speakers()[2]["audio_s"] == pytest.approx(7, abs=0.2)
    assert identify(store.model(), line("Cleo")).best == "Cleo"


def test_a_full_disk_is_named_and_loses_nothing(talkwire, store, demo_store):
    def fill_disk():
        signal.signal(signal.SIGXFSZ, signal.SIG_IGN)
        resource.setrlimit(resource.RLIMIT_FSIZE, (store.path.stat().st_size + 100_000,) * 2)

    arguments = ("enroll", "Cleo", ENROLMENT["Cleo"], "--speakers", store.path)
    done = talkwire(*arguments, preexec_fn=fill_disk, status=2)
    assert "disk is full" in done.stderr and not done.stdout
    assert store.speakers() == Store(demo_store).speakers()
    assert identify(store.model(), line("Ada")).speaker == "Ada"


def test_a_mistaken_store_path_destroys_nothing(talkwire, tmp_path):
    audio = put(tmp_path / "cleo.opus", ENROLMENT["Cleo"].read_bytes())
    assert "not a Talkwire" in talkwire("enroll", "Cleo", audio, "--speakers", audio, status=2).stderr
    assert audio.read_bytes() == ENROLMENT["Cleo"].read_bytes()


def test_rename_then_remove_erases_the_name_and_the_voice(talkwire, store):
    [(_, [ada])] = store.voices(["Ada"])
    loudest = int(np.abs(ada).argmax())
    piece = to_pcm16(ada[loudest + 1 : loudest + 17] / 2.0 ** np.frexp(ada[loudest])[1]).tobytes()
    talkwire("speakers", "rename", "Ada", "Ada Lovelace", "--speakers", store.path)
    assert b"Lovelace" in store.path.read_bytes() and piece in store.path.read_bytes()
    talkwire("speakers", "remove", "Ada Lovelace", "Typo", "--speakers", store.path, status=2)
    assert len(names(store)) == 2
    talkwire("speakers", "remove", "Ada Lovelace", "--speakers", store.path)
    assert b"Lovelace" not in store.path.read_bytes() and piece not in store.path.read_bytes()
    assert list(store.path.parent.iterdir()) == [store.path]
    assert identify(store.model(), line("Ada")).speaker is None


def test_an_export_is_private_replaces_nothing_unasked_and_imports_elsewhere(talkwire, store, tmp_path):
    export, mine = put(tmp_path / "ben.db", b"precious"), ("--speakers", store.path)
    assert "--force" in talkwire("speakers", "export", export, *mine, status=2).stderr
    assert "an input" in talkwire("speakers", "export", store.path, "--force", *mine, status=2).stderr
    assert export.read_bytes() == b"precious"
    talkwire("speakers", "export", export, "Ben", "--force", *mine)
    assert export.stat().st_mode & 0o777 == 0o600
    other = Store(tmp_path / "other.db")
    talkwire("speakers", "import", export, "--speakers", other.path)
    assert other.speakers() == store.speakers()[1:]


def test_retraining_changes_the_profile_without_the_files(talkwire, store):
    talkwire("speakers", "retrain", "--profile", "paper", "--speakers", store.path)
    assert store.profile == "paper" and identify(store.model(), line("Ben")).speaker == "Ben"


def test_a_daemon_s_speakers_are_changed_with_the_same_checks(talkwire, store, tmp_path):
    put(tmp_path / "voices" / "Cleo" / "a.opus", ENROLMENT["Cleo"].read_bytes())
    put(tmp_path / "voices" / "Cleo" / "muted.wav", np.zeros(16000))
    put(tmp_path / "voices" / "Brief" / "a.wav", line("Cleo")[:24000])
    with local_daemon(store.path) as url:
        done = talkwire("enroll", "--from", tmp_path / "voices", "--connect", url, status=2)
        assert "Brief: only" in done.stderr and "muted.wav: it is silent" in done.stderr
        talkwire("speakers", "remove", "Ada", "--connect", url)
        assert json_lines(talkwire("speakers", "list", "--json", "--connect", url)) == store.speakers()
    assert names(store) == ["Ben", "Cleo"]


def test_a_conversation_a_call_or_a_second_spelling_needs_force(talkwire, store, tmp_path):
    ada, cleo = (read_audio(ENROLMENT[name], 16000)[:160_000] for name in ("Ada", "Cleo"))
    top, mine = tmp_path / "voices", ("--speakers", store.path)
    put(top / "Call" / "a.wav", np.column_stack((ada, cleo)))
    put(top / "Eve" / "a.opus", demo_audio.CONVERSATION.read_bytes())
    put(top / "ben" / "a.wav", cleo)
    with local_daemon(store.path) as url:
        for where in (mine, ("--connect", url)):
            said = talkwire("enroll", "--from", top, *where, status=2).stderr
            assert "channels hold different voices" in said and "more than one voice" in said
            assert "only in case from Ben" in said and names(store) == ["Ada", "Ben"]
    talkwire("enroll", "--from", top, "--force", *mine)
    assert names(store) == ["Ada", "Ben", "Call", "Eve", "ben"]


def test_an_import_into_a_daemon_is_checked_too(talkwire, store, tmp_path):
    other = Store(tmp_path / "other.db")
    other.enroll({"Ada": ENROLMENT["Cleo"]})
    with local_daemon(store.path) as url:
        done = talkwire("speakers", "import", other.path, "--connect", url, status=2)
        assert "does not sound like the Ada" in done.stderr and store.speakers()[0]["clips"] == 1
        talkwire("speakers", "import", other.path, "--connect", url, "--force")
    assert store.speakers()[0]["clips"] == 2
