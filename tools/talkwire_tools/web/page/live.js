// Who is talking on each stream, from the daemon's status, and the switch of this browser's microphone.

import { openSocket } from "./api.js";
import { canCapture, openMicrophone } from "./microphone.js";
import { $, colourOf, drawTimeline, element, hint, labelOf, say, who } from "./view.js";

const SPAN_S = 30;
const MOST_SHOWN = 24;
const LONGEST_STEP_S = 2; // a hidden page asks for nothing, and so does not know who talked meanwhile
const rows = new Map();
export let microphone = null;

// The status gives provisional verdicts, and only a stream's events the final ones, which replace them.
class Row {
  turns = [];
  finals = [];
  time = 0;
  now = element("span");
  canvas = element("canvas", { className: "timeline", ariaHidden: "true" });

  constructor(label, name) {
    if (name) this.listen(name);
    const title = element("bdi", { className: "grow" }, label);
    this.item = element("li", {}, element("div", { className: "line" }, title, this.now), this.canvas);
  }

  listen(name) {
    this.socket = openSocket("listen", { name, wait: true });
    this.socket.onmessage = ({ data }) => {
      const event = JSON.parse(data);
      if (event.final) this.finals = [...this.finals.filter((turn) => turn.end > event.end - SPAN_S), event];
      if (event.type === "end") this.listen(name); // another stream may take the name at once
    };
  }

  remove() {
    this.socket?.close();
    this.item.remove();
  }

  update({ time, talking, speaker, voice }) {
    if (time < this.time) [this.turns, this.finals] = [[], []];
    const follows = time >= this.time && time - this.time < LONGEST_STEP_S;
    const last = this.turns.at(-1);
    const goesOn = follows && this.talking && last;
    const undecided = goesOn && !last.speaker && (!last.voice || last.voice === voice);
    if (talking && goesOn && (undecided || labelOf(last) === labelOf({ speaker, voice }))) {
      Object.assign(last, { end: time, speaker, voice }); // a verdict also holds for the speech that led to it
    } else if (talking) {
      this.turns.push({ start: follows ? this.time : time, end: time, speaker, voice });
    }
    this.turns = this.turns.filter((turn) => turn.end > time - SPAN_S);
    Object.assign(this, { time, talking });
    const turn = { speaker, voice };
    this.now.replaceChildren(talking ? who(labelOf(turn), colourOf(turn)) : hint("quiet"));
    const isOpen = ({ start, end }) => !this.finals.some((f) => 2 * f.start < start + end && start + end <= 2 * f.end);
    const shown = [...this.turns.filter(isOpen), ...this.finals.filter(({ end }) => end > time - SPAN_S)];
    drawTimeline(this.canvas, shown, time - SPAN_S, time);
  }
}

export function showStreams({ streams: count, open_streams: streams }) {
  const own = (stream) => stream.name === microphone?.name;
  const listed = [...(streams ?? [])].sort((a, b) => own(b) - own(a)).slice(0, MOST_SHOWN);
  const shown = new Set();
  let unnamed = 0;
  for (const stream of listed) {
    const key = stream.name ?? ++unnamed;
    if (!rows.has(key)) {
      rows.set(key, new Row(own(stream) ? "This microphone" : (stream.name ?? `Stream ${key}`), stream.name));
      $("streams").append(rows.get(key).item);
    }
    rows.get(key).update(stream);
    shown.add(key);
  }
  for (const [key, row] of rows) {
    if (!shown.has(key)) {
      row.remove();
      rows.delete(key);
    }
  }
  $("no-streams").textContent = summary(count, shown.size, Boolean(streams));
}

function summary(count, shown, mayListen) {
  if (!mayListen) return "The bridge's key may not listen to streams; make one with `talkwire keygen NAME --listen`.";
  if (!count) return "No stream is open. Microphones, satellites and calls appear here.";
  return `The last ${SPAN_S} seconds${count > shown ? `, of ${shown} of the ${count} streams` : ""}.`;
}

export async function startMicrophone() {
  $("microphone").disabled = true;
  try {
    microphone ??= await openMicrophone((error) => {
      microphone = null;
      $("microphone").textContent = "Use this microphone";
      say("live-message", error);
    });
    $("microphone").textContent = "Stop this microphone";
    say("live-message");
    return microphone;
  } finally {
    $("microphone").disabled = false;
  }
}

$("insecure").hidden = canCapture;
$("microphone").disabled = !canCapture;
$("microphone").onclick = () => (microphone ? microphone.stop() : startMicrophone().catch(() => {}));
