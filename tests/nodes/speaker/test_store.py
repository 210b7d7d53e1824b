import functools
import os
import shutil
import sqlite3
import subprocess
import sys
import threading
import time
import zlib
from contextlib import closing
from pathlib import Path

import numpy as np
import pytest

from talkwire.errors import TalkwireError
from talkwire_nodes.audio.files import read_audio
from talkwire_nodes.dsp.resample import Resampler
from talkwire_nodes.speaker.identify import identify
from talkwire_nodes.speaker.store import Store
from talkwire_nodes.speaker.store.file import Clip
from talkwire_nodes.speaker.store.removals import being_removed
from talkwire_tools import demo_audio

FROZEN = Path(__file__).with_name("store-version-1.db")


@pytest.fixture(scope="module")
def voices():
    return {path.parent.name: read_audio(path, 16000) for path in sorted(demo_audio.ENROL.glob("*/*"))}


@pytest.fixture(scope="module")
def turns():
    talk = read_audio(demo_audio.CONVERSATION, 16000)
    return {t["speaker"]: talk[int(t["start"] * 16000) : int(t["end"] * 16000)] for t in demo_audio.turns()}


@pytest.fixture(scope="module")
def pair(tmp_path_factory, voices):
    store = Store(tmp_path_factory.mktemp("store") / "pair.db")
    store.enroll({name: [voices[name]] for name in ("Ada", "Ben")})
    return store.path


@pytest.fixture
def store(tmp_path, pair):
    return Store(shutil.copy(pair, tmp_path / "spëakers ?#%.db"))


def names(store):
    return [entry["name"] for entry in store.speakers()]


def sql(store, statement):
    with closing(sqlite3.connect(store.path)) as connection, connection:
        return connection.execute(statement).fetchall()


def same_model(one, other):
    first, second = one.model().arrays(), other.model().arrays()
    return first.keys() == second.keys() and all(np.array_equal(first[key], second[key]) for key in first)


def test_a_missing_file_is_an_empty_store_and_reading_makes_none(tmp_path):
    store = Store(tmp_path / "none.db")
    assert (store.profile, store.speakers(), store.model().names) == ("standard", [], ())
    with pytest.raises(TalkwireError, match="nobody called Ada"):
        store.remove("Ada")
    assert not store.path.exists()


def test_the_store_is_one_private_file(pair):
    assert list(pair.parent.iterdir()) == [pair]
    assert pair.stat().st_mode & 0o777 == 0o600


def test_a_new_speaker_is_named_and_the_revision_moves(store, voices, turns):
    before = store.revision()
    assert identify(store.model(), turns["Cleo"]).speaker is None
    assert store.revision() == before
    store.enroll({"Cleo": [voices["Cleo"]]})
    assert store.revision() != before
    assert [identify(store.model(), turns[name]).speaker for name in turns] == list(turns)


def test_audio_is_added_to_a_speaker_once_and_the_model_follows(store, pair, turns):
    for _ in range(2):
        [report] = store.enroll({"Ada": [turns["Ada"]]})
        assert report["clips"] == 2
    assert not same_model(store, Store(pair))


def test_replace_erases_the_earlier_audio(store, voices):
    old = sql(store, "SELECT pcm FROM clips")[0][0][600_000:600_064]
    assert old in store.path.read_bytes()
    [report] = store.enroll({"Ada": [voices["Ada"][:100_000]]}, replace=True)
    assert report["clips"] == 1 and report["wanted_s"] > 5
    assert old not in store.path.read_bytes()


@pytest.mark.parametrize("gain", [1e-3, 1, 30000])
def test_audio_is_kept_at_any_level(voices, gain):
    samples = voices["Ada"] * np.float32(gain)
    assert np.abs(Clip.of(samples, 0).samples - samples).max() <= np.abs(samples).max() / 2**15


