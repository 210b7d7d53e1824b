"""Echo cancellation on virtual devices, with each loudspeaker heard by its own microphone."""

import os
import time
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from typing import Any, NamedTuple

import numpy as np
import scipy.signal
from pesq import pesq

from bench.audio.delay import daemons, pulse, talkwire
from bench.report import CORPUS, against, hardware, publish, table
from talkwire.frames import Floats
from talkwire_nodes.audio.files import read_audio
from talkwire_nodes.dsp import RATE as ROOM_RATE
from talkwire_nodes.dsp.resample import Resampler
from train.augment import rms, room_response

RATE, CLIP_S, SETTLING_S = 8000, 8, 3
ALONE_CLIPS, TOGETHER_CLIPS = 3, 8
SPEECH_RMS, NOISE_RMS = 0.05, 10 ** (-75 / 20)
ECHO_TARGET_DB, PESQ_TARGET, HOWL_DB = 35, 0.2, 3
DOOR, DESK = ("mouth", "ear"), ("far_mouth", "far_ear")
"""Each end's microphone and loudspeaker."""


class Scene(NamedTuple):
    """What each talker said, and what each device carried meanwhile and for a while after."""

    said: dict[str, Floats]
    heard: dict[str, Floats]


def _talker(pattern: str, count: int) -> Floats:
    paths = sorted((CORPUS / "codec" / "16k").glob(pattern))[:count]
    clips = (np.resize(read_audio(path, ROOM_RATE), CLIP_S * ROOM_RATE) for path in paths)
    return np.concatenate([clip * np.float32(SPEECH_RMS / rms(clip)) for clip in clips])


@contextmanager
def _rooms(loudspeakers: bool) -> Iterator[Any]:
    with pulse.virtual_devices() as server:
        os.environ |= dict.fromkeys(("XDG_DATA_HOME", "XDG_CONFIG_HOME"), str(server.folder))
        for seed, (microphone, loudspeaker) in enumerate((DOOR, DESK) if loudspeakers else ()):
            response = np.pad(room_response(np.random.default_rng(seed), 0.3, 5), (48, 0))
            response = Resampler(ROOM_RATE, pulse.RATE)(response) * (ROOM_RATE / pulse.RATE)
            server.connect(loudspeaker, microphone, response)
        yield server


@contextmanager
def _running(server: Any, *commands: str) -> Iterator[None]:
    before = server.users("output")
    with ExitStack() as running:
        for command in commands:
            running.enter_context(talkwire(*command.split()))
        daemons.until(lambda: server.users("output") == before + len(commands))
        time.sleep(1)
        yield


@contextmanager
def _intercom(server: Any, options: str = "") -> Iterator[None]:
    with talkwire("run", "server", "--bind", "tcp://127.0.0.1:*", until="listening on") as line:
        run = f"run intercom --connect {line.split()[-1]} {options}"
        end = "--set send.name={} --set listen.name={} --set source.device={} --set playback.device={}"
        with _running(server, f"{run} {end.format('a', 'b', *DOOR)}", f"{run} {end.format('b', 'a', *DESK)}"):
            yield


def _scene(server: Any, **talkers: Floats) -> Scene:
    """Each keyword is the microphone into which somebody talks. Both microphones also hear faint noise."""
    length, rng = max(map(len, talkers.values())) + 2 * ROOM_RATE, np.random.default_rng(0)
    with ExitStack() as stack:
        recorders = {device: stack.enter_context(server.record(device)) for device in DOOR + DESK}
        players = []
        for microphone in (DOOR[0], DESK[0]):
            sound, talker = rng.normal(0, NOISE_RMS, length), talkers.get(microphone, ())
            sound[: len(talker)] += talker
            players.append(server.play(microphone, sound, ROOM_RATE))
        for player in players:
            player.wait()
        heard = {device: Resampler(pulse.RATE, RATE)(recorder()) for device, recorder in recorders.items()}
    return Scene({name: Resampler(ROOM_RATE, RATE)(talker) for name, talker in talkers.items()}, heard)


def _db(samples: Floats, reference: float = SPEECH_RMS) -> float:
    return 20 * np.log10(rms(samples) / reference)


