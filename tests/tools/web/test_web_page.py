"""The page in headless Chromium, with a file as its microphone.

With TALKWIRE_SCREENSHOTS set to a folder, pictures of it are saved there.
"""

import os
import re
import shutil
from contextlib import contextmanager
from urllib.parse import quote

import numpy as np
import pytest
import soundfile
from playwright.sync_api import expect, sync_playwright

from daemons import PATIENCE_S
from talkwire import read_audio
from talkwire_tools.demo_audio import CONVERSATION
from web_peers import STREAM_TOKEN, TOKEN

MARKUP = "<img src=x onerror=alert(1)>"
_QUIET = (
    *("--disable-background-networking", "--disable-component-update", "--disable-sync", "--disable-quic"),
    *("--disable-gpu", "--no-first-run", "--no-proxy-server"),
    "--host-resolver-rules=MAP talkwire.test 127.0.0.1, MAP * ~NOTFOUND, EXCLUDE 127.0.0.1",
)
expect.set_options(timeout=1000 * PATIENCE_S)


@contextmanager
def browser_page(web, *flags):
    """It fails on an error in a script, and on a request to anywhere but the bridge."""
    if not (chromium := shutil.which("chromium")):
        pytest.skip("needs chromium")
    faults = []
    with sync_playwright() as playwright:
        browser = playwright.chromium.launch(executable_path=chromium, args=[*_QUIET, *flags])
        page = browser.new_page(viewport={"width": 390, "height": 844})
        page.on("pageerror", lambda error: faults.append(error))
        page.on("console", lambda line: "Content Security" in line.text and faults.append(line.text))
        page.on("request", lambda request: f":{web.address[1]}/" in request.url or faults.append(request.url))
        try:
            yield page
        finally:
            browser.close()
            for name in set(web.names()) - {"Ada", "Ben"}:
                web.ask("DELETE", f"/v1/speakers/{quote(name)}")
    assert not faults


def check_widths(page, moment):
    for width in (1280, 390):
        page.set_viewport_size({"width": width, "height": 844})
        assert page.evaluate("document.documentElement.scrollWidth") <= width
        if folder := os.environ.get("TALKWIRE_SCREENSHOTS"):
            page.screenshot(path=f"{folder}/{moment}-{width}.png", full_page=True)


def test_a_reader_is_enrolled_by_microphone_named_live_and_removed(web, corpus, tmp_path):
    reading = [read_audio(path, 48000) for path in sorted((corpus / "readers" / "enrol" / "19").iterdir())]
    soundfile.write(tmp_path / "microphone.wav", np.concatenate(reading), 48000)
    microphone = ("--use-fake-device-for-media-stream", "--use-fake-ui-for-media-stream")
    with browser_page(
        web, *microphone, f"--use-file-for-fake-audio-capture={tmp_path / 'microphone.wav'}"
    ) as page:
        page.goto(f"{web.url}/#token={TOKEN}")
        page.get_by_role("button", name="Use this microphone").click()
        expect(page.locator("#streams")).to_contain_text("This microphone")
        assert "token" not in page.url
        page.get_by_label("Name", exact=True).fill("Nora")
        page.get_by_role("button", name="Start").click()
        expect(page.locator("#enrol-message")).to_contain_text(re.compile(r"^[5-9] of \d+ seconds"))
        expect(page.locator("blockquote")).to_be_visible()
        check_widths(page, "enrolling")
        expect(page.locator("#enrol-start")).to_be_enabled()
        assert "Nora is enrolled" in page.inner_text("#enrol-message")
        expect(page.locator("#streams .who")).to_have_text("Nora")
        check_widths(page, "named")

        page.once("dialog", lambda dialog: dialog.accept())
        page.locator("#speakers > li", has_text="Nora").get_by_role("button", name="Remove").click()
        expect(page.locator("#speakers .who")).to_have_text(["Ada", "Ben"])
        expect(page.locator("#streams .who")).to_have_text(re.compile(r"Voice \d"))
        assert web.names() == ["Ada", "Ben"]


def test_a_voice_in_a_recording_is_named_and_names_stay_text(web):
    with browser_page(web) as page, web.socket("/v1/stream", rate=8000, name=MARKUP, live=True):
        page.goto(f"http://talkwire.test:{web.address[1]}/")
        for token, words in ((STREAM_TOKEN, "streams alone"), ("guess", "wrong"), (TOKEN, "^$")):
            page.get_by_label("Token").fill(token)
            page.get_by_role("button", name="Sign in").click()
            expect(page.locator("#trouble")).to_have_text(re.compile(words))
        expect(page.get_by_text("only to pages on localhost or HTTPS")).to_be_visible()
        expect(page.locator("#enrol-source option")).to_have_text([MARKUP])

        dropped = page.evaluate_handle(
            """(bytes) => {
                const transfer = new DataTransfer();
                transfer.items.add(new File([new Uint8Array(bytes)], "dinner.opus"));
                return transfer;
            }""",
            list(CONVERSATION.read_bytes()),
        )
        page.dispatch_event("#drop", "drop", {"dataTransfer": dropped})
        expect(page.locator("#voices .who")).to_have_text(["Ada", "Ben", "Voice 3"])
        check_widths(page, "recording")
        page.get_by_label("Name of voice 3").fill("Cleo")
        page.get_by_role("button", name="Name this voice").click()
        expect(page.locator("#voices .who")).to_have_text(["Ada", "Ben", "Cleo"])

        cleo = page.locator("#speakers > li", has_text="Cleo")
        page.once("dialog", lambda dialog: dialog.accept(MARKUP))
        cleo.get_by_role("button", name="Rename").click()
        renamed = page.locator("#speakers > li", has_text=MARKUP)
        renamed.get_by_role("button", name="1 clip").click()
        expect(renamed).to_contain_text("dinner.opus")
        page.set_input_files("#file", CONVERSATION)
        expect(page.locator("#voices .who")).to_have_text(["Ada", "Ben", MARKUP])
        assert page.locator("main img").count() == 0
        check_widths(page, "clips")
        page.once("dialog", lambda dialog: dialog.accept())
        renamed.get_by_role("button", name="Remove clip").click()
        expect(page.locator("#speakers .who")).to_have_text(["Ada", "Ben"])
