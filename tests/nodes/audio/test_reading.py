"""Files as recorders, phones and accidents leave them."""

import io
import os
import struct
import threading
from contextlib import contextmanager, suppress

import av
import numpy as np
import pytest
import soundfile

from talkwire.errors import TalkwireError
from talkwire_nodes.audio.files import AudioFile, from_pcm16, read_audio, to_pcm16
from talkwire_tools.demo_audio import CONVERSATION

RATE = 16000
TAG = b"LIST\x0e\0\0\0INFOISFT\2\0\0\0x\0"


@pytest.fixture(scope="module")
def speech():
    return from_pcm16(to_pcm16(read_audio(CONVERSATION, RATE)[: 4 * RATE]).tobytes())


def by_libsndfile(samples, kind="WAV", subtype=None, rate=RATE, **options):
    soundfile.write(file := io.BytesIO(), samples, rate, subtype, format=kind, **options)
    return file.getvalue()


def by_ffmpeg(path, samples, codec, rate=RATE, **options):
    with av.open(path, "w", container_options=options) as container:
        stream = container.add_stream(codec, rate, layout="mono")
        stream.codec_context.bit_rate = 32000
        frame = av.AudioFrame.from_ndarray(samples[None], "flt", "mono")
        frame.sample_rate, frame.pts = RATE, 0
        container.mux([*stream.encode(frame), *stream.encode(None)])
    return path


@contextmanager
def pipe(content, stall=False):
    """The path of a pipe that gives `content`, and then ends or stalls."""
    read_end, write_end = os.pipe()
    done = threading.Event()

    def feed():
        with suppress(BrokenPipeError), os.fdopen(write_end, "wb") as file:
            file.write(content)
            file.flush()
            done.wait(None if stall else 0)

    threading.Thread(target=feed, daemon=True).start()
    try:
        yield f"/dev/fd/{read_end}"
    finally:
        done.set()
        os.close(read_end)


@pytest.fixture
def from_file(tmp_path):
    def read(content, **options):
        (tmp_path / "recording").write_bytes(content)
        return read_audio(tmp_path / "recording", RATE, **options)

    return read


@pytest.fixture(params=["file", "pipe"])
def read(request, from_file):
    def from_pipe(content, **options):
        with pipe(content) as path:
            return read_audio(path, RATE, **options)

    return from_file if request.param == "file" else from_pipe


def likeness(found, speech):
    """The correlation at the best delay."""
    size = len(found) + len(speech)
    products = np.fft.irfft(np.fft.rfft(found, size) * np.fft.rfft(speech, size).conj())
    return abs(products).max() / np.linalg.norm(found) / np.linalg.norm(speech)


@pytest.mark.parametrize(
    ("name", "codec", "rate"),
    [
        ("a.m4a", "aac", 44100),
        ("a.mp4", "alac", 16000),
        ("a.aac", "aac", 16000),
        ("a.webm", "libopus", 48000),
        ("a.wma", "wmav2", 22050),
        ("g722.wav", "g722", 16000),
        ("mp3.wav", "libmp3lame", 16000),
    ],
)
def test_what_phones_and_browsers_make_is_read_whole(tmp_path, speech, caplog, name, codec, rate):
    found = read_audio(by_ffmpeg(tmp_path / name, speech, codec, rate), RATE)
    assert len(found) == pytest.approx(len(speech), abs=0.15 * RATE)
    assert likeness(found, speech) > 0.9 and not caplog.text


@pytest.mark.parametrize("kind", ["AIFF", "CAF", "FLAC"])
def test_a_title_that_is_not_utf_8_is_no_obstacle(from_file, speech, kind):
    with soundfile.SoundFile(file := io.BytesIO(), "w", RATE, 1, "PCM_16", format=kind) as sound:
        sound.title = "Renee's voice"
        sound.write(to_pcm16(speech))
    before, after = file.getvalue().split(b"Renee")
    assert np.array_equal(from_file(before + "Renée".encode("latin-1") + after), speech)


def test_amr_is_read(read):
    frame_of_20_ms = b"\x3c" + bytes(range(31))
    assert len(read(b"#!AMR\n" + 50 * frame_of_20_ms)) == RATE


@pytest.mark.parametrize("stated", [0, 2, 32000, 0x7FFFF000, 0xFFFFFFFF])
def test_a_wav_is_read_to_its_end_whatever_length_it_states(read, speech, caplog, stated):
    wav = bytearray(by_libsndfile(speech))
    wav[4:8] = wav[40:44] = struct.pack("<I", stated)
    assert np.array_equal(read(wav), speech) and not caplog.text


