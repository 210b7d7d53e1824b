"""Run the named benchmarks, or all of them, each in a fresh process with one thread per library."""

import os
import subprocess
import sys

NAMES = (
    *("diarization", "diarization_length"),
    *("gvq_paper", "codec_paper", "vad", "speakers", "other_days", "enrolment", "conversations", "codec"),
    *("corrections", "store_speed"),
    *("front_end_speed", "scoring_speed", "speaker_speed", "codec_speed", "graph_speed", "startup", "live"),
    *("committee", "delay", "echo", "thin_link", "wyoming_delay"),
    *("main_voice", "publishing", "web"),
)


def main(names: list[str]) -> int:
    if unknown := set(names) - set(NAMES):
        raise SystemExit(f"no benchmark {min(unknown)!r}; choose from {', '.join(NAMES)}")
    # A pinned OpenBLAS kernel would slow the peers.
    env = {key: value for key, value in os.environ.items() if not key.startswith("OPENBLAS_")}
    env |= dict.fromkeys(("OMP_NUM_THREADS", "OPENBLAS_NUM_THREADS", "MKL_NUM_THREADS"), "1")
    return max(subprocess.call([sys.executable, "-m", f"bench.{name}"], env=env) for name in names or NAMES)


if __name__ == "__main__":
    sys.exit(main(sys.argv[1:]))
