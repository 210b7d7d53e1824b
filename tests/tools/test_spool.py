import os
import threading

import pytest

from talkwire_tools.spool import Spool


def test_a_reader_that_is_away_gets_whole_lines_in_order_and_the_rest_are_counted(capsys):
    reading, writing = os.pipe()
    lines, received = [f"{number:099}\n" for number in range(5000)], []
    with os.fdopen(reading) as pipe:
        reader = threading.Thread(target=received.extend, args=(pipe,))
        with os.fdopen(writing, "w") as file:
            spool = Spool(file, "the pipe", most_bytes=200_000)
            for line in lines:
                spool.write(line)
            reader.start()
            spool.finish()
        reader.join()
    assert 2000 <= len(received) == len(lines) - spool.lost_lines < len(lines)
    assert received == sorted(set(received) & set(lines))
    assert "the pipe is not being read" in capsys.readouterr().err


def test_a_closed_pipe_shows_in_a_later_write():
    reading, writing = os.pipe()
    os.close(reading)
    with os.fdopen(writing, "w") as file:
        spool = Spool(file, "the pipe")
        spool.write("first\n")
        spool.finish()
        with pytest.raises(BrokenPipeError):
            spool.write("second\n")
