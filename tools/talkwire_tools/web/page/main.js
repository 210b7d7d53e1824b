// Signs in, and keeps the page up to date.

import { request, token } from "./api.js";
import { offerSources } from "./enrol.js";
import { showStreams } from "./live.js";
import { limits } from "./recording.js";
import { showSpeakers } from "./speakers.js";
import { $, say } from "./view.js";

const POLL_MS = 200;
const RETRY_MS = 2000;
const pause = (ms) => new Promise((resolve) => setTimeout(resolve, ms));

// The token of a link is in its fragment, which no server or log sees.
function takeLinkedToken() {
  const [, linked] = location.hash.match(/^#token=(.+)/) ?? [];
  if (linked) {
    token.set(linked);
    history.replaceState(null, "", location.pathname);
  }
}

function askForToken() {
  document.querySelector("main").hidden = $("sign-out").hidden = true;
  $("sign-in").hidden = false;
  return new Promise((resolve) => {
    window.onhashchange = () => resolve(takeLinkedToken());
    $("sign-in").onsubmit = (event) => {
      event.preventDefault();
      resolve(token.set($("token").value));
      $("token").value = "";
    };
  });
}

$("sign-out").onclick = () => {
  token.set("");
  location.reload();
};

takeLinkedToken();
for (let stale = true; ; ) {
  if (document.hidden) {
    await new Promise((resolve) => document.addEventListener("visibilitychange", resolve, { once: true }));
    stale = true;
  }
  if (!token.get()) await askForToken();
  try {
    const status = await request("GET", "status");
    document.querySelector("main").hidden = $("sign-out").hidden = false;
    $("sign-in").hidden = true;
    say("trouble");
    limits.bytes = status.max_upload_bytes;
    showStreams(status);
    offerSources(status);
    if (stale) showSpeakers();
    stale = false;
    await pause(POLL_MS);
  } catch (error) {
    say("trouble", error);
    showStreams({ streams: 0, open_streams: [] });
    stale = true;
    await (["token", "forbidden"].includes(error.code) ? askForToken() : pause(RETRY_MS));
  }
}
