"""The messages are written from Twilio's and Asterisk's manuals, and from the sources of the two modules."""

import base64
import json

import numpy as np
import pytest

from bridging import until
from talkwire.protocol import to_pcm16
from voices import line
from web_peers import STREAM_TOKEN, named, pieces, received, send_paced

CALL, STREAM = "CA" + "1f" * 16, "MZ" + "2e" * 16
ASTERISK = {
    "token": None,
    "headers": {"Authorization": "Basic " + base64.b64encode(f"asterisk:{STREAM_TOKEN}".encode()).decode()},
    "options": {"subprotocols": ["media"]},
}


@pytest.fixture
def calls(web):
    with web.socket("/v1/calls") as socket:
        yield socket


@pytest.fixture
def g711(ffmpeg):
    def code(samples, law):
        return ffmpeg("-f", "s16le", "-ar", 8000, "-i", "-", "-f", law, "-", data=to_pcm16(samples))

    return code


def whole(calls):
    return received(calls, lambda event: event["type"] == "end")


def names_by_track(events):
    tracks = {event["track"] for event in events if event["type"] == "speaker"}
    return {track: named([event for event in events if event["track"] == track]) for track in tracks}


def twilio(event, **body):
    return json.dumps({"event": event, "sequenceNumber": "1", event: body, "streamSid": STREAM})


def twilio_start(socket, encoding="audio/x-mulaw", **parameters):
    socket.send(json.dumps({"event": "connected", "protocol": "Call", "version": "1.0.0"}))
    ids = {"accountSid": "AC" + "3d" * 16, "streamSid": STREAM, "callSid": CALL}
    form = {"encoding": encoding, "sampleRate": 8000, "channels": 1}
    tracks = ["inbound", "outbound"]
    socket.send(twilio("start", **ids, tracks=tracks, mediaFormat=form, customParameters=parameters))


def twilio_media(track, data, from_ms):
    for number, piece in enumerate(pieces(data, 160)):
        stamps = {"chunk": str(number + 1), "timestamp": str(from_ms + 20 * number)}
        yield twilio("media", track=track, **stamps, payload=base64.b64encode(piece).decode())


def test_a_two_party_call_in_twilios_framing_names_both_parties(web, calls, g711):
    ada, ben = g711(line("Ada", 8000), "mulaw"), g711(line("Ben", 8000), "mulaw")
    with web.socket("/v1/twilio", token=None) as socket:
        twilio_start(socket, token=STREAM_TOKEN)
        send_paced(socket, twilio_media("inbound", ada, 5))
        socket.send(twilio("dtmf", track="inbound_track", digit="7"))
        socket.send(twilio("mark", name="unknown to us"))
        send_paced(socket, twilio_media("outbound", ben, 8000))
        socket.send(twilio("stop", callSid=CALL))
        events = whole(calls)
        assert received(socket) == []
    assert names_by_track(events) == {"inbound": {"Ada"}, "outbound": {"Ben"}}
    assert {event["call"] for event in events} == {CALL} and events[0]["type"] == "start"
    assert [event["digit"] for event in events if event["type"] == "dtmf"] == ["7"]
    assert next(event["start"] for event in events if event.get("speaker") == "Ben") == pytest.approx(
        8.2, abs=0.4
    )
    printed = map(json.loads, until(web.out, f'"call": "{CALL}", "track": null, "type": "end"'))
    assert [event for event in printed if event["call"] == CALL] == events


@pytest.mark.parametrize(
    ("start", "words"),
    [({}, "<Parameter"), ({"token": "guess"}, "wrong"), ({"encoding": "audio/l16"}, "encoding")],
)
def test_twilio_is_dropped_with_the_cause(web, start, words):
    with web.socket("/v1/twilio", token=None) as socket:
        twilio_start(socket, **start)
        assert words in received(socket)[0]["message"] and socket.close_code == 1008
    assert words in until(web.err, "/v1/twilio")[-1]


def test_asterisk_in_plain_text_gets_its_verdict_although_it_stops_sending(web, calls, g711):
    with web.socket("/v1/asterisk", **ASTERISK) as socket:
        assert socket.subprotocol == "media"
        socket.send(
            "MEDIA_START connection_id:talkwire channel:WebSocket/talkwire/0x7f00 channel_id:1735.42 "
            "format:alaw optimal_frame_size:160 ptime:20"
        )
        send_paced(socket, pieces(g711(line("Ben", 8000)[:-3200], "alaw"), 160))
        socket.send("DTMF_END digit:# channel_id:1735.42")
        events = received(calls, lambda event: event.get("final"))
    events += whole(calls)
    assert names_by_track(events) == {"inbound": {"Ben"}} and events[0]["call"] == "1735.42"
    assert [event["digit"] for event in events if event["type"] == "dtmf"] == ["#"]


def test_asterisk_in_json_is_named_as_the_dialplan_says(web, calls):
    with web.socket("/v1/asterisk", **ASTERISK, call="1735.40", track="callee") as socket:
        start = {"event": "MEDIA_START", "channel_id": "1735.43", "format": "slin16", "channel_variables": {}}
        socket.send(json.dumps(start))
        send_paced(socket, pieces(to_pcm16(line("Ada")), 640))
        assert "1735.40/callee" in web.streams()
    events = whole(calls)
    assert names_by_track(events) == {"callee": {"Ada"}} and events[-1]["call"] == "1735.40"


@pytest.mark.parametrize(
    ("first", "words"),
    [
        ("MEDIA_START channel:WebSocket/a format:g729", "g729 cannot be decoded"),
        ("MEDIA_START channel:WebSocket/a optimal_frame_size:160", "names no format"),
        (bytes(160), "begins with MEDIA_START"),
        ("{", "not a control message"),
    ],
)
def test_asterisk_is_dropped_where_its_audio_would_be_misread(web, first, words):
    with web.socket("/v1/asterisk", **ASTERISK) as socket:
        socket.send(first)
        assert words in received(socket)[0]["message"]
    assert words in until(web.err, "/v1/asterisk")[-1]


def test_freeswitch_in_stereo_names_both_parties_and_is_told_so(web, calls):
    ada, ben = line("Ada"), line("Ben")
    length = max(len(ada), len(ben))
    stereo = np.stack([np.pad(party, (0, length - len(party))) for party in (ada, ben)], 1)
    with web.socket("/v1/freeswitch", STREAM_TOKEN, call="a-b-c", mix="stereo", rate="16k") as socket:
        socket.send("metadata of the dialplan")
        send_paced(socket, pieces(to_pcm16(stereo), 1280))
        told = [*received(socket, lambda e: e.get("final")), *received(socket, lambda e: e.get("final"))]
    events = whole(calls)
    assert names_by_track(events) == names_by_track(told) == {"inbound": {"Ada"}, "outbound": {"Ben"}}
    assert {event["call"] for event in events + told} == {"a-b-c"}
    assert [{len(e["scores"]) for e in each if e.get("speaker")} for each in (events, told)] == [{2}, {1}]


def test_freeswitch_must_state_the_form_of_its_audio(web):
    with web.socket("/v1/freeswitch", STREAM_TOKEN, call="a-b-c") as socket:
        assert received(socket)[0]["message"] == "mix: Field required; rate: Field required"
    assert "mix: Field required" in until(web.err, "/v1/freeswitch")[-1]
