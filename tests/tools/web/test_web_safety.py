"""Refusals and faults. Each happens in the middle of another stream, which must not notice."""

import http.client
import json
import os
import socket
import ssl
from contextlib import ExitStack, contextmanager

import pytest
import trustme
from websockets.exceptions import InvalidStatus
from websockets.sync.client import connect

from daemons import PATIENCE_S, Daemon, Program, free_port, until
from talkwire.protocol import MAX_MESSAGE_BYTES, to_pcm16
from talkwire_tools.bridges.server import MAX_CONNECTIONS
from voices import line
from web_peers import STREAM_TOKEN, TOKEN, bearer, finished, named, pieces, received, send_paced, web_bridge

FOR_STREAMS = ("/v1/stream", "/v1/asterisk", "/v1/freeswitch")
FOR_OWNERS = ("/v1/listen", "/v1/calls", "/v1/enroll")
PROXY = "https://voices.test"


@contextmanager
def another_stream(web):
    pcm = to_pcm16(line("Ada"))
    with web.socket("/v1/stream", rate=16000) as other:
        other.send(pcm[:50000])
        yield
        other.send(pcm[50000:])
        events = finished(other)
    assert named(events) == {"Ada"} and not {"gap", "error"} & {event["type"] for event in events}


@pytest.fixture(scope="module")
def strict(demo_store):
    """A bridge with low limits behind a proxy, and in `daemons` the daemon that it is connected to."""
    with ExitStack() as stack:
        url = f"tcp://127.0.0.1:{free_port()}"
        daemon = stack.enter_context(Daemon(demo_store, bind=url))
        options = ("--max-upload", 0.1, "--timeout", 1.5, "--proxy", PROXY)
        with web_bridge("--connect", url, *options) as web:
            web.daemon, web.start_daemon = daemon, lambda: stack.enter_context(Daemon(demo_store, bind=url))
            yield web


def handshake(web, path, **options):
    try:
        with web.socket(path, **options):
            return 101
    except InvalidStatus as error:
        return error.response.status_code


def head(web, first_line, **headers):
    """A connection that has sent the head of a request."""
    peer = socket.create_connection(web.address, PATIENCE_S)
    fields = {"Host": "localhost"} | bearer(TOKEN) | {k.replace("_", "-"): v for k, v in headers.items()}
    lines = [f"{first_line} HTTP/1.1", *(f"{name}: {value}" for name, value in fields.items()), "", ""]
    peer.sendall("\r\n".join(lines).encode())
    return peer


def status_of(peer):
    with peer:
        return int(peer.recv(4096).split()[1])


def test_every_route_needs_its_token(web):
    paths = web.ask("GET", "/openapi.json").json["paths"]
    routes = [
        (m.upper(), path.format(name="Ada")) for path in paths.keys() - {"/v1/health"} for m in paths[path]
    ]
    with another_stream(web):
        for token, status in ((None, 401), (TOKEN[:-1], 401), ("ü", 401), (STREAM_TOKEN, 403)):
            assert {web.ask(*route, token=token).status for route in routes} == {status}
            assert {handshake(web, path, token=token) for path in FOR_OWNERS} == {status}
            assert {handshake(web, path, token=token) for path in FOR_STREAMS} == {
                101 if status == 403 else 401
            }
    assert web.names() == ["Ada", "Ben"]
    assert web.ask("GET", "/v1/status", token=None).headers["WWW-Authenticate"] == "Bearer"
    assert web.ask("GET", "/v1/health", token=None).json == {"ok": True}


def test_a_foreign_origin_or_host_is_refused_even_with_the_token(web):
    port = web.address[1]
    with another_stream(web):
        for origin in ("https://other.test", "null", "http://127.0.0.1:1", "http://127.0.0.1"):
            answer = web.ask("DELETE", "/v1/speakers/Ada", headers={"Origin": origin})
            assert (answer.status, answer.json["code"]) == (403, "origin")
            assert {
                handshake(web, path, headers={"Origin": origin}) for path in ("/v1/calls", "/v1/twilio")
            } == {403}
        for host in (f"other.test:{port}", "localhost.other.test", "localhost:1@other.test", ""):
            for path in ("/", "/v1/speakers"):
                assert (
                    web.ask("GET", path, headers={"Host": host, "Origin": f"http://{host}"}).json["code"]
                    == "host"
                )
    for host in (f"localhost:{port}", f"[::1]:{port}", "talkwire.test"):
        assert web.ask("GET", "/v1/status", headers={"Host": host, "Origin": f"http://{host}"}).status == 200
    assert web.ask("GET", "/", headers={"Host": "localhost", "Origin": "https://localhost"}).status == 403
    assert web.names() == ["Ada", "Ben"]


def test_only_a_listed_site_and_the_proxy_may_use_it_from_their_pages(web, strict):
    for origin, status in (("https://app.test", 200), ("https://other.test", 400)):
        asking = {"Origin": origin, "Access-Control-Request-Method": "POST"}
        assert web.ask("OPTIONS", "/v1/identify", token=None, headers=asking).status == status
    for host in ("voices.test", "127.0.0.1"):
        assert strict.ask("GET", "/v1/status", headers={"Host": host, "Origin": PROXY}).status == 200