@pytest.mark.parametrize("tag", [TAG, b"TAG" + b"a title".ljust(125), b"ID3\3\0\0\0\0\0\x10" + 16 * b"x"])
@pytest.mark.parametrize(("subtype", "samples"), [("PCM_16", 1000), ("PCM_U8", 1001), ("PCM_16", 0)])
def test_tags_after_a_wavs_audio_are_not_heard(read, speech, tag, subtype, samples):
    assert len(read(by_libsndfile(speech[:samples], subtype=subtype) + tag)) == samples


def test_a_wav_that_is_100_bytes_short_is_read_and_says_so(read, speech, caplog):
    assert np.array_equal(read(by_libsndfile(speech)[:-100]), speech[:-50])
    assert "lacks the last 100 of its 128,000 bytes" in caplog.text


@pytest.mark.parametrize("kind", ["RF64", "W64", "AIFF", "AU", "NIST", "FLAC", "OGG", "MP3"])
def test_a_cut_off_file_gives_what_is_there_and_says_so(from_file, speech, caplog, kind):
    content = by_libsndfile(speech, kind)
    whole = from_file(content)
    assert not caplog.text
    part = from_file(content[: len(content) * 3 // 4])
    assert RATE < len(part) < len(whole) and np.array_equal(part[:RATE], whole[:RATE])
    assert "recording: cut off or damaged: it lacks" in caplog.text


@pytest.mark.parametrize("kind", ["FLAC", "OGG", "MP3"])
def test_damage_in_the_middle_is_reported(from_file, speech, caplog, kind):
    content = bytearray(by_libsndfile(np.tile(speech, 2), kind))
    content[len(content) // 2 : len(content) // 2 + 600] = bytes(600)
    assert len(speech) < len(from_file(content)) < 2 * len(speech)
    assert "damaged" in caplog.text


def test_an_aiff_that_ffmpeg_wrote_to_a_pipe_is_read_from_one(speech):
    aiff = bytearray(by_libsndfile(speech, "AIFF"))
    length_at = aiff.index(b"SSND") + 4
    aiff[4:8] = aiff[length_at : length_at + 4] = bytes(4)
    with pipe(aiff) as path:
        assert np.array_equal(read_audio(path, RATE), speech)


def test_an_aiff_with_more_audio_than_it_states_is_not_taken_for_short(from_file, speech):
    with pytest.raises(TalkwireError, match="more audio than its header says"):
        from_file(by_libsndfile(speech[:1000], "AIFF") + to_pcm16(speech).byteswap().tobytes())


@pytest.mark.parametrize("kind", ["WAV", "OGG", "FLAC", "MP3"])
def test_joined_files_are_read_to_the_end(read, speech, caplog, kind):
    content = by_libsndfile(speech, kind)
    assert len(read(content + content)) == pytest.approx(2 * len(speech), abs=0.25 * RATE)
    assert not caplog.text


def test_joined_files_may_differ_in_coding_rate_and_channels(from_file, speech):
    stereo = np.stack([np.repeat(speech, 3)] * 2, 1)
    wavs = by_libsndfile(speech) + TAG, by_libsndfile(stereo, "WAV", "FLOAT", 3 * RATE)
    oggs = by_libsndfile(speech, "OGG"), by_libsndfile(stereo, "OGG", "OPUS", 3 * RATE)
    for first, second in (wavs, oggs):
        found = from_file(first + second + first)
        assert len(found) == pytest.approx(3 * len(speech), abs=500)
        assert likeness(found[len(speech) : 2 * len(speech)], speech) > 0.9


def test_an_mp3_of_unstated_length_is_read_whole(tmp_path, speech, caplog):
    path = by_ffmpeg(tmp_path / "a.mp3", speech, "libmp3lame", write_xing="0", id3v2_version="0")
    for raw_rate in (None, RATE):
        assert likeness(read_audio(path, RATE, raw_rate=raw_rate), speech) > 0.9
    assert not caplog.text


@pytest.mark.parametrize("kind", ["WAV", "FLAC", "AIFF", "AU"])
def test_a_header_wins_over_the_rate_for_raw_pcm(read, speech, caplog, kind):
    assert np.array_equal(read(by_libsndfile(speech, kind), raw_rate=48000), speech)
    assert "read at the 16000 Hz that its header gives" in caplog.text


def test_raw_pcm_that_begins_like_an_mp3_is_raw_pcm(read, speech):
    pcm = b"\xff\xfb\x90\x00" + to_pcm16(speech).tobytes()
    assert np.array_equal(read(pcm, raw_rate=RATE), from_pcm16(pcm))
    with pytest.raises(TalkwireError, match="give its --rate"):
        read(pcm)


@pytest.mark.parametrize("subtype", ["PCM_16", "PCM_24", "PCM_32", "FLOAT", "DOUBLE"])
def test_big_endian_wav_is_read(from_file, speech, subtype):
    assert np.array_equal(from_file(by_libsndfile(speech, "WAV", subtype, endian="BIG")), speech)


def test_alsas_24_bits_in_four_bytes_keep_their_level(from_file, speech):
    wav = bytearray(by_libsndfile(to_pcm16(speech).astype(np.int32) << 8, "WAV", "PCM_32"))
    wav[34:36] = struct.pack("<H", 24)
    assert np.array_equal(from_file(wav), speech)


@pytest.mark.parametrize("kind", ["WAV", "FLAC", "OGG"])
@pytest.mark.parametrize("signs", [(1, -1), (0, 1, -1), (1, -1, -1, 1, 1, -1, 1, -1)])
def test_channels_in_opposite_phase_are_heard(from_file, speech, kind, signs):
    found = from_file(by_libsndfile(speech[:, None] * signs, kind))
    assert likeness(found, speech) > 0.95 and found.std() > 0.45 * speech.std()


def test_two_people_on_two_channels_are_mixed_as_they_are(from_file, speech):
    call = np.stack([speech, speech[::-1]], 1)
    assert np.array_equal(from_file(by_libsndfile(call)), call.mean(1))


def test_a_change_of_polarity_is_followed_alike_in_a_file_and_a_pipe(read, from_file, speech):
    content = by_libsndfile(np.concatenate([speech[:, None] * (1, sign) for sign in (1, -1, -1, 1)]))
    found = read(content)
    assert np.array_equal(found[2 * len(speech) : 3 * len(speech)], speech)
    assert np.array_equal(found[-RATE:], speech[-RATE:]) and np.array_equal(found, from_file(content))


@pytest.mark.parametrize("raw_rate", [None, RATE])
def test_a_live_pipe_gives_its_audio_as_it_comes(speech, raw_rate):
    content = by_libsndfile(speech, "RAW" if raw_rate else "WAV", "PCM_16")[:4000]
    with pipe(content, stall=True) as path, AudioFile(path, raw_rate=raw_rate) as file:
        assert np.array_equal(next(file.blocks(1600)), speech[:1600])


@pytest.mark.parametrize("disguise", [b"", b"ID3\3\0\0\0\0\0\0"], ids=["plain", "behind a tag"])
@pytest.mark.parametrize(
    ("name", "text"),
    [
        ("list.ffconcat", "ffconcat version 1.0\nfile a.mp3\n"),
        ("list.m3u8", "#EXTM3U\n#EXT-X-TARGETDURATION:4\n#EXTINF:4,\na.mp3\n#EXT-X-ENDLIST\n"),
    ],
)
def test_a_playlist_is_not_followed(tmp_path, monkeypatch, speech, name, text, disguise):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "a.mp3").write_bytes(by_libsndfile(speech, "MP3"))
    (tmp_path / name).write_bytes(disguise + text.encode())
    with pytest.raises(TalkwireError, match="not audio"):
        read_audio(name, RATE)


def test_a_name_is_never_taken_for_a_url(tmp_path, monkeypatch, speech):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "concat:a.flac").write_bytes(by_libsndfile(speech, "FLAC"))
    assert np.array_equal(read_audio("concat:a.flac", RATE), speech)


def test_opus_has_the_rate_at_which_it_was_recorded():
    with AudioFile(CONVERSATION) as file:
        assert file.rate == soundfile.info(CONVERSATION).samplerate == RATE


def test_the_corpus_is_read_as_libsndfile_reads_it(corpus):
    compared = 0
    for path in sorted((corpus / "formats").glob("*/*")):
        if path.name.startswith("pcmwaveformat-24bit-4byte"):  # ALSA's layout, which libsndfile misreads
            continue
        with suppress(soundfile.LibsndfileError):
            expected, rate = soundfile.read(path, always_2d=True)
            assert read_audio(path, rate, channel=1) == pytest.approx(expected[:, 0], abs=0.005), path
            compared += 1
    assert compared > 50
