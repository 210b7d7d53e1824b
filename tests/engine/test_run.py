import os
import signal
import tempfile
import threading

import numpy as np
import psutil
import pytest
import soundfile

from daemons import Program, covers, free_port, is_gone, replayed, spans, talk, until
from talkwire import Graph, Run, TalkwireError
from talkwire_nodes.audio.files import read_audio
from talkwire_nodes.speaker.store import Store
from talkwire_tools import demo_audio
from voices import ENROLMENT, json_lines

pytestmark = pytest.mark.usefixtures("odd_nodes")


@pytest.fixture
def clip(tmp_path):
    np.save(tmp_path / "clip.npy", talk()[: 9 * 16000 + 77])
    return str(tmp_path / "clip.npy")


@pytest.fixture(scope="module", params=["standard", "paper"])
def profile_and_store(request, tmp_path_factory):
    store = Store(tmp_path_factory.mktemp("store") / "speakers.db")
    store.enroll({name: [read_audio(path, 16000)] for name, path in ENROLMENT.items()}, request.param)
    return request.param, str(store.path)


def placed(nodes, kind):
    """With a worker of that kind for each node, or with all in one."""
    apart = [name for name in nodes if name != "report"] if kind else []
    nodes = {name: {**table, "worker": name if name in apart else "main"} for name, table in nodes.items()}
    return Graph({"nodes": nodes, "workers": {name: {"kind": kind} for name in apart}})


def results(clip, profile, store, sizes, kind):
    nodes = {
        "source": {"type": "pieces", "path": clip, "sizes": sizes},
        "bandlimit": {"from": "source", "profile": profile},
        "vad": {"from": "bandlimit", "profile": profile},
        "mfcc": {"from": "vad", "profile": profile},
        "scorer": {"from": "mfcc", "profile": profile, "speakers": store},
        "resample": {"from": "source", "rate": 8000},
        "encoder": {"from": "resample", "mode": profile},
        "decoder": {"from": "encoder"},
        "report": {"from": ["scorer", "encoder", "decoder"]},
    }
    found = {"events": [], "packets": [], "audio": []}
    for _, port, block in Run(placed(nodes, kind)).outputs():
        found[port] += list(block.data)
    return found


def test_events_and_bitstreams_depend_on_neither_block_sizes_nor_placement(clip, profile_and_store):
    whole = results(clip, *profile_and_store, [1 << 20], None)
    assert [event["speaker"] for event in whole["events"] if event.get("final")][:2] == ["Ada", "Ben"]
    assert len(whole["packets"]) > 900
    for sizes, kind in (
        ([0, 1, 1, 0, 317, 1], None),
        ([320, 0, 1], "thread"),
        ([4099, 1, 0, 160], "process"),
    ):
        assert results(clip, *profile_and_store, sizes, kind) == whole, (sizes, kind)


def faulty_graph(clip, fault, kind, live=False):
    nodes = {
        "source": {"type": "pieces", "path": clip, "sizes": [320], "live": live},
        "culprit": {"type": "faulty", "from": "source", "fault": fault, "after": 3200},
        "tally": {"from": "culprit"},
        "report": {"from": "tally"},
    }
    return placed(nodes, kind)


@pytest.mark.parametrize("kind", [None, "thread", "process"])
@pytest.mark.parametrize(("fault", "cause"), [("raise", "ZeroDivisionError: no luck"), ("nan", "NaN")])
def test_a_failing_node_stops_the_run_with_its_name(clip, kind, fault, cause):
    before = set(psutil.Process().children())
    with pytest.raises(TalkwireError, match=f"node 'culprit': .*{cause}"):
        list(Run(faulty_graph(clip, fault, kind)).events())
    assert set(psutil.Process().children()) <= before
    until(
        lambda: not {"talkwire-source", "talkwire-tally"} & {thread.name for thread in threading.enumerate()}
    )


def test_a_worker_that_dies_stops_the_run(clip):
    with pytest.raises(TalkwireError, match="worker 'culprit' exited with status 3"):
        list(Run(faulty_graph(clip, "exit", "process")).events())


def test_a_worker_process_that_is_stopped_fails_the_run(clip, monkeypatch):
    monkeypatch.setattr("talkwire.runtime.supervisor.SILENCE_LIMIT_S", 2.5)
    with pytest.raises(TalkwireError, match=r"worker 'culprit' has been silent for 2\.5 s"):
        list(Run(faulty_graph(clip, "stop", "process")).events())


