"""Trains the default VAD, in stages that a later run resumes: `python -m train.vad CLONES WORK`.

A tenth of the material is held back, and the errors on it are printed after each round.
"""

import pickle
from pathlib import Path

import numpy as np

from talkwire_nodes.vad import neural
from train import recipe
from train.vad.material import gather
from train.vad.network import train


def main() -> None:
    parser = recipe.parser(__doc__)
    parser.add_argument("--sound-font", type=Path, default=Path("/usr/share/sounds/sf2/FluidR3_GM.sf2"))
    options = parser.parse_args()
    audio = recipe.begin(options)
    material = recipe.stage(
        options.work / "vad-material.pickle",
        lambda path: path.write_bytes(
            pickle.dumps(gather(np.random.default_rng(0), audio, options.sound_font))
        ),
    )
    network = train(audio, pickle.loads(material.read_bytes()), options.work / "vad-network.pt")
    network.save(Path(str(neural.PARAMETERS)))


if __name__ == "__main__":
    main()
