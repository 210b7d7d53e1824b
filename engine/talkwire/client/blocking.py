"""The client for ordinary code. Any thread may use it."""

from collections.abc import Iterable, Iterator
from contextlib import suppress
from pathlib import Path
from typing import Any, Self, Unpack

from talkwire import protocol as p
from talkwire.client.clips import Clip
from talkwire.client.core import RECONNECT_S, Core, ListenOptions, OpenOptions
from talkwire.client.receiving import Item
from talkwire.client.sending import Frames
from talkwire.client.stream_speech import ENOUGH_S, PATIENCE_S, Progress, StreamSpeech
from talkwire.client.views import SenderView, View
from talkwire.frames import Event


class Listener(View):
    """The reading side of a stream."""

    def __iter__(self) -> Iterator[Event]:
        """The stream's events, up to and including `end`."""
        return (item for item in self.items() if isinstance(item, dict))

    def items(self) -> Iterator[Item]:
        """Its events and, if audio was asked for, a `Format` and then `Block`s."""
        while (item := self.get()) is not None:
            yield item

    def get(self, timeout_s: float | None = None) -> Item | None:
        """The next item, or None after the end. Raises TimeoutError if none comes within `timeout_s`."""
        ready = self._handle.ready()
        try:
            ready.result(timeout_s)
        finally:
            ready.cancel()
        return self._handle.pop()

    def close(self) -> None:
        """Leave the stream without waiting for its last events."""
        self._handle.close()


class Sender(Listener, SenderView):
    def send(self, frames: Frames, position: int | None = None) -> None:
        """Send audio. Unless the stream is live, this waits while the daemon is behind.

        Args:
            frames: Mono floats or integers, 16-bit little-endian PCM as bytes, or
                a list of packets if the stream was opened with a `coding`.
            position: Of the first sample. Unless given, it follows the last. A later one makes a gap.
        """
        self._handle.write(frames, position).result()

    def end(self) -> None:
        """There is no more audio. Read on for the last events."""
        self._handle.end()