def test_outside_a_daemon_a_node_may_wait_for_as_long_as_it_needs(clip, monkeypatch):
    monkeypatch.setattr("talkwire.runtime.supervisor.SILENCE_LIMIT_S", 2.5)
    events = list(Run(faulty_graph(clip, "pause", "process")).events())
    assert events[-1] == {"type": "end", "time": len(np.load(clip)) / 16000}


@pytest.mark.parametrize(
    "name", ["x" * 120, os.fsdecode(b"caf\xe9"), "deleted"], ids=["long", "latin-1", "gone"]
)
def test_worker_processes_run_whatever_the_temporary_folder(clip, tmp_path, monkeypatch, name):
    if name != "deleted":
        (tmp_path / name).mkdir()
    monkeypatch.setattr(tempfile, "tempdir", str(tmp_path / name))
    nodes = {"pieces": {"path": clip, "sizes": [1 << 20]}, "report": {"from": "pieces"}}
    assert [event["type"] for event in Run(placed(nodes, "process")).events()] == ["end"]


def test_a_latin_1_file_name_reaches_a_worker_process_and_comes_back_in_its_errors(tmp_path):
    path = tmp_path / os.fsdecode(b"caf\xe9.wav")
    graph = placed({"file": {"path": str(path)}, "report": {"from": "file"}}, "process")
    with pytest.raises(TalkwireError, match=r"node 'file': .*caf\\udce9\.wav"):
        list(Run(graph).events())
    soundfile.write(os.fsencode(path), talk()[:8000], 16000)
    assert list(Run(graph).events()) == [{"type": "end", "time": 0.5}]


def test_a_live_source_drops_its_oldest_blocks_and_the_gaps_say_which(clip):
    events = list(Run(faulty_graph(clip, "slow", "thread", live=True)).events())
    seen = [tuple(event["span"]) for event in events if event["type"] == "saw"]
    lost, length = spans(events, "overload"), len(np.load(clip))
    assert lost
    assert covers(seen + lost, 0, length)
    assert sum(end - start for start, end in seen + lost) == length


def test_stop_ends_the_stream_cleanly(clip):
    run, events = Run(faulty_graph(clip, "slow", "thread")), []
    for event in run.events():
        events.append(event)
        run.stop()
    assert events[-1] == {"type": "end", "time": events[-2]["span"][1] / 16000}
    assert events[-1]["time"] < 9


RECORDING = """
[workers.far]
kind = "process"
[nodes.source]
type = "file"
realtime = true
[nodes.record]
from = "source"
worker = "far"
path = "out.wav"
"""


@pytest.mark.parametrize("number", [signal.SIGTERM, signal.SIGKILL])
def test_a_signal_leaves_a_whole_file_and_no_orphan(tmp_path, number):
    (tmp_path / "graph.toml").write_text(RECORDING)
    with Program("run", "graph.toml", "--set", f"source.path={demo_audio.CONVERSATION}", cwd=tmp_path) as run:
        out = tmp_path / "out.wav"
        until(lambda: out.exists() and out.stat().st_size > 16000)
        children = run.children()
        run.process.send_signal(number)
        run.finish(0 if number == signal.SIGTERM else -number)
    assert children
    until(lambda: all(map(is_gone, children)))
    assert 2 * soundfile.info(out).frames == pytest.approx(out.stat().st_size, abs=100)


def test_an_external_worker_joins_over_tcp(tmp_path, talkwire, demo_store):
    config = tmp_path / "two.toml"
    config.write_text(f"""
        [workers]
        main = {{ address = "tcp://127.0.0.1:{free_port()}" }}
        far = {{ kind = "external", address = "tcp://127.0.0.1:{free_port()}" }}
        [nodes]
        source = {{ type = "file" }}
        vad = {{ from = "source", worker = "far" }}
        mfcc = {{ from = "vad", worker = "far" }}
        scorer = {{ from = "mfcc" }}
        report = {{ from = "scorer" }}
    """)
    with Program("run", config, "--worker", "far") as worker:
        done = talkwire(
            "replay", demo_audio.CONVERSATION, "--config", config, "--speakers", demo_store, "--json"
        )
        worker.finish()
    assert json_lines(done)[:-1] == replayed(demo_store)