@pytest.mark.parametrize(
    ("spoil", "cause"),
    [
        (lambda x: 0 * x, "silent"),
        (lambda x: x[:0], "silent"),
        (lambda x: np.append(x, np.nan), "NaN"),
        (lambda x: x * 1e30, "out of range"),
        (lambda x: np.stack([x, x])[None], "shape"),
        (lambda x: x.astype(np.complex64), "complex"),
        (lambda x: x[20000:20100], "no speech"),
        (lambda x: x[:32000], r"only \d.\d s of speech; it needs \d.\d s more"),
        (lambda x: np.clip(30 * x, -1, 1), "clipped"),
        (lambda x: Resampler(48000, 16000)(np.clip(30 * Resampler(16000, 48000)(x), -1, 1)) / 4, "clipped"),
        (lambda x: np.tile(x, 50), "20 minutes"),
    ],
)
def test_unusable_audio_is_explained_and_loses_nothing(store, pair, voices, spoil, cause):
    with pytest.raises(TalkwireError, match=cause):
        store.enroll({"Cleo": [voices["Cleo"]], "Ada": [spoil(voices["Ada"])]}, replace=True)
    assert store.path.read_bytes() == pair.read_bytes()


def test_one_refused_voice_need_not_stop_the_rest(store, voices):
    errors, silence = [], np.zeros(16000, np.float32)
    [report] = store.enroll(
        {"Ada": [silence], "Cleo": [silence, voices["Cleo"]]}, replace=True, refused=errors.append
    )
    assert len(errors) == 1 and report["skipped"][0][0] == 0
    assert names(store) == ["Ada", "Ben", "Cleo"] == list(store.model().names)


def test_a_voice_is_not_enrolled_under_a_second_name_unless_forced(store, voices):
    with pytest.raises(TalkwireError, match="same audio is already enrolled as Ben"):
        store.enroll({"Benjamin": [voices["Ben"]]})
    talk = read_audio(demo_audio.CONVERSATION, 16000)
    lines = [
        talk[int(t["start"] * 16000) : int(t["end"] * 16000)]
        for t in demo_audio.turns()
        if t["speaker"] == "Ben"
    ]
    with pytest.raises(TalkwireError, match="sounds like Ben"):
        store.enroll({"Benjamin": lines})
    store.enroll({"Benjamin": lines}, force=True)
    assert "Benjamin" in names(store)


@pytest.mark.parametrize("name", ["", " ", "Unknown", "a\nb", "\x1b[2J", "caf\udce9", "x" * 101, "Ben"])
def test_bad_names_are_refused(store, name):
    with pytest.raises(TalkwireError):
        store.rename("Ada", name)
    assert names(store) == ["Ada", "Ben"]


def test_names_are_text_and_accents_have_one_spelling(store, turns):
    store.rename("Ada", "Zoe\u0308'); DROP TABLE clips; --")
    assert identify(store.model(), turns["Ada"]).speaker == "Zoë'); DROP TABLE clips; --"
    store.remove("Zoe\u0308'); DROP TABLE clips; --")
    assert names(store) == ["Ben"]


def test_removing_leaves_no_trace_in_the_file(store, voices, tmp_path):
    store.rename("Ada", "Ada Lovelace")
    pcm = sql(store, "SELECT pcm FROM clips")[0][0]
    pieces = [pcm[at : at + 48] for at in range(0, len(pcm) - 48, 1000)]
    bens = sql(store, "SELECT pcm FROM clips")[1][0]
    pieces = [piece for piece in pieces if piece not in bens]  # their pauses hold the same faint noise
    assert sum(piece in store.path.read_bytes() for piece in pieces[:50]) > 40
    store.remove("Ada Lovelace")
    left = store.path.read_bytes()
    assert b"Lovelace" not in left and not any(piece in left for piece in pieces)
    never = Store(tmp_path / "never.db")
    never.enroll({"Ben": [voices["Ben"]]})
    assert same_model(store, never)
    store.remove("Ben")
    assert store.model().names == () and store.path.stat().st_size < 1 << 20


