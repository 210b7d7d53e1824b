import functools
import io

import numpy as np
import pytest

from codec_signals import speech
from talkwire.errors import TalkwireError
from talkwire_nodes.codec import Coding, Encoder, TwcReader, TwcWriter
from talkwire_nodes.codec.pages import Page, Scanner
from talkwire_nodes.codec.twc import Damage


class Counted(io.BytesIO):
    read_bytes = 0

    def read1(self, size):
        self.read_bytes += len(data := super().read1(size))
        return data


class Pipe(io.BytesIO):
    def seekable(self):
        return False

    def read1(self, size):
        return super().read1(3)


def written(signal, rate=8000, **settings):
    file = io.BytesIO()
    writer = TwcWriter(file, Encoder(rate, **settings))
    for block in np.array_split(signal, 7):
        writer.write(block)
    writer.close()
    return file.getvalue()


def read(file, *span):
    reader = TwcReader(io.BytesIO(file) if isinstance(file, bytes) else file)
    return np.concatenate([np.empty(0, np.float32), *reader.blocks(*span)]), reader


@functools.cache
def recording():
    data = written(speech(8000)[:-13])
    return data, read(data)[0], list(Scanner(io.BytesIO(data)).pages())


@pytest.mark.parametrize("length", [0, 1, 80, 12_345])
@pytest.mark.parametrize("settings", [{}, {"mode": "paper", "bits": 5, "predictor": "rbf2", "delta": True}])
def test_a_file_holds_the_librarys_output_at_the_exact_length(length, settings):
    signal, encoder = speech(16000)[:length], Encoder(16000, **settings)
    decoded, reader = read(written(signal, 16000, **settings))
    encoder.process(np.pad(signal, (0, -length % 160)))
    assert np.array_equal(decoded, encoder.reconstruction[:length])
    assert (reader.coding, reader.length(), reader.damage, reader.stray_bytes) == (
        encoder.coding,
        length,
        [],
        0,
    )


def test_a_pipe_gives_the_same_samples():
    data, whole, _ = recording()
    decoded, reader = read(Pipe(data), 20_001, 30_000)
    assert np.array_equal(decoded, whole[20_001:30_000])
    assert reader.length() is None


def test_seeking_is_exact_and_reads_little():
    data = written(np.tile(speech(8000), 25), bitrate=64)
    whole, file = read(data)[0], Counted(data)
    reader = TwcReader(file)
    for start in (700_003, 0, 1, len(whole) - 5, 333_333, len(whole)):
        file.read_bytes = 0
        assert np.array_equal(
            np.concatenate([[], *reader.blocks(start, start + 9000)]), whole[start : start + 9000]
        )
        assert file.read_bytes < len(data) / 4
        assert not reader.damage


def test_any_spoilt_byte_costs_only_its_page_and_is_reported():
    data, whole, pages = recording()
    ends = np.cumsum([len(bytes(page)) for page in pages])
    for at in (*range(26), *range(26, len(data), 211), len(data) - 1):
        page = pages[np.searchsorted(ends, at, "right")]
        decoded, reader = read(data[:at] + bytes([data[at] ^ 0x10]) + data[at + 1 :])
        expected, end = whole.copy(), page.position + page.samples
        expected[page.position : end] = 0
        assert np.array_equal(decoded, expected[: page.position] if page.last else expected)
        assert reader.damage == [
            Damage(page.position, None) if page.last else Damage(page.position, end, True)
        ]


def test_a_cut_file_yields_its_whole_pages():
    data, whole, pages = recording()
    size = len(bytes(pages[0]) + bytes(pages[1]))
    for cut in (size, size + 3, size + 100):
        decoded, reader = read(data[:cut])
        assert np.array_equal(decoded, whole[: pages[2].position])
        assert (reader.damage, reader.length()) == ([Damage(pages[2].position, None)], None)


def test_inserted_repeated_and_appended_bytes_are_ignored_and_counted():
    data, whole, pages = recording()
    first = bytes(pages[0])
    for changed in (first + b"junk" + data[len(first) :], first + data, data + data):
        decoded, reader = read(changed)
        assert np.array_equal(decoded, whole)
        assert reader.stray_bytes
        assert not reader.damage


def test_a_far_position_does_not_make_a_vast_silence():
    decoded, reader = read(bytes(Page(Coding(8000), 2**60, 80, [b""], True)))
    assert (len(decoded), reader.damage) == (80, [Damage(0, 2**60, False)])


@pytest.mark.parametrize(
    ("data", "message"),
    [
        (b"", "empty"),
        (b"RIFF" + bytes(5000), "not a .twc file"),
        (b"\x89TWC\x01" + bytes(9), "no part of it is intact"),
        (b"\x89TWC\x02" + bytes(99), "version 2.*upgrade"),
        (bytes(Page(Coding(8000, version=2), 0, 0, [], True)), "later version.*upgrade"),
    ],
    ids=range(5),
)
def test_what_cannot_be_read_is_named(data, message):
    with pytest.raises(TalkwireError, match=message):
        read(data)


def test_a_large_file_of_another_kind_is_refused_unread():
    file = Counted(bytes(40_000_000))
    with pytest.raises(TalkwireError, match="not a"):
        read(file)
    assert file.read_bytes < 5_000_000
