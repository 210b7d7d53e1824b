"""The formats are permanent. If one of these fails, mend the code: never make the vectors again."""

import hashlib
import json
import os
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest

import codec_reference
from talkwire_nodes.codec import TwcReader
from talkwire_nodes.codec.pages import Scanner
from talkwire_nodes.codec.standard import model

VECTORS = Path(__file__).with_name("vectors")
DIGESTS = json.loads((VECTORS / "sha256.json").read_text())


def digest(samples):
    return hashlib.sha256(samples.astype("<f4").tobytes()).hexdigest()


def decoded(name):
    with (VECTORS / name).open("rb") as file:
        return np.concatenate(list(TwcReader(file).blocks()))


@pytest.mark.parametrize("name", DIGESTS)
def test_a_vector_decodes_as_it_always_has(name):
    assert digest(decoded(name)) == DIGESTS[name]


def test_the_vectors_decode_alike_on_the_generic_cpu():
    environment = os.environ | {"NUMBA_CPU_NAME": "generic", "PYTHONPATH": os.pathsep.join(sys.path)}
    done = subprocess.run(
        [sys.executable, __file__], env=environment, capture_output=True, text=True, check=False
    )
    assert done.returncode == 0, done.stderr
    assert json.loads(done.stdout) == DIGESTS


@pytest.mark.parametrize("name", [name for name in DIGESTS if name.startswith("standard")])
def test_a_decoder_written_from_the_specification_agrees(name):
    with (VECTORS / name).open("rb") as file:
        pages = list(Scanner(file).pages())
    tables = np.load(model.FILE)[int(pages[0].coding.rate == 16000)]
    samples = np.concatenate([codec_reference.decode(tables, page.packets)[: page.samples] for page in pages])
    assert digest(samples) == DIGESTS[name]


def test_the_specification_names_the_shipped_tables():
    specification = (Path(__file__).parents[3] / "docs" / "twc-format.md").read_text()
    assert hashlib.sha256(model.FILE.read_bytes()).hexdigest() in specification


if __name__ == "__main__":
    print(json.dumps({name: digest(decoded(name)) for name in DIGESTS}))
