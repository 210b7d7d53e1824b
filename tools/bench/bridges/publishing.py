"""What the `mqtt` and `webhook` nodes cost a graph, and how soon their events arrive."""

import time
from collections.abc import Sized
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

import numpy as np

from bench.bridges.receivers import HttpReceiver, Mosquitto
from bench.report import hardware, publish, table
from talkwire.frames import EVENTS, Batch, Stream
from talkwire.graph import Graph
from talkwire.runtime.run import Run
from talkwire_nodes.audio.files import AudioWriter, read_audio
from talkwire_nodes.dsp import RATE
from talkwire_nodes.speaker.store import Store
from talkwire_tools import demo_audio
from talkwire_tools.publishing.mqtt import MqttNode
from talkwire_tools.publishing.publisher import Publisher
from talkwire_tools.publishing.webhook import WebhookNode
from talkwire_tools.recordings import Recordings, by_speaker
from talkwire_tools.runs import load_graph

LENGTHS_S, REPEATS, PROBES = (20, 600), 3, 200
EVERYTHING = {"from": "scorer", "events": ["speech_start", "speaker", "speech_end"], "verdicts": "all"}


def replay_ms(store: Store, file: Path, nodes: dict[str, Any]) -> float:
    tables = load_graph("identify", store.path, {"type": "file", "path": str(file)}).tables
    times = []
    for _ in range(REPEATS):
        with Run(Graph({**tables, "nodes": tables["nodes"] | nodes})) as run:
            began = time.perf_counter()
            times += [time.perf_counter() - began for event in run.events() if event["type"] == "end"]
    return 1000 * min(times)


def delays_ms(node: Publisher, arrived: Sized) -> list[str]:
    """The median and the 99th percentile."""
    node.start(Stream(0, "probe", EVENTS))
    time.sleep(0.5)  # it connects
    delays = []
    for _ in range(PROBES):
        time.sleep(0.01)
        count, began = len(arrived), time.perf_counter()
        node.process("events", Batch.one(0, 0, [{"type": "probe", "time": 0.0}]))
        while len(arrived) == count:
            time.sleep(5e-5)
        delays.append(1000 * (time.perf_counter() - began))
    node.close()
    return [f"{delay:.1f} ms" for delay in np.percentile(delays, (50, 99))]


def main() -> None:
    with TemporaryDirectory() as name, HttpReceiver() as server, Mosquitto(folder := Path(name)) as broker:
        store, talk = Store(folder / "speakers.db"), read_audio(demo_audio.CONVERSATION, RATE)
        store.enroll(Recordings(by_speaker(demo_audio.ENROL)))
        for seconds in LENGTHS_S:
            with AudioWriter(folder / f"{seconds}.wav", RATE) as writer:
                writer.write(np.resize(talk, seconds * RATE))

        def replays(**nodes: str) -> list[str]:
            tables = {kind: EVERYTHING | {"url": url} for kind, url in nodes.items()}
            return [f"{replay_ms(store, folder / f'{seconds}.wav', tables):.0f} ms" for seconds in LENGTHS_S]

        webhook = WebhookNode(WebhookNode.Settings(url=server.url, events=("probe",)), lambda *_: None)
        rows = [
            ["none", *replays(), "", ""],
            ["`webhook`", *replays(webhook=server.url), *delays_ms(webhook, server.posts)],
        ]
        with broker.subscriber() as messages:
            times = replays(mqtt=broker.url)
            mqtt = MqttNode(MqttNode.Settings(url=broker.url, events=("probe",)), lambda *_: None)
            rows.append(["`mqtt`, to mosquitto", *times, *delays_ms(mqtt, messages)])
        server.answering.clear()
        rows.append(["`webhook`, to a receiver that hangs", *replays(webhook=server.url), "", ""])
    header = ["node", *(f"{seconds} s of audio" for seconds in LENGTHS_S), "delay, median", "99th percentile"]
    publish("events.md", "publishing", f"{table(header, rows)}\n\n{hardware()}.")


if __name__ == "__main__":
    main()