def test_too_much_is_refused_before_it_has_all_been_sent(strict):
    with another_stream(strict):
        assert status_of(head(strict, "POST /v1/identify", Content_Length=100_001)) == 413
        endless = head(strict, "POST /v1/diarize", Transfer_Encoding="chunked")
        endless.sendall(b"%x\r\n%s\r\n" % (100_001, bytes(100_001)))
        assert status_of(endless) == 413
        assert "0.1 MB" in strict.ask("POST", "/v1/speakers/Dan", bytes(3_000_000)).json["message"]
        assert strict.ask("POST", "/v1/identify", bytes(100_000), rate=8000).json["best"] is None
        with strict.socket("/v1/stream", rate=16000) as large:
            large.socket.sendall(b"\x82\xff" + (MAX_MESSAGE_BYTES + 1).to_bytes(8) + bytes(4))
            assert received(large) == [] and large.close_code == 1009


def test_a_connection_beyond_the_limit_is_refused_at_once(web):
    with another_stream(web), ExitStack() as stack:
        for _ in range(MAX_CONNECTIONS - 1):
            stack.enter_context(socket.create_connection(web.address))
        assert status_of(socket.create_connection(web.address, PATIENCE_S)) == 503
    until(lambda: status_of(head(web, "GET /v1/health")) == 200)


def test_stalled_peers_are_dropped(strict):
    upgrade = {"Upgrade": "websocket", "Connection": "Upgrade", "Sec_WebSocket_Version": 13}
    with another_stream(strict):
        mute = socket.create_connection(strict.address, PATIENCE_S)
        mute.sendall(b"GET / HT")
        upload = head(strict, "POST /v1/identify", Content_Length=1000)
        frozen = head(
            strict, "GET /v1/stream?rate=8000&name=frozen", **upgrade, Sec_WebSocket_Key="A" * 22 + "=="
        )
        assert b" 101 " in frozen.recv(4096) and "frozen" in strict.streams()
        with strict.socket("/v1/twilio", token=None) as call:
            assert received(call)[0]["code"] == "timeout"
        assert mute.recv(1) == b"" and status_of(upload) == 408
        until(lambda: "frozen" not in strict.streams())
    mute.close()
    frozen.close()


def test_a_peer_that_reads_nothing_is_dropped(strict):
    with another_stream(strict), socket.socket() as deaf:
        deaf.setsockopt(socket.SOL_SOCKET, socket.SO_RCVBUF, 1024)
        deaf.settimeout(PATIENCE_S)
        deaf.connect(strict.address)
        with pytest.raises(ConnectionError):
            while True:
                deaf.sendall(b"GET /openapi.json HTTP/1.1\r\nHost: localhost\r\n\r\n" * 100)


def test_a_stream_outlives_a_restart_of_the_daemon(strict):
    with strict.socket("/v1/stream", rate=16000, live=True, name="hall") as hall:
        send_paced(hall, pieces(to_pcm16(line("Ada")), 640))
        received(hall, lambda event: event.get("speaker") == "Ada")
        strict.daemon.process.terminate()
        strict.daemon.finish()
        answer = strict.ask("GET", "/v1/health", token=None)
        assert (answer.status, answer.json["code"]) == (503, "unavailable")
        strict.daemon = strict.start_daemon()
        assert received(hall, lambda event: event["type"] == "gap")[-1]["cause"] == "reconnect"
        send_paced(hall, pieces(to_pcm16(line("Ben")), 640))
        assert "Ben" in named(finished(hall))
    assert strict.ask("GET", "/v1/health").status == 200


@pytest.mark.parametrize(
    ("options", "token", "words"),
    [
        (["--bind", "tcp://0.0.0.0:0"], TOKEN, "give --cert, or --proxy"),
        (["--proxy", "http://voices.test"], TOKEN, "https://NAME"),
        (["--proxy", PROXY], "short", "at least 16 characters"),
        (["--cert", __file__], TOKEN, "not a PEM certificate"),
    ],
)
def test_it_does_not_start_unsafely(talkwire, options, token, words):
    env = os.environ | {"TALKWIRE_TOKEN": token}
    assert (
        words
        in talkwire("web", "--bind", "tcp://127.0.0.1:0", *options, status=2, env=env, timeout=60).stderr
    )


def test_it_serves_tls_and_makes_a_token_if_given_none(daemon, tmp_path):
    authority, context = trustme.CA(), ssl.create_default_context()
    authority.issue_cert("127.0.0.1").private_key_and_cert_chain_pem.write_to_path(tmp_path / "web.pem")
    authority.configure_trust(context)
    options = ("--bind", "tcp://127.0.0.1:0", "--connect", daemon.url, "--cert", tmp_path / "web.pem")
    with Program("web", *options, env={"TALKWIRE_TOKEN": ""}) as web:
        url, _, token = web.says("#token=").split()[-1].partition("/#token=")
        connection = http.client.HTTPSConnection(url.removeprefix("https://"), context=context)
        for given, status in (("", 401), (token, 200)):
            connection.request(
                "GET", "/v1/status", headers={"Authorization": f"Bearer {given}", "Origin": url}
            )
            answer = connection.getresponse()
            assert answer.status == status and json.load(answer)
        connection.close()
        as_freeswitch = {
            "origin": url.replace("https", "http"),
            "additional_headers": bearer(token),
            "proxy": None,
        }
        with connect(
            url.replace("https", "wss") + "/v1/freeswitch?call=a&mix=mono&rate=8k",
            ssl=context,
            **as_freeswitch,
        ) as call:
            assert received(call, bool)[0]["type"] == "start"
    assert len(token) >= 32
