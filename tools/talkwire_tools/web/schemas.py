"""The answers of the HTTP API, for its OpenAPI description. Fields that a later daemon adds pass through."""

from typing import Any

from pydantic import BaseModel


class Answer(BaseModel, extra="allow", use_attribute_docstrings=True):
    pass


class Refusal(Answer):
    code: str
    message: str
    """The cause and, where there is one, the mend."""


class Health(Answer):
    ok: bool


class Status(Answer):
    uptime_s: float
    streams: int
    missed_deadlines: int
    latency_ms: dict[str, float | None]
    open_streams: list[dict[str, Any]] | None = None
    """Up to 200, with who is talking on each. Null if the bridge's key may not listen."""
    max_upload_bytes: int


class Verdict(Answer):
    speaker: str | None
    """Null for a stranger, or too little speech."""
    best: str | None
    """The nearest enrolled speaker."""
    confidence: float
    """From 0 to 1, that `best` is talking."""
    scores: dict[str, float]
    """For each enrolled speaker; higher is nearer."""
    speech_s: float


class Identified(Verdict):
    """A damaged file adds `warnings`, a list of what was left out."""

    file: str
    """`-`, as for standard input."""


class Turn(Answer):
    start: float
    end: float
    voice: int
    speaker: str | None


class Voice(Verdict):
    voice: int
    channel: int | None
    """In a call with a party on each channel."""


class Diarized(Answer):
    """A damaged file adds `warnings`, a list of what was left out."""

    turns: list[Turn]
    voices: list[Voice]
    audio_s: float


class Speaker(Answer):
    name: str
    clips: int
    audio_s: float
    speech_s: float


class Enrolled(Speaker):
    wanted_s: float
    """The further speech that would help."""
    added: list[int]
    """The id of the new clip."""
    skipped: list[tuple[int, str]]


class Clip(Answer):
    id: int
    date: str | None
    source: str | None
    audio_s: float
    speech_s: float
    fit: float | None
    """How well it fits the speaker's other clips."""
