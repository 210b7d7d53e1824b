import pytest

from talkwire import Graph, TalkwireError
from talkwire.graph.config import find_config, shipped_names

SOURCE = '[nodes.source]\ntype = "file"\n'
REPORT = SOURCE + '[nodes.report]\nfrom = "source"\n'
SCORED = '[nodes.vad]\nfrom = "source"\n[nodes.mfcc]\nfrom = "vad"\n[nodes.scorer]\nfrom = "mfcc"\n'
BAD = {
    "": ["top level", "'nodes' is missing"],
    "[nodes]": ["no nodes"],
    "[nodes.source": ["not valid TOML", "line 1|end of document"],
    'description =\xa0"pasted"': ["line 1", "no-break space"],
    "description = \u201cpasted\u201d": ["line 1", "left double quotation mark"],
    "deadline = 3\n" + REPORT: ["top level", "did you mean 'deadline_ms'"],
    SOURCE + '[nodes.x]\ntype = "mfc"\nfrom = "source"': [r"\[nodes.x\]", "did you mean 'mfcc'"],
    SOURCE + '[nodes.vad]\nfrom = "source"\nhangover = 1': [r"\[nodes.vad\]", "did you mean 'hangover_s'"],
    SOURCE + '[nodes.vad]\nfrom = "source"\nhangover_s = "1"': ["hangover_s = '1'", "expected float"],
    SOURCE + '[nodes.vad]\nfrom = "source"\nprofile = "best"': ["profile = 'best'", "'paper'"],
    SOURCE + '[nodes.vad]\nfrom = "sorce"': [r"\[nodes.vad\]", "did you mean 'source'"],
    SOURCE + '[nodes.vad]\nfrom = "source.left"': ["no such output", "audio"],
    SOURCE + '[nodes.mfcc]\nfrom = "source"': ["source gives audio", "takes marked audio"],
    SOURCE + "[nodes.vad]": ["nothing feeds its input 'audio'"],
    SOURCE: ["no node takes its output"],
    SOURCE + '[nodes.resample]\nfrom = "source"\nrate = 8000\n[nodes.vad]\nfrom = "resample"': [
        "takes 16000 Hz",
        "gives 8000 Hz",
        "put a resample node",
    ],
    '[nodes.resample]\nfrom = "bandlimit"\n[nodes.bandlimit]\nfrom = "resample"': ["->", "is a cycle"],
    SOURCE + '[nodes.vad]\nfrom = "source"\nworker = "far"': [r"add a \[workers.far\]"],
    SOURCE + SCORED + '[nodes.other]\ntype = "file"\n[nodes.gate]\nfrom = ["other", "scorer"]': [
        r"\[nodes.gate\]",
        "other.audio never reach its input 'events'",
        "from the same sources",
    ],
    "[workers.w]\n" + REPORT + 'worker = "w"': ["runs in the caller"],
    '[workers.w]\nkind = "external"\n' + SOURCE + '[nodes.vad]\nfrom = "source"\nworker = "w"': [
        "add address"
    ],
    '[workers.main]\naddress = "tcp://0.0.0.0:7000"\n' + REPORT: ["beyond loopback", "public_key"],
}


@pytest.mark.parametrize(("text", "patterns"), BAD.items(), ids=[patterns[-1] for patterns in BAD.values()])
def test_a_bad_graph_is_refused_with_the_place_and_the_mend(tmp_path, text, patterns):
    (path := tmp_path / "mine.toml").write_text(text, encoding="utf-8")
    with pytest.raises(TalkwireError) as caught:
        Graph.load(path)
    assert all(caught.match(pattern) for pattern in ["mine.toml", *patterns])
    assert "\n" not in str(caught.value)


@pytest.mark.parametrize("name", shipped_names())
def test_a_shipped_config_means_the_same_as_windows_saves_it(tmp_path, name):
    text = find_config(name).read_text().replace("\n", "\r\n")
    (path := tmp_path / "copy.toml").write_bytes(text.encode("utf-8-sig"))
    assert Graph.load(path).tables == Graph.load(name).tables


def test_another_encoding_is_named(tmp_path):
    (path := tmp_path / "wide.toml").write_text(REPORT, encoding="utf-16")
    with pytest.raises(TalkwireError, match="save it as UTF-8"):
        Graph.load(path)


def test_an_unknown_config_suggests_a_shipped_one():
    with pytest.raises(TalkwireError, match="did you mean 'identify'"):
        Graph.load("identfy")


def test_a_setting_goes_to_one_node_or_to_all_that_have_it():
    graph = Graph.load("identify", profile="paper", **{"vad.hangover_s": 0.5})
    assert {graph.nodes[name].settings.profile for name in ("bandlimit", "vad", "mfcc", "scorer")} == {
        "paper"
    }
    assert graph.nodes["vad"].settings.hangover_s == 0.5
    with pytest.raises(TalkwireError, match="no node has a setting 'bind'"):
        Graph.load("identify", bind="tcp://127.0.0.1:1")
