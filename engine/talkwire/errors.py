"""Errors whose message is written for the user."""


class TalkwireError(Exception):
    """Bad input or a failed run. The message is one line: the cause and, where there is one, the mend."""


class Refused(TalkwireError):
    """The daemon said no. `code` is one of the refusal codes in docs/protocol.md."""

    def __init__(self, code: str, message: str) -> None:
        super().__init__(message)
        self.code = code


def node_failure(node: str, error: Exception) -> TalkwireError:
    """What a node raised, as an error that names the node."""
    cause = error if isinstance(error, TalkwireError) else f"{type(error).__name__}: {error}"
    return TalkwireError(f"node '{node}': {cause}")
