"""Users' text on its way to a terminal or a log."""


def printable(text: object) -> str:
    """One line in which control characters are shown as escapes, so that none can act."""
    return "".join(c if c.isprintable() else c.encode("unicode_escape").decode() for c in str(text))
