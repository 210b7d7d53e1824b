// Small parts of the page. Names only ever enter it as text nodes.

export const $ = (id) => document.getElementById(id);

export function element(tag, properties = {}, ...children) {
  const made = Object.assign(document.createElement(tag), properties);
  made.append(...children);
  return made;
}

export const hint = (text) => element("span", { className: "hint" }, text);

export function who(label, colour) {
  const made = element("span", { className: "who" }, element("bdi", {}, label));
  if (colour) made.style.setProperty("--colour", colour);
  return made;
}

export function say(id, message = "") {
  $(id).className = message instanceof Error ? "error" : "";
  $(id).textContent = message.message ?? message;
}

export function clock(seconds) {
  const whole = Math.round(seconds);
  return `${Math.floor(whole / 60)}:${String(whole % 60).padStart(2, "0")}`;
}

const PALETTE = ["#2563c4", "#c2570c", "#15803d", "#9333c9", "#be185d", "#0e7490", "#8a6d00", "#4f46e5"];
const GREYS = ["#64707d", "#7d7064", "#4b5560", "#6b7d64"];
const colours = new Map();

// A person keeps one colour throughout the page, and voices with no name are grey.
export function colourOf({ speaker, voice }) {
  if (!speaker) return GREYS[(voice ?? 0) % GREYS.length];
  if (!colours.has(speaker)) colours.set(speaker, PALETTE[colours.size % PALETTE.length]);
  return colours.get(speaker);
}

export const labelOf = ({ speaker, voice }) => speaker ?? (voice ? `Voice ${voice}` : "Somebody");

// Draws turns, each with `start`, `end`, `speaker` and `voice`, between two times.
export function drawTimeline(canvas, turns, from, to) {
  const { clientWidth: width, clientHeight: height } = canvas;
  [canvas.width, canvas.height] = [width * devicePixelRatio, height * devicePixelRatio];
  const pen = canvas.getContext("2d");
  pen.scale(devicePixelRatio, devicePixelRatio);
  Object.assign(pen, { font: "600 12px system-ui, sans-serif", textBaseline: "middle" });
  const place = (time) => Math.max(0, ((time - from) / (to - from)) * width);
  for (const turn of turns) {
    const [left, length] = [place(turn.start), place(turn.end) - place(turn.start)];
    pen.fillStyle = colourOf(turn);
    pen.fillRect(left, 0, Math.max(length - 1, 1), height);
    pen.fillStyle = "#fff";
    if (pen.measureText(labelOf(turn)).width + 10 < length) pen.fillText(labelOf(turn), left + 5, height / 2);
  }
}
