"""The node that posts events over HTTP."""

from collections.abc import Callable
from typing import Annotated, Any

from msgspec import Meta

from talkwire import node
from talkwire.frames import Batch, Event
from talkwire_tools.publishing.credentials import checked_url, read_secret
from talkwire_tools.publishing.http import Poster
from talkwire_tools.publishing.publisher import Publisher, PublisherSettings


class WebhookNode(Publisher):
    """Posts each chosen event as JSON. A slow or absent receiver delays no audio."""

    class Settings(PublisherSettings, frozen=True, kw_only=True):
        url: str
        """Where to post, by `http` or `https`."""
        token_file: str | None = None
        """A file with a token, which is sent as `Authorization: Bearer`."""
        timeout_s: Annotated[float, Meta(gt=0, le=60)] = 5.0
        """How long the receiver may take to answer."""

        def poster(self) -> Poster:
            url = checked_url(self.url, ("http", "https"), "url")
            return Poster(url, read_secret(self.token_file), self.timeout_s)

    @classmethod
    def check(cls, settings: Any, context: node.Context) -> None:
        settings.poster().close()

    def __init__(self, settings: Any, emit: Callable[[str, Batch], None]) -> None:
        self._poster = settings.poster()
        super().__init__(settings, emit, self._poster.origin)

    def deliver(self, event: Event, patience_s: float) -> None:
        self._poster.post(event)

    def close(self) -> None:
        super().close()
        self._poster.close()
