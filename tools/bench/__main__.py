"""Run the named benchmarks, or all of them, each in a fresh process with one thread per library."""

import os
import subprocess
import sys

MODULES = {
    "front_end_speed": "front_end_speed",
    "graph_speed": "graph_speed",
    "startup": "startup",
    "vad": "vad",
    "speakers": "speaker.accuracy",
    "committee": "speaker.committee",
    "conversations": "speaker.conversations",
    "corrections": "speaker.corrections",
    "diarization": "speaker.diarization",
    "diarization_length": "speaker.diarization_length",
    "enrolment": "speaker.enrolment",
    "gvq_paper": "speaker.gvq_paper",
    "other_days": "speaker.other_days",
    "scoring_speed": "speaker.scoring_speed",
    "speaker_speed": "speaker.speed",
    "store_speed": "speaker.store_speed",
    "delay": "audio.delay",
    "echo": "audio.echo",
    "main_voice": "bridges.main_voice",
    "publishing": "bridges.publishing",
    "web": "bridges.web",
    "wyoming_delay": "bridges.wyoming_delay",
    "codec_paper": "codec.paper",
    "codec": "codec.quality",
    "codec_speed": "codec.speed",
    "live": "daemon.live",
    "thin_link": "daemon.thin_link",
}
"""By the name of each benchmark."""


def main(names: list[str]) -> None:
    if unknown := set(names) - set(MODULES):
        raise SystemExit(f"no benchmark {min(unknown)!r}; choose from {', '.join(MODULES)}")
    # A pinned OpenBLAS kernel would slow the peers.
    env = {key: value for key, value in os.environ.items() if not key.startswith("OPENBLAS_")}
    env |= dict.fromkeys(("OMP_NUM_THREADS", "OPENBLAS_NUM_THREADS", "MKL_NUM_THREADS"), "1")
    failed = [
        f"{name} failed with status {status}"
        for name in names or MODULES
        if (status := subprocess.call([sys.executable, "-m", f"bench.{MODULES[name]}"], env=env))
    ]
    if failed:
        raise SystemExit("\n".join(failed))


if __name__ == "__main__":
    main(sys.argv[1:])
