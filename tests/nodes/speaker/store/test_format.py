"""The file: released stores, their migration, and files that cannot be trusted."""

import shutil
import subprocess
import sys
import zlib
from pathlib import Path

import pytest

from stores import names, same_model, sql
from talkwire.errors import TalkwireError
from talkwire_nodes.speaker.identify import identify
from talkwire_nodes.speaker.store import Store
from talkwire_tools import demo_audio

FROZEN = Path(__file__).with_name("store-version-1.db")


def test_a_missing_file_is_an_empty_store_and_reading_makes_none(tmp_path):
    store = Store(tmp_path / "none.db")
    assert (store.profile, store.speakers(), store.model().names) == ("standard", [], ())
    with pytest.raises(TalkwireError, match="nobody called Ada"):
        store.remove("Ada")
    assert not store.path.exists()


def test_the_store_is_one_private_file(pair):
    assert list(pair.parent.iterdir()) == [pair]
    assert pair.stat().st_mode & 0o777 == 0o600


@pytest.mark.parametrize(
    ("damage", "cause"),
    [
        ("PRAGMA user_version = 3", "later Talkwire"),
        ("PRAGMA application_id = 0", "not a Talkwire"),
        ("UPDATE settings SET profile = 'os'", "damaged"),
        ("DELETE FROM settings", "damaged"),
        ("UPDATE clips SET pcm = x'0000' WHERE id = 1", "audio of Ada is damaged"),
        ("UPDATE clips SET exponent = 'x'", "damaged"),
        ("CREATE TRIGGER t AFTER DELETE ON arrays BEGIN DELETE FROM clips; END", "triggers"),
    ],
)
def test_a_store_that_cannot_be_trusted_is_refused_and_left_alone(store, damage, cause):
    sql(store, damage)
    before = store.path.read_bytes()
    with pytest.raises(TalkwireError, match=cause):
        store.retrain()
    assert store.path.read_bytes() == before


def test_another_kind_of_file_or_a_cut_store_is_never_written_to(store, voices):
    for content, cause in [
        (store.path.read_bytes()[:50_000], "cut off"),
        (b"my notes" * 99, "not a Talkwire"),
    ]:
        store.path.write_bytes(content)
        with pytest.raises(TalkwireError, match=cause):
            store.enroll({"Cleo": [voices["Cleo"]]})
        assert store.path.read_bytes() == content


def test_the_frozen_version_1_store_opens_whole(tmp_path, turns):
    """Made by the first release from the demo's synthetic speech. Never write it again."""
    store = Store(shutil.copy(FROZEN, tmp_path))
    assert (store.profile, names(store)) == ("paper", ["Ada Zoë", "Ben"])
    audio = [zlib.crc32(clip.astype("<f4").tobytes()) for _, clips in store.voices() for clip in clips]
    assert audio == [1251325124, 1012691693, 2812554358]
    for profile in (None, "standard"):
        if profile:
            store.retrain(profile)
        assert [identify(store.model(), turns[name]).best for name in ("Ada", "Ben")] == ["Ada Zoë", "Ben"]


def test_a_released_store_is_trained_again_and_the_command_says_so(talkwire, released, tmp_path):
    store = Store(shutil.copyfile(released, tmp_path / "old.db"))
    before, stale = store.speakers(), store.profile == "standard"
    if released == FROZEN:
        sql(store, "UPDATE settings SET profile = 'standard'")
        stale = True
    done = talkwire("identify", demo_audio.CONVERSATION, "--speakers", store.path)
    assert ("again from their audio" in done.stderr) == stale
    assert sql(store, "SELECT model_version FROM settings") == [(store.model().version,)]
    assert store.speakers() == before
    assert all(identify(store.model(), clips).best == name for name, clips in store.voices())


def test_a_store_that_was_saved_with_an_unknown_keyword_opens_again(store, pair):
    sql(store, """UPDATE settings SET options = '{"overwrite": true, "rate": "8000"}'""")
    assert same_model(store, Store(pair))
    store.retrain()
    assert sql(store, "SELECT options FROM settings") == [("{}",)]


@pytest.fixture(params=[FROZEN.name, "standard.db", "paper.db"])
def released(request):
    if request.param == FROZEN.name:
        return FROZEN
    path = request.getfixturevalue("corpus").parent / "released" / "c21ae42" / request.param
    if not path.exists():
        pytest.skip("needs the stores of release 0.1.0 in ../shared/released")
    return path


def test_version_1_is_read_as_it_stands_and_its_first_change_migrates_it_whole(released, tmp_path):
    store = Store(shutil.copyfile(released, tmp_path / "old.db"))
    name, rows = names(store)[0], sql(store, "SELECT * FROM clips")
    clips = store.clips(name)
    assert (clips[0]["date"], clips[0]["source"]) == (None, None)
    assert store.path.read_bytes() == released.read_bytes()
    store.set_threshold(0.5)
    assert sql(store, "PRAGMA user_version") == [(2,)] and sql(store, "SELECT * FROM clips") == rows
    [(_, [audio, *_])] = store.voices([name])
    [report] = store.enroll({name: audio[999:]})
    assert report["added"] == [rows[-1][0] + 1] and store.model().threshold == 0.5


MIGRATE_UNTIL_KILLED = """
import itertools, os, resource, shutil, signal, sqlite3, sys
from talkwire_nodes.speaker.store import Store
connect, released, folder = sqlite3.connect, *sys.argv[1:]

def killed(name, arm):
    store = Store(shutil.copyfile(released, f"{folder}/{name}.db"))
    if child := os.fork():
        return os.waitpid(child, 0)[1] != 0
    arm()
    store.set_threshold(0.5)
    os._exit(0)

def at_statement(number):
    seen = itertools.count()
    def traced(*arguments, **options):
        connection = connect(*arguments, **options)
        connection.set_trace_callback(lambda _: next(seen) == number and os.kill(os.getpid(), 9))
        return connection
    sqlite3.connect = traced

def at_size(limit):
    signal.signal(signal.SIGXFSZ, signal.SIG_DFL)
    resource.setrlimit(resource.RLIMIT_CORE, (0, 0))
    resource.setrlimit(resource.RLIMIT_FSIZE, (limit, limit))

next(n for n in itertools.count() if not killed(f"statement-{n}", lambda: at_statement(n)))
for limit in (1000, 5000, os.path.getsize(released) + 100):
    killed(f"size-{limit}", lambda: at_size(limit))
"""


def test_a_kill_at_any_statement_or_inside_the_commit_of_a_migration_loses_nothing(tmp_path):
    subprocess.run([sys.executable, "-c", MIGRATE_UNTIL_KILLED, FROZEN, tmp_path], check=True)
    assert len(list(tmp_path.glob("size-*.db-journal"))) == 3
    outcomes = []
    for store in map(Store, tmp_path.glob("*.db")):
        assert names(store) == ["Ada Zoë", "Ben"]
        outcomes.append(store.path.read_bytes() == FROZEN.read_bytes())
        if not outcomes[-1]:
            assert sql(store, "PRAGMA user_version") == [(2,)] and store.threshold()["saved"] == 0.5
    assert outcomes.count(False) == 1 and len(outcomes) > 20
