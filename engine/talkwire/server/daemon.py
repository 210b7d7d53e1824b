"""The daemon's life: it serves one graph until it is stopped, or is given a better one."""

import gc
import logging
import threading
import time
from collections.abc import Callable
from concurrent.futures import Future
from contextlib import ExitStack, suppress
from typing import Any

from talkwire.errors import TalkwireError
from talkwire.graph import Graph
from talkwire.protocol import PING_S
from talkwire.runtime.run import DRAIN_LIMIT_S, Run
from talkwire.runtime.worker import freeze_heap
from talkwire.server.clients_node import clients_settings
from talkwire.server.gateway import Gateway
from talkwire.server.metrics import Metrics
from talkwire.server.prometheus import Exporter
from talkwire.server.speaker_requests import SpeakerRequests, SpeakerService
from talkwire.server.transport import Transport

log = logging.getLogger(__name__)


class Daemon:
    """Serves `graph`, whose source is a `clients` node, on the thread that calls `serve`.

    `speakers` gives, for a graph, what carries out requests about its speakers, or None if it has none.
    `stop` and `reload` are safe in any thread or signal handler.
    """

    def __init__(self, graph: Graph, speakers: Callable[[Graph], SpeakerService | None]) -> None:
        self.url: Future[str] = Future()
        """Where it listens, once it does."""
        self._run, self._speakers = Run(graph, restart=True), speakers
        self._metrics, self._requests = Metrics(), SpeakerRequests(self._wake)
        self._status: dict[str, Any] = {}
        self._exporter: Exporter | None = None
        self._stopping = False
        self._load: Callable[[], Graph] | None = None
        self._next: Future[Run] | None = None
        """The run that a reload is preparing on another thread."""

    def stop(self) -> None:
        self._stopping = True
        if not self.url.done():
            self._run.stop()
        self._wake()

    def reload(self, load: Callable[[], Graph]) -> None:
        """Serve the graph that `load` returns, if it starts."""
        self._load = load
        self._wake()

    def serve(self) -> None:
        settings = clients_settings(self._run.graph)
        Transport(settings).close()  # a bad address shows at once, but the port opens only when all is ready
        with ExitStack() as cleanup:
            cleanup.callback(self._close)
            self._exporter = self._export(settings.metrics_port)
            self._run.start()
            if not self._stopping:
                self._transport = Transport(settings)
                self._begin()
                self.url.set_result(self._transport.url)
                self._loop()

    def _loop(self) -> None:
        sweep_at = 0.0
        while not self._stopping:
            self._turn(1.0)
            if time.monotonic() >= sweep_at:
                sweep_at = time.monotonic() + 0.9 * PING_S  # so that a turn of 1 s never just misses it
                self._sweep()
            if self._load and not self._next:
                self._next, load, self._load = Future(), self._load, None
                threading.Thread(target=self._prepare, args=(load, self._next), daemon=True).start()
            if self._next and self._next.done():
                prepared, self._next = self._next, None
                self._switch(prepared)
        self._drain()

    def _begin(self) -> None:
        self._requests.service = self._speakers(self._run.graph)
        self._gateway = Gateway(self._run, self._transport, self._metrics, self._requests)
        self._metrics.begin(self._run)
        self._run.main.watch(self._transport.socket, self._gateway.read)
        freeze_heap()
        log.info("listening on %s", self._transport.url)

    def _turn(self, timeout_s: float) -> None:
        self._run.turn(0 if self._gateway.has_work or self._transport.dropped else timeout_s)
        self._gateway.work()

    def _sweep(self) -> None:
        self._gateway.sweep()
        self._transport.sweep()
        self._transport.flush()
        self._metrics.sample(self._run)
        if self._exporter:
            self._status = self._gateway.status(with_streams=False)

    def _drain(self) -> None:
        """Finish all that has been taken in, then tell the clients to connect again."""
        self._run.main.unwatch(self._transport.socket)
        self._gateway.end_all()
        deadline = time.monotonic() + DRAIN_LIMIT_S / 2
        while (self._gateway.streams or self._requests.busy) and time.monotonic() < deadline:
            self._turn(0.1)
        for session in list(self._transport.sessions.values()):
            self._transport.dismiss(session)
            self._requests.forget(session)
        self._transport.dropped.clear()

    def _prepare(self, load: Callable[[], Graph], prepared: Future[Run]) -> None:
        try:
            run = Run(load(), restart=True)
            clients_settings(run.graph).credentials()
            run.prepare()
            prepared.set_result(run)
        except Exception as error:
            prepared.set_exception(error)
        self._wake()

    def _switch(self, prepared: Future[Run]) -> None:
        """Go over to the prepared run, or keep the old one if it or its ports have failed."""
        transport, exporter, old = self._transport, self._exporter, clients_settings(self._run.graph)
        try:
            with ExitStack() as undo:
                run = undo.enter_context(prepared.result())
                new = clients_settings(run.graph)
                if (new.bind, new.key, new.allowed) != (old.bind, old.key, old.allowed):
                    transport = Transport(new)
                    undo.callback(transport.close)
                if new.metrics_port != old.metrics_port:
                    exporter = self._export(new.metrics_port)
                undo.pop_all()
        except Exception as error:
            log.warning("keeping the old graph: %s", error)
            return
        self._drain()
        self._metrics.reloads += 1
        self._metrics.restarts += self._run.supervisor.restarts
        pairs: Any = ((self._run, run), (self._transport, transport), (self._exporter, exporter))
        retired = [before for before, after in pairs if before and before is not after]
        self._run, self._transport, self._exporter = run, transport, exporter
        threading.Thread(target=lambda: [part.close() for part in retired]).start()
        run.start()
        gc.unfreeze()
        self._begin()

    def _export(self, port: int | None) -> Exporter | None:
        return Exporter(port, self._metrics, lambda: self._status) if port else None

    def _wake(self) -> None:
        if main := getattr(self._run, "main", None):
            main.waker.wake()

    def _close(self) -> None:
        self._requests.close()
        parts: list[Any] = [self._exporter, getattr(self, "_transport", None), self._run]
        for part in filter(None, parts):
            part.close()
        if self._next:
            with suppress(TalkwireError, TimeoutError):
                self._next.result(DRAIN_LIMIT_S / 2).close()
