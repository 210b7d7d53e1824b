"""What a bridge's stream does when the daemon has no room for it."""

import asyncio

import pytest

from daemons import PATIENCE_S, Daemon, talk, until
from talkwire import AsyncClient, Refused
from talkwire_nodes.audio.files import to_pcm16
from talkwire_tools.bridges.relay import Relay


@pytest.fixture
def full(demo_store):
    """A daemon's address, and a function that makes room in it."""
    with Daemon(demo_store, "--set", "clients.max_streams=1") as daemon, daemon.client() as client:
        holder = client.open()

        def make_room():
            holder.close()
            until(lambda: not client.status()["streams"])

        yield daemon.url, make_room


def relayed(url, when_refused):
    """All that a relay tells of the demo's conversation."""

    class Watched(AsyncClient):
        async def open(self, *arguments, **options):
            try:
                return await super().open(*arguments, **options)
            except Refused:
                when_refused()
                raise

    async def run():
        told, last = [], asyncio.Event()

        def tell(news):
            told.append(news)
            if isinstance(news, Exception) or news["type"] == "end":
                last.set()

        async with Watched(url) as client:
            relay = Relay(client, "call", tell, live=False)
            relay.send(to_pcm16(talk()).tobytes(), 16_000)
            relay.close()
            await asyncio.wait_for(last.wait(), PATIENCE_S)
            await relay.end()
        return told

    return asyncio.run(run())


def test_a_call_that_is_refused_for_a_moment_is_heard_from_its_start(full):
    told = relayed(*full)
    assert not [news for news in told if isinstance(news, Exception) or news["type"] == "gap"]
    assert {"Ada", "Ben"} <= {event.get("speaker") for event in told}
    assert told[-1]["time"] == pytest.approx(len(talk()) / 16_000, abs=0.02)


def test_a_daemon_that_stays_full_is_reported(full):
    (error,) = relayed(full[0], lambda: None)
    assert "limit of 1 streams" in str(error)
