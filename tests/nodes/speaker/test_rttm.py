from urllib.parse import unquote

import pytest

from talkwire_nodes.speaker.rttm import write_rttm


def turn(speaker, start, end, final=True):
    return {
        "type": "speaker",
        "speaker": speaker,
        "confidence": 0.9,
        "start": start,
        "end": end,
        "final": final,
    }


def test_each_final_verdict_is_one_line(tmp_path):
    events = [
        {"type": "speech_start"},
        turn("Ben", 1, 2, final=False),
        turn("Ada", 1, 2.5),
        turn(None, 300_000, 300_001),
    ]
    write_rttm(iter(events), "talk", tmp_path / "out")
    assert (tmp_path / "out").read_text().splitlines() == [
        "SPEAKER talk 1 1.000 1.500 <NA> <NA> Ada 0.900 <NA>",
        "SPEAKER talk 1 300000.000 1.000 <NA> <NA> unknown <NA> <NA>",
    ]


def test_any_name_is_one_field_that_can_be_read_back(tmp_path):
    names = ["Ada L", "Ada_L", "Ada%20L", "<NA>", "Zoë\N{NO-BREAK SPACE}李", "a\nb", ";;", "\x1b[2J"]
    write_rttm([turn(name, 0, 1) for name in names], "my talk", tmp_path / "out")
    lines = [line.split() for line in (tmp_path / "out").read_text("utf-8").splitlines()]
    assert all(len(fields) == 10 and fields[7] != "<NA>" and fields[7].isprintable() for fields in lines)
    assert [(unquote(fields[1]), unquote(fields[7])) for fields in lines] == [
        ("my talk", name) for name in names
    ]


def test_pyannote_reads_every_name_and_tells_a_stranger_from_each(tmp_path):
    load_rttm = pytest.importorskip("pyannote.database.util").load_rttm
    from pandas._libs.parsers import STR_NA_VALUES

    names = ["Ada", "unknown", '"Red" Ken', '"Al', *sorted(STR_NA_VALUES - {""})]
    write_rttm([turn(name, i, i + 1) for i, name in enumerate([None, *names])], "NA", tmp_path / "out")
    ((recording, annotation),) = load_rttm(tmp_path / "out").items()
    stranger, *labels = (label for _, _, label in annotation.itertracks(yield_label=True))
    assert (unquote(recording), stranger, [*map(unquote, labels)]) == ("NA", "unknown", names)
    assert stranger not in labels


def test_no_speech_is_an_empty_file(tmp_path):
    write_rttm([{"type": "end", "time": 3}], "talk", tmp_path / "out")
    assert (tmp_path / "out").read_text() == ""
