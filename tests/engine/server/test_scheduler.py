"""The scheduler, on a real graph in this thread."""

import time

import pytest

from talkwire import Graph, Run
from talkwire.frames import AUDIO
from talkwire.server.input_queue import InputQueue
from talkwire.server.scheduler import Scheduler

RATE = 16000


@pytest.fixture
def run(tmp_path):
    (config := tmp_path / "bare.toml").write_text('[nodes]\nclients = {}\nreport.from = "clients.audio"')
    with Run(Graph.load(config)) as running:
        running.start()
        yield running


def batches_to_take(run, seconds, live):
    """For 100 streams that each have that much audio waiting."""
    flow_control, samples = run.main.flow_controls[0], round(seconds * RATE)
    scheduler = Scheduler(flow_control, lambda receipt: None)
    scheduler.has_live_streams = True
    for _ in range(100):
        flow = flow_control.open("", AUDIO.at(RATE), 0, live, {})
        queue = InputQueue(flow_control, flow, "pcm16", RATE, scheduler.ready.setdefault)
        queue.add(0, bytes(2 * samples), samples, True)
    batches = 0
    while scheduler.ready:
        scheduler.dispatch()
        run.main.settle()
        batches += 1
    assert [flow.done for flow in flow_control.flows.values()] == [samples] * 100
    return batches


def test_live_streams_make_up_a_stall_in_a_few_batches(run):
    assert batches_to_take(run, 0.9, live=True) == 4


def test_files_with_as_much_waiting_share_the_quota(run, monkeypatch):
    monkeypatch.setattr(time, "monotonic", lambda: 1000.0)
    assert batches_to_take(run, 0.9, live=False) > 10


def test_a_socket_that_asks_for_a_rest_is_left_alone_until_then(run):
    calls, waker = [], run.main.waker

    def on_readable():
        calls.append(time.monotonic())
        return calls[-1] + 0.05

    run.main.watch(waker.fileno(), on_readable)
    waker.wake()
    while len(calls) < 3:
        run.turn()
    assert min(calls[1] - calls[0], calls[2] - calls[1]) >= 0.05
    run.main.unwatch(waker.fileno())
    run.turn(0.1)
    assert len(calls) == 3