def _clips(said: Floats, heard: Floats) -> Iterator[tuple[Floats, Floats]]:
    """Each clip, and the part of `heard` that matches it best."""
    for start in range(0, len(said), CLIP_S * RATE):
        clip, later = said[start:][: CLIP_S * RATE], heard[start:][: (CLIP_S + 1) * RATE]
        yield clip, later[scipy.signal.correlate(later, clip, "valid").argmax() :][: len(clip)]


def _cut_share(said: Floats, heard: Floats) -> float:
    """Of the pieces of 100 ms that are within 20 dB of the talker's level, those that lose over 10 dB."""
    before, after = (samples.reshape(-1, RATE // 10).std(axis=1) for samples in (said, heard))
    return float(np.mean((after < before / np.sqrt(10))[before > SPEECH_RMS / 10]))


def _quality(scene: Scene, *paths: tuple[str, str]) -> tuple[float, float, float]:
    """PESQ, the share of speech that is cut, and the gain in dB, from talkers to loudspeakers."""
    scores = [
        (pesq(RATE, said, heard, "nb"), _cut_share(said, heard), _db(heard, rms(said)))
        for microphone, loudspeaker in paths
        for said, heard in _clips(scene.said[microphone], scene.heard[loudspeaker])
    ]
    return tuple(np.mean(scores, axis=0))


def _seconds_db(samples: Floats) -> np.ndarray:
    return np.array([_db(samples[at:][:RATE]) for at in range(0, len(samples) - RATE, RATE // 4)])


def _row(name: str, scene: Scene, *paths: tuple[str, str]) -> list[str]:
    quality, cut, gain_db = _quality(scene, *paths)
    loudest_db = max(
        _seconds_db(scene.heard[to]).max() - _seconds_db(scene.said[by]).max() for by, to in paths
    )
    after_db = max(_db(scene.heard[loudspeaker][-RATE // 2 :]) for _, loudspeaker in paths)
    loudest = against(loudest_db, HOWL_DB, " dB", at_most=True)
    return [
        name,
        f"{quality:.2f}",
        f"{100 * cut:.0f} %",
        f"{gain_db:.1f} dB",
        loudest,
        f"{after_db:.0f} dB",
    ]


def main() -> None:
    if reason := pulse.missing():
        raise SystemExit(f"the echo benchmark {reason}")
    woman, man = _talker("F-*", TOGETHER_CLIPS), _talker("M-*", TOGETHER_CLIPS)
    alone = np.concatenate([woman[: (ALONE_CLIPS - 1) * CLIP_S * ROOM_RATE], man[: CLIP_S * ROOM_RATE]])
    to_desk, to_door = (DOOR[0], DESK[1]), (DESK[0], DOOR[1])
    with _rooms(loudspeakers=False) as server, _intercom(server, "--set source.cancel_echo=false"):
        headphones = _scene(server, mouth=alone)
    with _rooms(loudspeakers=True) as server:
        with _intercom(server):
            one = _scene(server, mouth=alone)
            both = _scene(server, mouth=woman, far_mouth=man)
        with _running(server, "run codec-loop"):
            loop = _scene(server, mouth=alone[: 2 * CLIP_S * ROOM_RATE])
    rows = [
        _row("`intercom`, one talker, headphones, `cancel_echo=false`", headphones, to_desk),
        _row("`intercom`, one talker, loudspeakers", one, to_desk),
        _row("`intercom`, both talking for 64 s, loudspeakers", both, to_desk, to_door),
        _row("`codec-loop`, loudspeaker", loop, DOOR),
    ]
    settled = slice(SETTLING_S * RATE, len(one.said[DOOR[0]]))
    played, echo, returned = (one.heard[device][settled] for device in (DESK[1], DESK[0], DOOR[1]))
    down = against(_db(echo, rms(returned)), ECHO_TARGET_DB, " dB", 0)
    lost = against(
        _quality(headphones, to_desk)[0] - _quality(one, to_desk)[0], PESQ_TARGET, "", 2, at_most=True
    )
    header = ("case", "PESQ", "speech cut", "level", "loudest second", "2 s after the talking")
    summary = (
        f"With one talker, the far microphone hears the echo at {_db(echo, rms(played)):+.0f} dB against its "
        f"loudspeaker's signal. After the first {SETTLING_S} s it comes back {down} weaker than that, and "
        f"the talker loses {lost} of PESQ. Measured on {hardware()}."
    )
    publish("audio.md", "echo", f"{table(header, rows)}\n\n{summary}")


if __name__ == "__main__":
    main()
