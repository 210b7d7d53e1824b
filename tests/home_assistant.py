"""The real Home Assistant, used only through its HTTP and WebSocket interfaces."""

import json
import os
import socket
import subprocess
import time
from contextlib import contextmanager
from pathlib import Path

import numpy as np
import pytest
import urllib3
from websockets.sync.client import connect

from bench.bridges.receivers import is_listening
from daemons import PATIENCE_S, free_port, until
from talkwire_nodes.audio.files import to_pcm16


class HomeAssistant:
    def __init__(self, port, token):
        self.url, self.token = f"http://127.0.0.1:{port}", token

    def rest(self, path, body=None):
        method, headers = "GET" if body is None else "POST", {"Authorization": f"Bearer {self.token}"}
        reply = urllib3.request(method, f"{self.url}/api/{path}", json=body, headers=headers, timeout=120)
        assert reply.status < 300, reply.data
        return reply.json() if "json" in reply.headers["Content-Type"] else reply.data.decode()

    def render(self, template):
        return self.rest("template", {"template": template})

    def state(self, entity):
        return self.render(f"{{{{ states('{entity}') }}}}")

    def add_integration(self, domain, **answers):
        """As its dialogue would. Returns the entry's id."""
        flow = self.rest("config/config_entries/flow", {"handler": domain})
        done = self.rest(f"config/config_entries/flow/{flow['flow_id']}", answers)
        assert done["type"] == "create_entry", done
        return done["result"]["entry_id"]

    def add_assistant(self, recogniser_url, *languages):
        """Returns the id of an assistant for each language."""
        entry = self.add_integration("wyoming", host="127.0.0.1", port=int(recogniser_url.split(":")[2]))
        [stt] = until(
            lambda: [
                entity["entity_id"]
                for entity in self.ask("config/entity_registry/list")
                if entity["config_entry_id"] == entry and entity["entity_id"].startswith("stt.")
            ]
        )
        unused = dict.fromkeys(
            ("tts_engine", "tts_language", "tts_voice", "wake_word_entity", "wake_word_id")
        )
        return {
            language: self.ask(
                "assist_pipeline/pipeline/create",
                name=f"{stt} {language}",
                stt_engine=stt,
                conversation_engine="conversation.home_assistant",
                **dict.fromkeys(("language", "stt_language", "conversation_language"), language),
                **unused,
            )["id"]
            for language in languages
        }

    @contextmanager
    def _request(self, kind, **fields):
        with connect(f"{self.url.replace('http', 'ws')}/api/websocket", proxy=None) as connection:
            for message in ({"type": "auth", "access_token": self.token}, {"id": 1, "type": kind, **fields}):
                connection.recv(PATIENCE_S)
                connection.send(json.dumps(message))
            reply = json.loads(connection.recv(PATIENCE_S))
            assert reply["success"], reply
            yield connection, reply["result"]

    def ask(self, kind, **fields):
        with self._request(kind, **fields) as (_, result):
            return result

    def say(self, assistant, samples, paced=False):
        """Plays 16 kHz audio to an assistant, as its apps do. Returns the transcript and the response."""
        pcm, events = to_pcm16(np.pad(samples, (0, 16000))).tobytes(), {}
        stages = {"start_stage": "stt", "end_stage": "intent", "input": {"sample_rate": 16000}}
        with self._request("assist_pipeline/run", pipeline=assistant, **stages) as (connection, _):
            while "run-end" not in events:
                event = json.loads(connection.recv(PATIENCE_S))["event"]
                events[event["type"]] = event["data"]
                if event["type"] == "run-start":
                    handler = bytes([event["data"]["runner_data"]["stt_binary_handler_id"]])
                    for at in range(0, len(pcm) + 2048, 2048):  # an empty chunk ends the audio
                        connection.send(handler + pcm[at : at + 2048])
                        time.sleep(paced * 1024 / 16000)
        assert "error" not in events, events["error"]
        return events["stt-end"]["stt_output"]["text"], events["intent-end"]["intent_output"]["response"]


@contextmanager
def home_assistant(folder, configuration):
    if not (python := os.environ.get("TALKWIRE_TEST_HOME_ASSISTANT")):
        pytest.skip("needs Home Assistant; run `make integration`")
    assert [name for _, name in socket.if_nameindex()] == ["lo"], "it may reach out, so use `unshare -n`"
    port = free_port()
    http = f"http:\n  server_host: 127.0.0.1\n  server_port: {port}\n"
    (folder / "configuration.yaml").write_text(http + configuration)
    command = [python, "-I", Path(__file__).parent / "integration" / "run_home_assistant.py", folder]
    with subprocess.Popen(command, stdout=subprocess.PIPE, text=True) as process:
        try:
            token = process.stdout.readline().strip()
            assert token, "Home Assistant did not start"
            until(lambda: is_listening(port))
            yield HomeAssistant(port, token)
        finally:
            process.kill()
