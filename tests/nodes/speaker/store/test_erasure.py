"""What is removed leaves no trace in the file."""

import functools
import sqlite3

import pytest

from stores import loud_pieces, same_model, sql
from talkwire.sourced_audio import SourcedAudio
from talkwire_nodes.speaker.store import Store, file
from talkwire_nodes.speaker.store.removals import being_removed


def test_replace_erases_the_earlier_audio(store, voices):
    old = sql(store, "SELECT pcm FROM clips")[0][0][600_000:600_064]
    assert old in store.path.read_bytes()
    [report] = store.enroll({"Ada": [voices["Ada"][:100_000]]}, replace=True)
    assert report["clips"] == 1 and report["wanted_s"] > 5
    assert old not in store.path.read_bytes()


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


@pytest.mark.parametrize("shrinks", [True, False])
def test_a_removed_clip_leaves_neither_audio_nor_source_nor_anything_learnt(
    store, pair, turns, monkeypatch, shrinks
):
    [report] = store.enroll({"Ada": SourcedAudio(turns["Cleo"], "a private call")}, force=True)
    store.enroll({"Ben": SourcedAudio(turns["Ben"], "a later clip")})
    pieces = loud_pieces(store, *report["added"])
    assert b"private call" in store.path.read_bytes() and pieces[5] in store.path.read_bytes()
    if not shrinks:
        monkeypatch.setattr(file, "_compact", lambda path: None)
    store.remove_clip("Ada", *report["added"])
    left = store.path.read_bytes()
    assert b"private call" not in left and not any(piece in left for piece in pieces)
    store.remove_clip("Ben", 4)
    assert store.speakers() == Store(pair).speakers() and same_model(store, Store(pair))


def test_a_merged_name_is_erased_and_so_is_the_audio_that_it_brought_in_the_end(store, voices, monkeypatch):
    monkeypatch.setattr(file, "_compact", lambda path: None)
    store.enroll({"Cleopatra": voices["Cleo"]})
    pieces = loud_pieces(store, 3)
    store.merge("Cleopatra", "Ada", force=True)
    assert b"Cleopatra" not in store.path.read_bytes() and pieces[5] in store.path.read_bytes()
    store.remove("Ada")
    left = store.path.read_bytes()
    assert not any(piece in left for piece in pieces)
