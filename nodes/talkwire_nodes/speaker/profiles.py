"""The registry of profiles. A profile is a front end and the speaker model that goes with it."""

from pkgutil import resolve_name
from typing import TYPE_CHECKING, Literal, NamedTuple

if TYPE_CHECKING:
    from talkwire_nodes.speaker.model import Model

Profile = Literal["standard", "paper", "committee"]
Detector = Literal["neural", "energy"]


class Declaration(NamedTuple):
    model: str
    """Imported on demand, so that a run loads only the profile that it uses."""
    detector: Detector = "neural"
    band_limited: bool = False
    """Whether the audio is first limited to the telephone band."""
    options: frozenset[str] = frozenset()
    """The keywords that its training takes."""


PROFILES: dict[Profile, Declaration] = {
    "standard": Declaration("talkwire_nodes.speaker.standard:StandardModel"),
    "paper": Declaration("talkwire_nodes.speaker.paper:PaperModel", "energy", band_limited=True),
    "committee": Declaration(
        "talkwire_nodes.speaker.committee:CommitteeModel", options=frozenset({"encoder"})
    ),
}


def model_class(profile: Profile) -> "type[Model]":
    return resolve_name(PROFILES[profile].model)
