"""Posts JSON to one address."""

import json
from urllib.parse import SplitResult

import urllib3

from talkwire.errors import Refused, TalkwireError

_MAX_REPLY_BYTES = 1 << 16


class Poster:
    """Keeps its connection open. It follows no redirect and uses no proxy, so names go nowhere else."""

    def __init__(self, url: SplitResult, token: str | None, timeout_s: float) -> None:
        if token and not (token.isascii() and " " not in token):
            raise TalkwireError("a token has no spaces or accents; give it alone, without 'Bearer'")
        self.origin = f"{url.scheme}://{url.netloc}"
        """Fit for a log, unlike the path, which is a webhook's secret."""
        self._target = url._replace(scheme="", netloc="", path=url.path or "/", fragment="").geturl()
        headers = {"Content-Type": "application/json"} | (
            {"Authorization": f"Bearer {token}"} if token else {}
        )
        self._pool = urllib3.connection_from_url(
            self.origin, headers=headers, timeout=timeout_s, retries=False
        )

    def post(self, body: object) -> None:
        """Raises Refused, with the status as its code, or TalkwireError if there was no answer."""
        try:
            reply = self._pool.urlopen("POST", self._target, json.dumps(body), preload_content=False)
            reply.read(_MAX_REPLY_BYTES, decode_content=False)
        except urllib3.exceptions.NewConnectionError as error:
            raise TalkwireError(f"it cannot be reached ({error.__cause__})") from None
        except urllib3.exceptions.TimeoutError:
            raise TalkwireError("it gave no answer in time") from None
        except urllib3.exceptions.HTTPError as error:
            raise TalkwireError(f"the connection failed ({error})") from None
        if not reply.closed:  # the rest of a long reply would be read as the next
            reply.close()
        reply.release_conn()
        if not 200 <= reply.status < 300:
            raise Refused(str(reply.status), f"it answered with status {reply.status}")

    def close(self) -> None:
        self._pool.close()