def test_readers_see_the_old_store_during_training_and_writers_take_turns(store, voices, turns):
    seen, second = [], threading.Thread(target=store.rename, args=("Ben", "Benjamin"))

    def progress(done, total):
        seen.append(store.model().names)
        if len(seen) == 1:
            second.start()

    store.enroll({"Cleo": [np.tile(voices["Cleo"], 4)], "Ada": [turns["Ada"]]}, progress=progress)
    second.join()
    assert len(seen) > 2 and set(seen) == {("Ada", "Ben")}
    assert names(store) == ["Ada", "Benjamin", "Cleo"]


ENROL_ON_CUE = """
import os, resource, signal, sys
from talkwire_nodes.audio.files import read_audio
from talkwire_nodes.speaker.store import Store, TalkwireError
from talkwire_tools.demo_audio import ENROL
voices = {"Cleo": [read_audio(ENROL / "Cleo" / "sentences.opus", 16000)]}
Store(sys.argv[1]).enroll(voices)
for line in sys.stdin:
    path, limit, full = line.split("\\t")
    if child := os.fork():
        print(child, flush=True)
        os.waitid(os.P_PID, child, os.WEXITED | os.WNOWAIT)
        print("ended", flush=True)
        continue
    signal.signal(signal.SIGXFSZ, signal.SIG_IGN if int(full) else signal.SIG_DFL)
    resource.setrlimit(resource.RLIMIT_CORE, (0, 0))
    resource.setrlimit(resource.RLIMIT_FSIZE, (int(limit), int(limit)))
    try:
        Store(path).enroll(voices)
    except TalkwireError:
        pass
    os._exit(0)
"""


def test_a_kill_or_a_full_disk_at_any_moment_leaves_the_old_store_or_the_new(tmp_path, pair):
    old, new = Store(pair), Store(shutil.copy(pair, tmp_path / "new.db"))
    command = [sys.executable, "-c", ENROL_ON_CUE, new.path]
    with subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE, text=True) as parent:

        def attempt(limit=1 << 40, full=False, kill_after_s=None):
            """A limit on file size kills the writer, or fails its write, at an exact point of the commit."""
            store = Store(shutil.copy(pair, tmp_path / "tried.db"))
            print(store.path, limit, int(full), sep="\t", file=parent.stdin, flush=True)
            child, began = int(parent.stdout.readline()), time.monotonic()
            if kill_after_s is not None:
                time.sleep(kill_after_s)
                os.kill(child, 9)
            parent.stdout.readline()
            took_s, half_written = time.monotonic() - began, Path(f"{store.path}-journal").exists()
            whole = new if "Cleo" in names(store) else old
            assert store.speakers() == whole.speakers() and same_model(store, whole)
            assert sql(store, "PRAGMA integrity_check") == [("ok",)] and list(store.voices())
            return whole is new, half_written and store.path.stat().st_size == pair.stat().st_size, took_s

        enrolled, _, took_s = attempt()
        assert enrolled
        limits = [
            1000,
            9000,
            *np.linspace(pair.stat().st_size, new.path.stat().st_size - 9000, 4).astype(int),
        ]
        assert all(attempt(limit)[:2] == (False, True) for limit in limits)
        assert not any(attempt(limit, full=True)[0] for limit in limits[::2])
        for share in np.linspace(0, 1.1, 12):
            attempt(kill_after_s=share * took_s)


@pytest.mark.parametrize(
    "damage", ["UPDATE settings SET model_version = 0", "UPDATE arrays SET npy = x'00'", "DELETE FROM arrays"]
)
def test_an_old_or_damaged_model_is_trained_again(store, pair, damage):
    sql(store, damage)
    assert same_model(store, Store(pair))
    assert sql(store, "SELECT * FROM arrays") == sql(Store(pair), "SELECT * FROM arrays")


def test_a_later_release_s_model_is_left_in_the_file(store, pair):
    sql(store, "UPDATE settings SET model_version = 9999")
    before = store.path.read_bytes()
    assert same_model(store, Store(pair)) and store.path.read_bytes() == before


