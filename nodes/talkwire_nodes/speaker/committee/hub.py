"""Where an encoder's file is, and its download from the Hugging Face hub."""

import hashlib
import logging
import os
import re
import tempfile
from pathlib import Path
from typing import NamedTuple

import platformdirs

from talkwire.errors import TalkwireError
from talkwire_nodes.speaker.committee.extra import brief, require

_log = logging.getLogger(__name__)
_HUB_NAME = re.compile(r"(\w[\w.-]*/[\w.-]+(?<!\.onnx))(?:/(.+\.onnx))?")
_RETRAIN = "`talkwire speakers retrain`"


class Pinned(NamedTuple):
    """A file on the hub whose content is known."""

    title: str
    repository: str
    revision: str
    name: str
    sha256: str

    @property
    def path(self) -> Path:
        """Not in a cache, which may be cleared: a store is of no use without its encoder."""
        return platformdirs.user_data_path("talkwire", appauthor=False) / "encoders" / self.name

    @property
    def by_hand(self) -> str:
        url = f"https://huggingface.co/{self.repository}/resolve/{self.revision}/{self.name}"
        return f"get {url} and save it as {self.path}"

    def matches(self, path: Path) -> bool:
        return path.is_file() and hashlib.sha256(path.read_bytes()).hexdigest() == self.sha256


DEFAULT = Pinned(
    "CAM++ of 3D-Speaker (Apache-2.0, 28 MB)",
    "csukuangfj/speaker-embedding-models",
    "0743f301363dec56491a490f6d6cbc9d67f9a3bf",
    "3dspeaker_speech_campplus_sv_zh_en_16k-common_advanced.onnx",
    "aa3cfc16963a10586a9393f5035d6d6b57e98d358b347f80c2a30bf4f00ceba2",
)


def encoder_file(name: str | None, *, download: bool) -> Path:
    """The default encoder, a file, or the hub's `OWNER/MODEL` or `OWNER/MODEL/FILE.onnx`.

    A copy on this machine is used as it is. Without `download` the network is never touched.
    """
    if name is None:
        return _pinned(DEFAULT, download)
    if (path := Path(name).expanduser()).is_file():
        return path
    if match := _HUB_NAME.fullmatch(name):
        return _named(match[1], match[2], download)
    raise TalkwireError(f"there is no encoder file {name}; put it there, or give another with --encoder")


def _pinned(file: Pinned, download: bool) -> Path:
    if file.matches(file.path):
        return file.path
    if not download:
        state = "damaged" if file.path.exists() else "missing"
        raise TalkwireError(f"the speaker encoder is {state}; run {_RETRAIN}, or {file.by_hand}")
    hub = require("huggingface_hub")
    _log.info("downloading the speaker encoder %s from %s to %s", file.title, file.repository, file.path)
    try:
        file.path.parent.mkdir(parents=True, exist_ok=True)
        with tempfile.TemporaryDirectory(dir=file.path.parent) as folder:
            fetched = hub.hf_hub_download(
                file.repository,
                file.name,
                revision=file.revision,
                local_dir=folder,
                endpoint=os.environ.get("HF_ENDPOINT"),
            )
            if file.matches(Path(fetched)):
                return Path(fetched).replace(file.path)
        problem = "what came has the wrong SHA-256"
    except Exception as error:  # the hub's, its HTTP library's or the disk's
        problem = brief(error)
    raise TalkwireError(f"could not download the speaker encoder ({problem}); {file.by_hand}")


def _named(repository: str, file: str | None, download: bool) -> Path:
    hub = require("huggingface_hub")
    for offline in (True, False) if download else (True,):
        try:
            if file:
                files = [file]
            elif offline:
                folder = Path(
                    hub.snapshot_download(repository, allow_patterns="*.onnx", local_files_only=True)
                )
                files = [path.relative_to(folder).as_posix() for path in folder.rglob("*.onnx")]
            else:
                files = [name for name in hub.list_repo_files(repository) if name.endswith(".onnx")]
            if len(files) == 1:
                if not offline:
                    _log.info("downloading the speaker encoder %s from %s", files[0], repository)
                return Path(hub.hf_hub_download(repository, files[0], local_files_only=offline))
            problem = f"it has {len(files)} ONNX files; name one as {repository}/FILE.onnx"
        except Exception as error:
            problem = brief(error)
    if not download:
        raise TalkwireError(f"the encoder {repository} is not in the hub's cache; {_RETRAIN} downloads it")
    raise TalkwireError(f"the encoder {repository} is not a file, and the hub did not give it: {problem}")
