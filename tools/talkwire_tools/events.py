"""Events as lines of text or JSON."""

from typing import Any

from talkwire_tools.terminal import result, result_json


def show_event(event: dict[str, Any], json: bool, provisional: bool) -> None:
    """As text, only what a person wants to read. `provisional` adds verdicts on a turn that is going on."""
    if json:
        result_json(event)
    elif line := _in_words(event, provisional):
        label = event.get("file", event.get("stream"))
        result(line if label is None else f"{label}: {line}")


def _in_words(event: dict[str, Any], provisional: bool) -> str | None:
    moment = f"{event['time']:8.2f}{'':11}"
    match event["type"]:
        case "speaker" if event["final"]:
            return f"{event['start']:8.2f} - {event['end']:<8.2f}{_who(event)}"
        case "speaker":
            return f"{event['start']:8.2f} - {'':8}{_who(event)} is talking" if provisional else None
        case "gap":
            what = "missing" if event["samples"] else "began afresh"
            return f"{event['time']:8.2f} - {event['end']:<8.2f}{what} ({event['cause']})"
        case "end":
            return f"{moment}end: {event['reason']}" if "reason" in event else None
        case "speech_start" | "speech_end":
            return None
    details = [
        f"{key}={value}" for key, value in event.items() if key not in ("type", "time", "file", "stream")
    ]
    return " ".join([f"{moment}{event['type']}", *details])


def _who(event: dict[str, Any]) -> str:
    if event["speaker"] is not None:
        return f"{event['speaker']} ({event['confidence']:.2f})"
    return f"unknown (voice {event['voice']})" if event.get("voice") else "unknown"
