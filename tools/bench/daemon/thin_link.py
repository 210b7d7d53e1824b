"""The bit rate on the wire, and a coded stream's passage through a throttled link."""

import asyncio
import random
import threading
import time
from collections import Counter
from contextlib import suppress
from typing import Any, NamedTuple, Self

from bench.report import CORPUS, publish, table
from bench.scenery import enrolled, serving
from talkwire.client.blocking import Client
from talkwire.frames import Block, Floats
from talkwire_nodes.codec import Encoder

RATE = 8000
_HEADER_BYTES = 52
"""IPv4 and TCP with timestamps, charged for each read."""


class ThinLink:
    """A TCP proxy on loopback with a bit rate, a delay and jitter in each direction."""

    def __init__(self, url: str, kbps: float, delay_s: float = 0.05, jitter_s: float = 0.04) -> None:
        self._port, self._kbps, self._delay_s, self._jitter_s = (
            int(url.rpartition(":")[2]),
            kbps,
            delay_s,
            jitter_s,
        )
        self._random = random.Random(0)
        self.bytes: Counter[str] = Counter()
        self._loop = asyncio.new_event_loop()
        self._server = self._loop.run_until_complete(asyncio.start_server(self._connect, "127.0.0.1", 0))
        self.url = f"tcp://127.0.0.1:{self._server.sockets[0].getsockname()[1]}"

    async def _connect(self, reader: asyncio.StreamReader, writer: asyncio.StreamWriter) -> None:
        far_reader, far_writer = await asyncio.open_connection("127.0.0.1", self._port)
        await asyncio.gather(self._carry(reader, far_writer, "up"), self._carry(far_reader, writer, "down"))

    async def _carry(self, reader: asyncio.StreamReader, writer: asyncio.StreamWriter, way: str) -> None:
        free_at = arrives_at = 0.0
        with suppress(ConnectionError):
            while data := await reader.read(1448):
                self.bytes[way] += len(data) + _HEADER_BYTES
                free_at = max(free_at, self._loop.time()) + (len(data) + _HEADER_BYTES) / (125 * self._kbps)
                arrives_at = max(
                    arrives_at + 1e-6, free_at + self._delay_s + self._random.uniform(0, self._jitter_s)
                )
                self._loop.call_at(arrives_at, writer.write, data)
        self._loop.call_at(arrives_at + 1e-6, writer.close)

    def __enter__(self) -> Self:
        threading.Thread(target=self._loop.run_forever, daemon=True).start()
        return self

    def __exit__(self, *_: object) -> None:
        self._loop.call_soon_threadsafe(self._server.close)


class Crossing(NamedTuple):
    sent: list[bytes]
    received: list[bytes]
    gaps: list[dict[str, Any]]
    kbps: dict[str, float]


def cross(url: str, speech: Floats, packets_per_message: int, kbps: float) -> Crossing:
    """Speak at 16 kbit/s through one link to the daemon, and listen through another."""
    encoder, items = Encoder(RATE, 16), list[Any]()
    with ThinLink(url, kbps) as near, ThinLink(url, kbps) as far, Client(near.url) as a, Client(far.url) as b:
        listener = b.listen("thin", wait=True, receive="packets")
        (thread := threading.Thread(target=lambda: items.extend(listener.items()))).start()
        coding = encoder.coding.format.detail
        sender = a.open("thin", RATE, coding=coding, live=True, packets_per_message=packets_per_message)
        packets, began = encoder.process(speech), time.monotonic()
        near.bytes.clear()
        far.bytes.clear()
        for count, packet in enumerate(packets, 1):
            time.sleep(max(0.0, began + count / 100 - time.monotonic()))
            sender.send([packet])
        sender.end()
        events = [*sender]
        thread.join()
        events += [item for item in items if isinstance(item, dict)]
        totals = {"packets": sum(map(len, packets)), **near.bytes, "listener": far.bytes["down"]}
    return Crossing(
        packets,
        [packet for item in items if isinstance(item, Block) for packet in item.data],
        [event for event in events if event["type"] == "gap"],
        {way: 0.8 * total / len(packets) for way, total in totals.items()},
    )


def main() -> None:
    import numpy as np

    from talkwire_nodes.audio.files import read_audio

    speech = np.concatenate(
        [read_audio(path, RATE) for path in sorted((CORPUS / "codec" / "8k").iterdir())[:3]]
    )
    rows = []
    with enrolled(10) as store, serving(store) as (url, _):
        for group, kbps in ((1, 1000), (2, 1000), (4, 1000), (10, 32), (20, 32)):
            found = cross(url, speech, group, kbps)
            rates = (f"{found.kbps[way]:.1f}" for way in ("packets", "up", "down", "listener"))
            rows.append((f"{10 * group} ms", kbps, *rates, len(found.gaps)))
    header = ("a message holds", "link", "packets", "sender to daemon", "back to it", "to a listener", "gaps")
    method = (
        "In kbit/s, for 24 s of `codec/8k` coded at 16 kbit/s with 10 speakers enrolled, through a proxy "
        f"that adds 50 to 90 ms. It counts CURVE, events, and {_HEADER_BYTES} bytes of TCP/IP for each "
        "message, but not TCP's bare acknowledgements. Run `make bench ARGS=thin_link`."
    )
    publish("deployment.md", "thin_link", f"{method}\n\n{table(header, rows)}")


if __name__ == "__main__":
    main()
