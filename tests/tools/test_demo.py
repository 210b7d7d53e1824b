import os
import re
from itertools import groupby

from talkwire_tools import demo_audio


def test_the_demo_names_each_turn_with_no_sound_card_and_keeps_nothing(talkwire, tmp_path):
    (tmp_path / "sounddevice.py").write_text("raise OSError('PortAudio library not found')")
    (home := tmp_path / "home").mkdir()
    places = {"PYTHONPATH": str(tmp_path), "XDG_DATA_HOME": str(home), "TMPDIR": str(home)}
    shown = talkwire("demo", env=os.environ | places, cwd=home).stdout
    named = [name for name, _ in groupby(re.findall(r"^ *[\d.]+-[\d.]+  (\w+)", shown, re.MULTILINE))]
    assert named == [turn["speaker"] for turn in demo_audio.turns()]
    assert 8 < float(re.search(r"([\d.]+) kbit/s", shown)[1]) < 32
    assert "synthetic" in shown and "x real time" in shown
    assert max(map(len, shown.splitlines())) <= 80
    assert not any(home.iterdir())
