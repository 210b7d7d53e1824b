// Who spoke when in a recording, and a name for one of its voices. The bridge keeps no upload.

import { request, speakerPath } from "./api.js";
import { describeEnrolment, showSpeakers } from "./speakers.js";
import { $, clock, colourOf, drawTimeline, element, hint, labelOf, say, who } from "./view.js";

export const limits = { bytes: Infinity };
let turns = [];
let upload = new AbortController();

function draw() {
  const end = turns.reduce((latest, turn) => Math.max(latest, turn.end), 0);
  $("recording-end").textContent = clock(end);
  drawTimeline($("turns"), turns, 0, end);
}

function namingForm(file, voice) {
  const name = element("input", { placeholder: "Who is this?", ariaLabel: `Name of voice ${voice}`, required: true });
  name.setAttribute("list", "names");
  const button = element("button", {}, "Name this voice");
  const form = element("form", {}, name, button);
  form.onsubmit = async (event) => {
    event.preventDefault();
    const shown = turns;
    button.disabled = true;
    say("recording-message", "Learning the voice…");
    try {
      const report = await request("POST", speakerPath(name.value), { voice, source: file.name }, { body: file });
      await showSpeakers();
      if (turns === shown) {
        for (const turn of turns) if (turn.voice === voice) turn.speaker = report.name;
        show(file);
      }
      say("recording-message", describeEnrolment(report));
    } catch (error) {
      say("recording-message", error);
    }
    button.disabled = false;
  };
  return form;
}

function show(file) {
  const voices = [...new Set(turns.map((turn) => turn.voice))].map((voice) => {
    const own = turns.filter((turn) => turn.voice === voice);
    const talk = own.reduce((total, turn) => total + turn.end - turn.start, 0);
    const title = element("span", { className: "grow" }, who(labelOf(own[0]), colourOf(own[0])), " ");
    title.append(hint(`talks for ${clock(talk)}, first at ${clock(own[0].start)}`));
    return element("li", { className: "line" }, title, ...(own[0].speaker ? [] : [namingForm(file, voice)]));
  });
  const line = (turn) => element("li", {}, `${clock(turn.start)}–${clock(turn.end)} `, who(labelOf(turn), colourOf(turn)));
  $("voices").replaceChildren(...voices);
  $("turn-list").replaceChildren(...turns.map(line));
  $("diarisation").hidden = !turns.length;
  draw();
}

async function diarize(file) {
  if (!file) return;
  upload.abort();
  upload = new AbortController();
  turns = [];
  show(file);
  try {
    if (file.size > limits.bytes) throw new Error(`${file.name} is over the limit of ${limits.bytes / 1e6} MB.`);
    say("recording-message", `Listening to ${file.name}…`);
    const answer = await request("POST", "diarize", {}, { body: file, signal: upload.signal });
    turns = answer.turns;
    say("recording-message", [file.name, ...(turns.length ? [] : ["no speech"]), ...(answer.warnings ?? [])].join(": "));
    show(file);
  } catch (error) {
    if (error.name !== "AbortError") say("recording-message", error);
  }
}

$("file").onchange = ({ target }) => {
  diarize(target.files[0]);
  target.value = "";
};
// A file that misses the target would otherwise replace the page.
document.ondragover = (event) => {
  event.preventDefault();
  $("drop").classList.add("over");
};
document.ondragleave = () => $("drop").classList.remove("over");
document.ondrop = (event) => {
  event.preventDefault();
  $("drop").classList.remove("over");
  diarize(event.dataTransfer.files[0]);
};
new ResizeObserver(draw).observe($("turns"));