class Client:
    """A connection to a daemon. A refusal raises `Refused`, and any other failure `TalkwireError`.

    Args:
        url: The daemon's address, tcp://127.0.0.1:5710 unless given, or a proxy's range of ports.
        key: A key file from `talkwire keygen`. Unless given, your own key.
        reconnect_s: If the connection breaks, streams go on after a `gap`, or fail after this long.
    """

    def __init__(
        self, url: str | None = None, key: str | Path | None = None, reconnect_s: float = RECONNECT_S
    ) -> None:
        self._core = Core(url, key, reconnect_s)
        self._core.connection().welcomed.result()

    def open(self, name: str | None = None, rate: int = 16_000, **options: Unpack[OpenOptions]) -> Sender:
        """Begin a stream.

        Args:
            name: Others can listen to the stream only if it has one.
            rate: Of the audio that you will send, in Hz.
            options: `live`, `start`, `encoding`, `coding`, `packets_per_message`, `receive` and `bitrate`,
                each of which `OpenOptions` describes.
        """
        handle = self._core.open(name, rate, **options)
        handle.when(lambda: handle.accepted).result()
        return Sender(handle)

    def listen(self, name: str, wait: bool = False, **options: Unpack[ListenOptions]) -> Listener:
        """Follow somebody else's stream from where it stands.

        Args:
            name: What its sender called it.
            wait: Wait for it to begin, where a stream that is not there would be refused.
            options: `receive` to get the audio too, and `bitrate` in kbit/s if the daemon is to code it.
        """
        handle = self._core.listen(name, wait, **options)
        handle.when(lambda: handle.accepted).result()
        return Listener(handle)

    def status(self) -> dict[str, Any]:
        """The daemon's figures, as `talkwire status --json` prints them."""
        return self._core.call(p.Status).result()

    def speakers(self) -> list[dict[str, Any]]:
        """For each enrolled speaker: `name`, `clips`, `audio_s` and `speech_s`."""
        return self._core.call(p.Speakers).result()

    def enroll(
        self,
        name: str,
        clips: Clip | Iterable[Clip],
        replace: bool = False,
        force: bool = False,
        *,
        rate: int = p.ENROL_RATE,
    ) -> dict[str, Any]:
        """Add audio to a new or enrolled speaker, and return how much of their speech the store now has.

        Args:
            name: The speaker.
            clips: One or several. Each is the path of an audio file, an array of floats or integers of
                shape [n] or [n, channels], or 16-bit little-endian PCM as bytes.
            replace: Discard the audio that the speaker had before.
            force: Take audio that is clipped, or that sounds like another speaker.
            rate: Of the arrays and bytes, in Hz. A file has its own.
        """
        return self._core.upload(p.Enroll, clips, rate, name=name, replace=replace, force=force).result()

    def identify(
        self, audio: Clip, threshold: float | None = None, *, rate: int = p.ENROL_RATE
    ) -> dict[str, Any]:
        """The fields of `talkwire.identify`'s verdict on up to 20 minutes of audio, by the daemon's speakers.

        Args:
            audio: A path, or an array as for `enroll`.
            threshold: The confidence from which a speaker is named. By default the store's own.
            rate: Of an array, in Hz.
        """
        return self._core.upload(p.Identify, [audio], rate, threshold=threshold).result()

    def diarize(
        self,
        audio: Clip | Iterable[Clip],
        voices: int | None = None,
        threshold: float | None = None,
        *,
        rate: int = p.ENROL_RATE,
    ) -> dict[str, Any]:
        """The `turns` of up to 20 minutes of audio, a verdict on each of its `voices`, and `audio_s`.

        Args:
            audio: A path or an array, whose channels are mixed, or a list of the two channels of a call.
            voices: How many people talk. By default that is found from the audio.
            threshold: The confidence from which a speaker is named. By default the store's own.
            rate: Of arrays, in Hz.
        """
        return self._core.upload(p.Diarize, audio, rate, voices=voices, threshold=threshold).result()

    def enroll_stream(
        self,
        name: str,
        stream: str,
        seconds: float = ENOUGH_S,
        replace: bool = False,
        force: bool = False,
        progress: Progress | None = None,
        *,
        wait: bool = False,
    ) -> dict[str, Any]:
        """Enrol whoever talks next in one of the daemon's streams, and return what `enroll` does.

        The key needs the rights `listen` and `speakers`. If the stream ends first, or a minute passes with no
        speech, what was heard is enrolled.

        Args:
            name: The speaker.
            stream: What its sender called it.
            seconds: How much speech to listen for.
            replace: Discard the audio that the speaker had before.
            force: Take audio that is clipped, or that sounds like another speaker.
            progress: Told the seconds of speech so far, and the seconds wanted.
            wait: Wait up to a minute for the stream to begin, where one that is not there would be refused.
        """
        speech = StreamSpeech(stream, seconds, progress)
        self.speakers()  # a missing right or a bad store shows before anybody has talked for nothing
        with self.listen(stream, wait, receive="pcm16") as listener, suppress(TimeoutError):
            speech.begin()
            while speech.wants_more:
                speech.take(listener.get(PATIENCE_S), listener.live)
        return self.enroll(name, speech.clip(), replace, force)

    def remove(self, name: str) -> None:
        """Delete the speaker called `name`, and their audio."""
        self._core.call(p.Remove, name=name).result()

    def rename(self, name: str, to: str) -> None:
        """Give the speaker called `name` the name `to`."""
        self._core.call(p.Rename, name=name, to=to).result()

    def clips(self, name: str) -> list[dict[str, Any]]:
        """The `id`, `date`, `source`, `audio_s`, `speech_s` and `fit` of each clip of the speaker `name`."""
        return self._core.call(p.Clips, name=name).result()

    def remove_clip(self, name: str, id: int) -> None:
        """Erase the clip `id` of the speaker `name`. With their only clip, the speaker goes too."""
        self._core.call(p.RemoveClip, name=name, clip=id).result()

    def merge(self, name: str, into: str, force: bool = False) -> None:
        """Give the clips of `name` to `into`, and erase the name. With `force`, even if the voices differ."""
        self._core.call(p.Merge, name=name, into=into, force=force).result()

    def threshold(self) -> dict[str, Any]:
        """The store's `threshold`, the profile's `default`, and the one that was `saved`, or None."""
        return self._core.call(p.Threshold).result()

    def set_threshold(self, threshold: float | None) -> None:
        """Save the confidence `threshold` from which speakers are named. None brings back the default."""
        self._core.call(p.SetThreshold, threshold=threshold).result()

    def close(self) -> None:
        self._core.close()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()
