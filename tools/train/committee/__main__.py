"""Calibrates the committee profile for its default encoder. Run it again whenever `standard` changes."""

import json
import pickle
import zlib
from functools import partial
from pathlib import Path

from bench.speaker import campplus
from talkwire_nodes.speaker import standard
from talkwire_nodes.speaker.committee import fusion
from talkwire_nodes.speaker.committee.encoder import SpeakerEncoder
from train import recipe
from train.committee import calibration, hearing


def main() -> None:
    options = recipe.parser(__doc__).parse_args()
    audio, work = recipe.begin(options), options.work
    encoder = SpeakerEncoder(campplus.exported())
    members = f"{encoder.checksum:08x}-{zlib.crc32(standard.PARAMETERS.read_bytes()):08x}"
    with hearing.remembering(encoder, work / f"committee-embeddings-{encoder.checksum:08x}.pickle") as embed:
        heard = recipe.stage(work / f"committee-trials-{members}.pickle", partial(hearing.hear, embed, audio))
    fitted = {"url": encoder.metadata["url"]} | calibration.fit(pickle.loads(heard.read_bytes()))
    lines = (f"  {json.dumps(key)}: {json.dumps(value)}" for key, value in fitted.items())
    Path(str(fusion.CALIBRATION)).write_text("{\n" + ",\n".join(lines) + "\n}\n")


if __name__ == "__main__":
    main()
