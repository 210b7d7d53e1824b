"""The voices are the demo's synthetic ones. The recogniser is scripted, so that any sentence can be tried."""

# ruff: noqa: F811
import re
import subprocess
import tomllib
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack
from pathlib import Path

import pytest

pytest.importorskip("websockets")
pytest.importorskip("wyoming")
from bench.bridges.receivers import Mosquitto
from bridging import bridge, sentences, spoken
from daemons import TALKWIRE, Program, until
from home_assistant import home_assistant
from talkwire import Run
from talkwire.graph import Graph
from talkwire_tools import demo_audio
from talkwire_tools.runs import load_graph
from voices import line
from wyoming_peers import recogniser  # noqa: F401

DOCS = Path(__file__).parents[2] / "docs"
SENSOR = "sensor.talkwire_speaker"
PLAIN_MQTT = {"set_client_cert": False, "set_ca_cert": "off", "transport": "tcp"}
HOUSE = """
input_boolean:
  lamp: {name: Lamp}
  lampe: {name: Stehlampe}
automation existing:
  - triggers: [{trigger: conversation, command: "is it {meal} time"}]
    actions: [{set_conversation_response: "Yes, {{ trigger.slots.meal }} is ready"}]
"""


def manual(page, language):
    return re.findall(rf"^```{language}\n(.*?)^```", (DOCS / page).read_text(), re.DOTALL | re.MULTILINE)


@pytest.fixture(scope="module")
def home(tmp_path_factory):
    folder = tmp_path_factory.mktemp("home-assistant")
    *automations, skip_words = manual("home-assistant.md", "yaml")
    (custom := folder / "custom_sentences" / "en").mkdir(parents=True)
    (custom / "talkwire.yaml").write_text(skip_words)
    with home_assistant(folder, "".join([HOUSE, *automations, *manual("events.md", "yaml")])) as running:
        running.add_integration("shopping_list")
        lamps = ["input_boolean.lamp", "input_boolean.lampe"]
        running.ask(
            "homeassistant/expose_entity", assistants=["conversation"], entity_ids=lamps, should_expose=True
        )
        yield running


@pytest.fixture
def assistants(home, recogniser, demo_store, monkeypatch):
    """Starts a proxy with the defaults, a token and any other options, and makes assistants that use it."""
    monkeypatch.setenv("TALKWIRE_HA_TOKEN", home.token)
    with ExitStack() as stack:

        def start(*options, store=("--speakers", demo_store)):
            ends = "--upstream", recogniser.url, "--home-assistant", home.url
            proxy = stack.enter_context(bridge("wyoming", *ends, *store, *options))
            return home.add_assistant(proxy.url, "en", "de")

        yield start


def speech(answer):
    return answer[1]["speech"]["plain"]["speech"]


def test_commands_work_as_they_do_without_talkwire(home, recogniser, assistants):
    commands = [
        ("en", " Turn on the lamp."),
        ("en", " Add apples to my shopping list."),
        ("en", " Is it dinner time?"),
        ("de", " Schalte die Stehlampe ein."),
    ]
    outcomes = []
    for assistant in (home.add_assistant(recogniser.url, "en", "de"), assistants()):
        home.rest("services/input_boolean/turn_off", {"entity_id": "all"})
        for service in ("complete_all", "clear_completed_items"):
            home.rest(f"services/shopping_list/{service}", {})
        answers = []
        for language, recogniser.text in commands:
            answers.append(home.say(assistant[language], line("Ada")))
        assert [home.state(f"input_boolean.{lamp}") for lamp in ("lamp", "lampe")] == ["on", "on"]
        assert [item["name"].lower() for item in home.rest("shopping_list")] == ["apples"]
        assert speech(answers[2]) == "Yes, dinner is ready"
        outcomes.append(answers)
    assert outcomes[0] == outcomes[1] and home.state(SENSOR) == "Ada"


def test_the_manual_s_automation_answers_alternating_voices_by_name(home, recogniser, assistants):
    assistant, recogniser.text = assistants()["en"], " Who am I?"
    turns = [spoken(name, turn % 2) for turn in range(6) for name in ("Ada", "Ben")]
    answers = [speech(home.say(assistant, samples)) for samples in turns]
    assert answers == ["You are Ada.", "You are Ben."] * 6
    assert home.render(*manual("home-assistant.md", "jinja")).endswith(": Ben.")
    assert speech(home.say(assistant, line("Cleo"))) == "I do not know your voice."


