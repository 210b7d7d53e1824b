"""The Home Assistant entity that names the speaker of the command being carried out."""

import asyncio
import re
import time
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import suppress
from pathlib import Path
from typing import Self

from talkwire.errors import Refused, TalkwireError
from talkwire_tools.publishing.credentials import checked_url, read_secret
from talkwire_tools.publishing.http import Poster
from talkwire_tools.terminal import note

TOKEN_VARIABLE = "TALKWIRE_HA_TOKEN"
RESERVED_S = 1.0
"""Home Assistant has this long to read a command's speaker, before another command may change it."""
HOLD_S = 10.0
"""After this a name is taken away, so that it is not read for a command that was typed."""
_ANSWER_S = 3.0
"""A Home Assistant that is this busy would be as slow to read the transcript."""
_RETRY_S = 2.0
_ENTITY_ID = re.compile(r"[a-z0-9]+(_[a-z0-9]+)*\.[a-z0-9]+(_[a-z0-9]+)*")
_MENDS = {
    "401": "it needs an administrator's long-lived access token",
    "403": "it may have banned this address; see its ip_bans.yaml",
}


class SpeakerEntity:
    """Use it in `with`, which makes the entity and leaves it `unknown`, and then from one event loop."""

    def __init__(self, url: str, token_file: Path | None, entity_id: str) -> None:
        base = checked_url(url, ("http", "https"), "--home-assistant")
        if not _ENTITY_ID.fullmatch(entity_id):
            raise TalkwireError(f"--entity takes an id such as sensor.talkwire_speaker, not {entity_id}")
        if not (token := read_secret(token_file, TOKEN_VARIABLE)):
            raise TalkwireError(f"--home-assistant needs a token, in --token-file FILE or {TOKEN_VARIABLE}")
        self._poster = Poster(base._replace(path=f"/api/states/{entity_id}", query=""), token, _ANSWER_S)
        self._id = entity_id
        self._thread = ThreadPoolExecutor(1, "talkwire-entity")
        """One, so that the states arrive in order."""
        self._turn = asyncio.Lock()
        self._speaker: str | None = None
        self._reserved_until = 0.0
        self._may_hold_name = False
        self._unanswered = False
        """A name was sent and not confirmed. It may arrive after the next state, so that is sent twice."""
        self._clearing: asyncio.Task[None] | None = None

    async def show(self, speaker: str | None, confidence: float) -> None:
        """Returns once the transcript may be released: the entity is set, or Home Assistant has failed."""
        async with self._turn:
            if speaker != self._speaker:
                await asyncio.sleep(self._reserved_until - time.monotonic())
            if self._clearing:
                self._clearing.cancel()
            try:
                await self._set(speaker, confidence)
                self._speaker, self._reserved_until = speaker, time.monotonic() + RESERVED_S
                self._clear_after(HOLD_S)
            except TalkwireError as error:
                note(self._failure(error))
                self._clear_after(0)
            except asyncio.CancelledError:
                self._clear_after(self._reserved_until - time.monotonic())
                raise

    def expire(self) -> None:
        """Another command has begun. Should its own speaker not get through, the last one's is gone."""
        if not self._turn.locked():
            self._clear_after(self._reserved_until - time.monotonic())

    def _clear_after(self, delay_s: float) -> None:
        if self._clearing:
            self._clearing.cancel()
        self._clearing = asyncio.create_task(self._clear(delay_s))

    async def _clear(self, delay_s: float) -> None:
        await asyncio.sleep(delay_s)
        while self._may_hold_name:
            try:
                await self._set(None, 0.0)
            except TalkwireError as error:
                if isinstance(error, Refused) and error.code in _MENDS:  # each would count as a failed login
                    return
            await asyncio.sleep(_RETRY_S)

    async def _set(self, speaker: str | None, confidence: float) -> None:
        if speaker is not None:
            self._may_hold_name = self._unanswered = True
        try:
            await asyncio.wait_for(asyncio.wrap_future(self._post(speaker, confidence)), _ANSWER_S)
        except TimeoutError:
            raise TalkwireError("it gave no answer in time") from None
        self._may_hold_name, self._unanswered = self._unanswered, False

    def _post(self, speaker: str | None, confidence: float) -> Future[None]:
        attributes = {"friendly_name": "Talkwire speaker", "icon": "mdi:account-voice"}
        state = {
            "state": speaker or "unknown",
            "attributes": attributes | {"confidence": round(confidence, 3)},
        }
        return self._thread.submit(self._poster.post, state)

    def _failure(self, error: TalkwireError) -> str:
        mend = f"; {_MENDS.get(error.code, 'check --home-assistant')}" if isinstance(error, Refused) else ""
        return f"cannot set {self._id} in Home Assistant at {self._poster.origin}: {error}{mend}"

    def __enter__(self) -> Self:
        """A wrong token or address is an error, but Home Assistant may well start later than we do."""
        try:
            self._post(None, 0.0).result()
        except TalkwireError as error:
            if isinstance(error, Refused) and error.code[0] in "34" and error.code != "404":
                raise TalkwireError(self._failure(error)) from None
            note(self._failure(error))
            self._may_hold_name = True
        return self

    def __exit__(self, *_: object) -> None:
        if self._may_hold_name:
            with suppress(TalkwireError):
                self._post(None, 0.0).result()
        self._thread.shutdown()
        self._poster.close()
