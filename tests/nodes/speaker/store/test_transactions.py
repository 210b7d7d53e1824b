"""Readers, other writers, kills and full disks."""

import os
import shutil
import subprocess
import sys
import threading
import time
from pathlib import Path

import numpy as np

from stores import names, same_model, sql
from talkwire_nodes.speaker.store import Store


def test_readers_see_the_old_store_during_training_and_writers_take_turns(store, voices, turns):
    seen, second = [], threading.Thread(target=store.rename, args=("Ben", "Benjamin"))

    def progress(done, total):
        seen.append(store.model().names)
        if len(seen) == 1:
            second.start()

    store.enroll({"Cleo": [np.tile(voices["Cleo"], 4)], "Ada": [turns["Ada"]]}, progress=progress)
    second.join()
    assert len(seen) > 2 and set(seen) == {("Ada", "Ben")}
    assert names(store) == ["Ada", "Benjamin", "Cleo"]


ENROL_ON_CUE = """
import os, resource, signal, sys
from talkwire_nodes.audio.files import read_audio
from talkwire_nodes.speaker.store import Store, TalkwireError
from talkwire_tools.demo_audio import ENROL
voices = {"Cleo": [read_audio(ENROL / "Cleo" / "sentences.opus", 16000)]}
Store(sys.argv[1]).enroll(voices)
for line in sys.stdin:
    path, limit, full = line.split("\\t")
    if child := os.fork():
        print(child, flush=True)
        os.waitid(os.P_PID, child, os.WEXITED | os.WNOWAIT)
        print("ended", flush=True)
        continue
    signal.signal(signal.SIGXFSZ, signal.SIG_IGN if int(full) else signal.SIG_DFL)
    resource.setrlimit(resource.RLIMIT_CORE, (0, 0))
    resource.setrlimit(resource.RLIMIT_FSIZE, (int(limit), int(limit)))
    try:
        Store(path).enroll(voices)
    except TalkwireError:
        pass
    os._exit(0)
"""


def test_a_kill_or_a_full_disk_at_any_moment_leaves_the_old_store_or_the_new(tmp_path, pair):
    old, new = Store(pair), Store(shutil.copy(pair, tmp_path / "new.db"))
    command = [sys.executable, "-c", ENROL_ON_CUE, new.path]
    with subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE, text=True) as parent:

        def attempt(limit=1 << 40, full=False, kill_after_s=None):
            """A limit on file size kills the writer, or fails its write, at an exact point of the commit."""
            store = Store(shutil.copy(pair, tmp_path / "tried.db"))
            print(store.path, limit, int(full), sep="\t", file=parent.stdin, flush=True)
            child, began = int(parent.stdout.readline()), time.monotonic()
            if kill_after_s is not None:
                time.sleep(kill_after_s)
                os.kill(child, 9)
            parent.stdout.readline()
            took_s, half_written = time.monotonic() - began, Path(f"{store.path}-journal").exists()
            whole = new if "Cleo" in names(store) else old
            assert store.speakers() == whole.speakers() and same_model(store, whole)
            assert sql(store, "PRAGMA integrity_check") == [("ok",)] and list(store.voices())
            return whole is new, half_written and store.path.stat().st_size == pair.stat().st_size, took_s

        enrolled, _, took_s = attempt()
        assert enrolled
        limits = [
            1000,
            9000,
            *np.linspace(pair.stat().st_size, new.path.stat().st_size - 9000, 4).astype(int),
        ]
        assert all(attempt(limit)[:2] == (False, True) for limit in limits)
        assert not any(attempt(limit, full=True)[0] for limit in limits[::2])
        for share in np.linspace(0, 1.1, 12):
            attempt(kill_after_s=share * took_s)
