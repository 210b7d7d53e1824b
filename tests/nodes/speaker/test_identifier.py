import shutil

import numpy as np
import pytest

from talkwire import Client, Identifier, Store, TalkwireError, identify, read_audio, voiceprint
from talkwire.frames import Batch
from talkwire_nodes import front_end
from talkwire_nodes.audio.files import AudioWriter, to_pcm16
from talkwire_nodes.speaker.tracker import Tracker
from talkwire_tools.daemon import local_daemon
from talkwire_tools.demo_audio import CONVERSATION
from voices import ENROLMENT, line


@pytest.fixture(scope="module")
def pcm():
    return to_pcm16(read_audio(CONVERSATION, 48_000)[: 9 * 48_000])


def events_of(identifier, chunks):
    return [event for chunk in chunks for event in identifier.process(chunk)] + identifier.flush()


def test_it_gives_exactly_the_daemons_events(demo_store, pcm):
    with (
        local_daemon(demo_store) as address,
        Client(address) as client,
        client.open("talk", 48_000) as stream,
    ):
        stream.send(pcm.tobytes())
        stream.end()
        expected = list(stream)
    assert [event["speaker"] for event in expected if event.get("final")][:2] == ["Ada", "Ben"]
    assert events_of(Identifier(Store(demo_store), rate=48_000), [pcm]) == expected


def test_every_form_of_the_same_audio_gives_the_same_events(demo_store, pcm):
    identifier, raw = Identifier(Store(demo_store), rate=48_000), pcm.tobytes()
    expected = events_of(identifier, [pcm])
    forms = [
        [raw[begin : begin + 1001] for begin in range(0, len(raw), 1001)],
        np.array_split(pcm / 32768, 70),
        np.array_split(pcm[:, None].astype(np.int32) << 16, 9),
        np.array_split(np.column_stack((pcm, pcm)), 333),
        [b"", np.empty(0), pcm[::-1].copy()[::-1], []],
    ]
    for chunks in forms:
        assert events_of(identifier, chunks) == expected
    stereo = Identifier(Store(demo_store), rate=48_000, channels=2)
    assert (
        events_of(stereo, (pcm.repeat(2).tobytes()[i:][:9999] for i in range(0, 4 * len(pcm), 9999)))
        == expected
    )


@pytest.mark.parametrize(("profile", "size"), [("standard", 100), ("standard", 320), ("paper", 160)])
def test_each_event_comes_with_the_first_chunk_that_completes_it(trained, talk, profile, size):
    model, buffer = trained(profile), np.empty(size, np.float32)
    identifier, stages = Identifier(model), [*front_end.stages(profile), Tracker(model)]
    for chunk in talk[: 13 * 16_000].reshape(-1, size):
        buffer[:] = chunk
        assert identifier.process(buffer) == front_end.step(stages, Batch.one(0, 0, chunk), False).data


def test_a_removed_speaker_is_not_named_again(demo_store, tmp_path):
    identifier = Identifier(store := Store(shutil.copy(demo_store, tmp_path)))
    assert "Ada" in str(identifier.process(line("Ada")))
    store.remove("Ada")
    assert "Ada" not in str(events_of(identifier, [line("Ada")]))


def test_identify_takes_paths_bytes_and_arrays_at_any_rate(demo_store, tmp_path):
    store, samples = Store(demo_store), line("Ben", 44_100)
    with AudioWriter(file := tmp_path / "ben.wav", 44_100) as writer:
        writer.write(samples)
    expected = identify(store, file)
    assert expected.speaker == "Ben"
    pcm = to_pcm16(samples)
    for audio in str(file), pcm, pcm.tobytes(), pcm[:, None] / 32768, iter(np.array_split(pcm, 7)):
        assert identify(store.model(), audio, rate=44_100) == expected
    for audio in np.column_stack((samples, -samples)), pcm.astype(float):
        assert identify(store, audio, rate=44_100).speaker == "Ben"


def test_a_voiceprint_is_nearest_to_the_same_persons():
    enrolled = np.array([voiceprint(path) for path in ENROLMENT.values()])
    cosines = np.array([voiceprint(line(name, 8000), rate=8000) for name in ENROLMENT]) @ enrolled.T
    assert cosines.argmax(1).tolist() == [0, 1, 2]
    assert np.linalg.norm(enrolled, axis=1) == pytest.approx(1)


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda store: identify(store, "no-such.wav"), "no-such.wav"),
        (lambda store: identify(store, None), "shape"),
        (lambda store: identify(store, np.zeros((2, 16_000))), "shape"),
        (lambda store: identify(store, np.full(9, np.nan)), "NaN"),
        (lambda store: identify(store, np.zeros(9), rate=16.0), "whole number"),
        (lambda store: identify(store, np.zeros(9), threshold=90), "from 0 to 1"),
        (lambda store: identify(str(store.path), np.zeros(9)), "expected a Store"),
        (lambda store: identify(Store(store.path.with_name("typo.db")), b""), "nobody is enrolled"),
        (lambda store: Identifier(store, rate=48), "48 Hz"),
        (lambda store: Identifier(store, channels=0), "channels"),
        (lambda store: Identifier(store).process("ada.wav"), "shape"),
        (lambda store: events_of(Identifier(store), [np.zeros(9), np.zeros((9, 2))]), "now has 2"),
        (lambda store: voiceprint(np.zeros(16_000)), "no speech"),
        (lambda store: read_audio(np.zeros(9), 16_000), "path"),
        (lambda store: read_audio(CONVERSATION, "16000"), "whole number"),
    ],
)
def test_bad_input_is_refused_with_its_cause(demo_store, call, message):
    with pytest.raises(TalkwireError, match=message):
        call(Store(demo_store))
