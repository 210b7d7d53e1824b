"""Finding and opening sound devices. The only module that touches PortAudio."""

import contextlib
import os
import sys
import threading
from collections.abc import Callable, Iterator
from typing import Any, Literal, NamedTuple

from talkwire.errors import TalkwireError
from talkwire.frames import Floats

Direction = Literal["input", "output"]
BLOCK_S = 0.01
STALL_S = 1.0
"""A device that has not called for this long is taken for lost."""
RETRY_S = 0.5
_COMMON_RATES = (48_000, 44_100, 16_000, 8_000)
_lock = threading.RLock()
_open: set["Connection"] = set()


class Device(NamedTuple):
    number: int
    name: str
    system: str
    inputs: int
    outputs: int
    rate: int
    default_input: bool
    default_output: bool

    def channels(self, direction: Direction) -> int:
        return self.inputs if direction == "input" else self.outputs


def _portaudio() -> Any:
    try:
        import sounddevice
    except OSError as error:
        raise TalkwireError(
            "microphones and speakers need PortAudio; install it (Debian: apt install libportaudio2)"
        ) from error
    except Exception as error:  # importing starts PortAudio, whose error class is then out of reach
        raise TalkwireError(f"PortAudio cannot start ({error}); is the sound server running?") from error
    return sounddevice


def list_devices() -> list[Device]:
    with _lock:
        sd = _portaudio()
        default_input, default_output = sd.default.device
        return [
            Device(
                number,
                found["name"],
                sd.query_hostapis(found["hostapi"])["name"],
                found["max_input_channels"],
                found["max_output_channels"],
                round(found["default_samplerate"]),
                number == default_input,
                number == default_output,
            )
            for number, found in enumerate(sd.query_devices())
        ]


def find_device(wanted: str | int | None, direction: Direction) -> Device:
    """By number, by name or by part of a name; the system's default for None."""
    usable = [device for device in list_devices() if device.channels(direction)]
    if not usable:
        thing = "microphone" if direction == "input" else "loudspeaker"
        raise TalkwireError(f"there is no audio {direction} device; connect a {thing}, or use a file")
    if wanted is None:
        return next((device for device in usable if getattr(device, f"default_{direction}")), usable[0])
    text = str(wanted).casefold()
    if text.isdecimal():
        found = [device for device in usable if str(device.number) == text]
    else:
        found = [device for device in usable if text == device.name.casefold()][:1]
        found = found or [device for device in usable if text in device.name.casefold()]
    if len(found) == 1:
        return found[0]
    choices = ", ".join(f"{device.number} ({device.name})" for device in found or usable)
    many = "more than one" if found else "no"
    raise TalkwireError(f"{many} audio {direction} matches '{wanted}'; choose from {choices}")


def find_again(lost: Device) -> Device:
    """The same device, whose number may have changed. Never another: that could be another room."""
    with _lock:
        # PortAudio sees new devices only when it starts, and stopping it closes every stream.
        if not _open:
            sd = _portaudio()
            with contextlib.suppress(sd.PortAudioError):
                sd._terminate()
            try:
                sd._initialize()
            except sd.PortAudioError as error:
                raise TalkwireError(f"PortAudio cannot start ({error})") from error
        for device in list_devices():
            if (device.name, device.system) == (lost.name, lost.system):
                return device
    raise TalkwireError(f"'{lost.name}' is not connected")


class Connection:
    """An open device. After `start` it calls `on_block(frames, overflowed)` every 10 ms, on its own thread.

    `frames` has a column for each channel and is reused. `on_block` fills it for an output.
    """

    def __init__(
        self,
        device: Device,
        direction: Direction,
        on_block: Callable[[Floats, bool], None],
        buffer_s: float,
        rate: int | None = None,
        least_channels: int = 1,
    ) -> None:
        """Opens at `rate`, or else at the device's own, or else at a common one."""
        sd = _portaudio()
        stream_type = sd.InputStream if direction == "input" else sd.OutputStream
        self._device, reason = device, ""
        self.channels = max(least_channels, min(2, device.channels(direction)))
        with _lock, _without_library_chatter():
            for choice in dict.fromkeys((rate or device.rate, device.rate, *_COMMON_RATES)):
                try:
                    self._stream = stream_type(
                        device=device.number,
                        samplerate=choice,
                        channels=self.channels,
                        dtype="float32",
                        blocksize=round(choice * BLOCK_S),
                        latency=buffer_s,
                        callback=lambda frames, _, __, status: on_block(frames, status.input_overflow),
                    )
                except sd.PortAudioError as error:
                    reason = reason or error.args[0]
                else:
                    self.rate: int = choice
                    self.buffer_s: float = self._stream.latency
                    _open.add(self)
                    return
        raise self._refusal(reason)

    def start(self) -> None:
        try:
            self._stream.start()
        except _portaudio().PortAudioError as error:
            self.close()
            raise self._refusal(error.args[0]) from error

    def close(self) -> None:
        """Stops at once, without playing what the device still holds."""
        with _lock:
            if self in _open:
                self._stream.close()
                _open.remove(self)

    def _refusal(self, reason: str) -> TalkwireError:
        return TalkwireError(
            f"'{self._device.name}' cannot be opened ({reason}); "
            "close any program that holds it, or choose another from `talkwire devices`"
        )


@contextlib.contextmanager
def _without_library_chatter() -> Iterator[None]:
    """ALSA and PortAudio print several lines of their source code for each refusal."""
    sys.stderr.flush()
    saved, nowhere = os.dup(2), os.open(os.devnull, os.O_WRONLY)
    try:
        os.dup2(nowhere, 2)
        yield
    finally:
        os.dup2(saved, 2)
        os.close(saved)
        os.close(nowhere)