@pytest.mark.parametrize(
    ("damage", "cause"),
    [
        ("PRAGMA user_version = 2", "later Talkwire"),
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


def test_copies_merge_or_mirror(store, tmp_path, voices):
    other = Store(tmp_path / "other.db")
    other.enroll({"Cleo": [voices["Cleo"]]}, "paper")
    for _ in range(2):
        other.copy_from(store, ["Ada"])
    assert [(e["name"], e["clips"]) for e in other.speakers()] == [("Cleo", 1), ("Ada", 1)]
    assert other.profile == "paper"
    other.copy_from(store, replace=True)
    assert other.speakers() == store.speakers() and same_model(other, store)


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


@pytest.mark.parametrize("file", ["standard.db", "paper.db", FROZEN.name])
def test_a_released_store_is_trained_again_and_the_command_says_so(talkwire, request, tmp_path, file):
    released = FROZEN
    if file != FROZEN.name:
        released = request.getfixturevalue("corpus").parent / "released" / "c21ae42" / file
    if not released.exists():
        pytest.skip("needs the stores of release 0.1.0 in ../shared/released")
    store = Store(shutil.copyfile(released, tmp_path / file))
    before, stale = store.speakers(), store.profile == "standard"
    if file == FROZEN.name:
        sql(store, "UPDATE settings SET profile = 'standard'")
        stale = True
    done = talkwire("identify", demo_audio.CONVERSATION, "--speakers", store.path)
    assert ("again from their audio" in done.stderr) == stale
    assert sql(store, "SELECT model_version FROM settings") == [(store.model().version,)]
    assert store.speakers() == before
    assert all(identify(store.model(), clips).best == name for name, clips in store.voices())


def test_a_change_to_an_old_store_says_that_everybody_is_trained(store, voices, caplog):
    sql(store, "UPDATE settings SET model_version = 1")
    with caplog.at_level("INFO"):
        store.enroll({"Cleo": voices["Cleo"]})
    assert caplog.text.count("again from their audio") == 1


def test_a_stored_voice_without_speech_leaves_the_others_usable(store, voices, turns, caplog):
    hum = Clip.of(np.sin(np.arange(80_000, dtype=np.float32) / 20), 5.0)
    change = f"exponent = {hum.exponent}, crc32 = {hum.crc32}, pcm = x'{hum.pcm.hex()}'"
    sql(store, f"UPDATE clips SET {change} WHERE id = 1")
    sql(store, "UPDATE settings SET model_version = 1")
    assert identify(store.model(), turns["Ben"]).speaker == "Ben" and "Ada is never named" in caplog.text
    revision = store.revision()
    assert store.model().names == ("Ben",) and store.revision() == revision
    store.enroll({"Cleo": voices["Cleo"]})
    assert names(store) == ["Ada", "Ben", "Cleo"] and store.model().names == ("Ben", "Cleo")
    store.enroll({"Ada": voices["Ada"]})
    assert identify(store.model(), turns["Ada"]).speaker == "Ada"


def test_a_store_that_was_saved_with_an_unknown_keyword_opens_again(store, pair):
    sql(store, """UPDATE settings SET options = '{"overwrite": true, "rate": "8000"}'""")
    assert same_model(store, Store(pair))
    store.retrain()
    assert sql(store, "SELECT options FROM settings") == [("{}",)]


@pytest.mark.parametrize("change", ["remove", "replace", "mirror"])
def test_erasing_succeeds_and_is_whole_with_no_room_to_shrink_the_file(
    store, pair, voices, monkeypatch, caplog, change
):
    class NearlyFull(sqlite3.Connection):
        def execute(self, statement, *values):
            if statement == "VACUUM":
                error = sqlite3.OperationalError("database or disk is full")
                error.sqlite_errorcode = sqlite3.SQLITE_FULL
                raise error
            return super().execute(statement, *values)

    store.rename("Ada", "Ada Lovelace")
    [(adas,), (bens,)] = sql(store, "SELECT pcm FROM clips")
    pieces = [piece for at in range(0, len(adas) - 48, 2000) if (piece := adas[at : at + 48]) not in bens]
    monkeypatch.setattr(sqlite3, "connect", functools.partial(sqlite3.connect, factory=NearlyFull))
    if change == "remove":
        store.remove("Ada Lovelace")
    elif change == "replace":
        store.enroll({"Ada Lovelace": voices["Cleo"]}, replace=True)
    else:
        store.copy_from(Store(pair), ["Ben"], replace=True)
    left = store.path.read_bytes()
    assert (b"Lovelace" in left) == (change == "replace") and "the disk is full" in caplog.text
    assert not any(piece in left for piece in pieces if any(piece))


def test_a_mirror_announces_whom_it_erases_before_it_trains(store, pair):
    seen = set()
    store.copy_from(
        Store(pair), ["Ben"], True, lambda done, total: seen.add(being_removed(store.path, ["Ada", "Ben"]))
    )
    assert seen == {frozenset({"Ada"})} and list(store.path.parent.iterdir()) == [store.path]


def test_files_and_folders_are_enrolled_singly_or_in_lists(tmp_path, pair):
    store = Store(tmp_path / "paths.db")
    store.enroll({"Ada": str(demo_audio.ENROL / "Ada"), "Ben": [demo_audio.ENROL / "Ben" / "sentences.opus"]})
    assert store.speakers() == Store(pair).speakers() and same_model(store, Store(pair))


@pytest.mark.parametrize(
    "convert",
    [
        lambda x: x.astype(np.float64),
        lambda x: [(x * 32767).astype(np.int16)],
        lambda x: (np.column_stack((x, -x)) * 2.0**30).astype(np.int32),
        lambda x: (x * 32767).astype("<i2").tobytes(),
    ],
)
def test_arrays_are_enrolled_at_their_own_rate(store, voices, turns, convert):
    [report] = store.enroll({"Cleo": convert(Resampler(16000, 48000)(voices["Cleo"]) / 2)}, rate=48_000)
    assert report["audio_s"] == pytest.approx(len(voices["Cleo"]) / 16000, abs=0.01)
    assert identify(store.model(), turns["Cleo"]).speaker == "Cleo"


@pytest.mark.parametrize(
    ("call", "cause"),
    [
        (lambda store, x: store.enroll({"Cleo": x}, "paper", overwrite=True), "unknown keyword `overwrite`"),
        (lambda store, x: store.retrain(overwrite="yes"), "unknown keyword `overwrite`"),
        (lambda store, x: store.retrain(encoder="a.onnx"), "only for the committee"),
        (lambda store, x: store.retrain("committee", encoder=3), "text or a path"),
        (lambda store, x: store.retrain("fast"), "no profile 'fast'"),
        (lambda store, x: store.retrain("paper", "a.onnx"), "a function"),
        (lambda store, x: store.enroll("Cleo", x), "names and their audio"),
        (lambda store, x: store.enroll({7: x}), "name is text"),
        (lambda store, x: store.enroll({"Cleo": None}), "Cleo: "),
        (lambda store, x: store.enroll({"Cleo": []}), "no usable audio"),
        (lambda store, x: store.enroll({"Cleo": "missing.wav"}), "missing.wav"),
        (lambda store, x: store.enroll({"Cleo": x}, rate=0), "Hz"),
        (lambda store, x: store.remove(["Ada"]), "name is text"),
        (lambda store, x: store.rename("Ada", None), "name is text"),
        (lambda store, x: store.model_without(None), "name is text"),
        (lambda store, x: list(store.voices(3)), "list of names"),
        (lambda store, x: store.copy_from("other.db"), "expected a Store"),
        (lambda store, x: Store(3), "path of a speaker store"),
    ],
)
def test_a_bad_argument_is_named_and_changes_nothing(store, pair, voices, call, cause):
    with pytest.raises(TalkwireError, match=cause):
        call(store, voices["Cleo"])
    assert store.path.read_bytes() == pair.read_bytes()


def test_one_speaker_s_damaged_audio_does_not_stop_a_newcomer(store, voices):
    sql(store, "UPDATE clips SET pcm = x'0000' WHERE id = 1")
    store.enroll({"Cleo": voices["Cleo"]})
    assert store.model().names == ("Ada", "Ben", "Cleo")