def test_satellites_that_talk_at_once_each_get_their_own_name(home, recogniser, assistants):
    assistant, recogniser.text = assistants()["en"], " Who am I?"
    home.say(assistant, line("Ada"))  # Home Assistant loads its sentences
    with ThreadPoolExecutor(3) as satellites:
        answers = satellites.map(
            lambda name: speech(home.say(assistant, line(name), paced=True)), ["Ada", "Cleo", "Ben"] * 3
        )
        assert list(answers) == ["You are Ada.", "I do not know your voice.", "You are Ben."] * 3


def test_a_name_in_the_text_works_as_the_manual_says(home, recogniser, assistants):
    assistant = assistants("--text", "{text} [{speaker}]", "--main-voice")["en"]
    recogniser.text = " Play my music."
    assert speech(home.say(assistant, line("Ben"))) == "Playing the list of Ben"
    home.rest("services/input_boolean/turn_off", {"entity_id": "all"})
    recogniser.text = " Turn on the lamp."
    assert home.say(assistant, line("Ada"))[0] == "Turn on the lamp. [Ada]"
    assert home.state("input_boolean.lamp") == "on"


def test_an_empty_house_enrols_by_one_command_and_a_few_sentences(home, recogniser, assistants):
    assistant, recogniser.text = assistants(store=())["en"], " Who am I?"
    assert speech(home.say(assistant, line("Cleo"))) == "I do not know your voice."
    with Program("enroll-satellite", "Cleo", "--seconds", 12) as enrolment:
        for sentence in sentences("Cleo"):
            if "enrolling" in enrolment.says("talkwire: "):
                break
            home.say(assistant, sentence)
        assert "Cleo: enrolled" in enrolment.finish()
    until(lambda: speech(home.say(assistant, line("Cleo"))) == "You are Cleo.")


def test_a_wrong_token_stops_the_start_and_is_not_shown(home, recogniser, monkeypatch):
    monkeypatch.setenv("TALKWIRE_HA_TOKEN", home.token[:-8])
    command = [*TALKWIRE, "wyoming", "--upstream", recogniser.url, "--home-assistant", home.url]
    done = subprocess.run(command, capture_output=True, text=True, check=False, timeout=60)
    assert done.returncode == 2 and "access token" in done.stderr and home.token[:20] not in done.stderr


def test_a_voice_in_a_microphone_changes_an_mqtt_entity_also_after_the_broker_restarts(
    home, pulse, demo_store, tmp_path
):
    speaker, talking = "sensor.talkwire_hall_speaker", "binary_sensor.talkwire_hall_speech"

    def hear(name):
        player = pulse.play("mouth", line(name), 16000)
        until(lambda: home.state(talking) == "on")
        player.wait()
        until(lambda: (home.state(speaker), home.state(talking)) == (name, "off"), name)

    with Mosquitto(tmp_path) as broker:
        home.add_integration("mqtt", broker="127.0.0.1", port=broker.port, other_settings=PLAIN_MQTT)
        settings = "--set", f"mqtt.url={broker.url}", "--set", "mqtt.name=hall"
        with Program("run", "mqtt", "--speakers", demo_store, *settings) as graph:
            until(lambda: pulse.users("input") and home.state(talking) == "off")
            assert home.state(speaker) == "unknown"
            hear("Ada")
            broker.kill()
            until(lambda: home.state(speaker) == "unavailable")
            broker.start()
            until(lambda: home.state(speaker) == "Ada")
            hear("Ben")
            graph.process.kill()
            until(lambda: home.state(speaker) == "unavailable")


def test_the_manual_s_webhook_reaches_its_automation(home, demo_store):
    webhook = tomllib.loads(*manual("events.md", "toml"))["nodes"]["webhook"]
    webhook["url"] = re.sub(r"http://[^/]*", home.url, webhook["url"])
    tables = load_graph("identify", demo_store, {"type": "file", "path": str(demo_audio.CONVERSATION)}).tables
    list(Run(Graph(tables | {"nodes": tables["nodes"] | {"webhook": webhook}})).events())

    def greetings():
        return {
            note["message"] for note in home.ask("persistent_notification/get") if "spoke" in note["message"]
        }

    until(lambda: greetings() == {"Ada spoke.", "Ben spoke."})
