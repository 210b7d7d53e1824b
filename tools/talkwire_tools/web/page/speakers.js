// The enrolled speakers and their clips.

import { request, speakerPath } from "./api.js";
import { $, colourOf, element, hint, say, who } from "./view.js";

const opened = new Set();
let names = [];

export function describeEnrolment({ name, speech_s: speech, wanted_s: wanted }) {
  const advice = wanted >= 1 ? ` Another ${Math.round(wanted)} seconds would make it surer.` : "";
  return `${name} is enrolled, with ${Math.round(speech)} seconds of speech.${advice}`;
}

// A button that makes a change, and then shows the speakers as they are.
function action(label, change) {
  const button = element("button", { className: "quiet" }, label);
  button.onclick = async () => {
    button.disabled = true;
    say("people-message");
    await change().catch((error) => say("people-message", error));
    await showSpeakers();
  };
  return button;
}

async function rename(name) {
  const to = prompt(`A new name for ${name}:`, name)?.trim();
  if (!to || to === name) return;
  const merge = names.includes(to);
  if (merge && !confirm(`${to} is already enrolled. Are ${name} and ${to} one person?`)) return;
  await request("PATCH", speakerPath(name), { to, merge });
}

async function remove(name) {
  if (confirm(`Erase ${name} and all their audio?`)) await request("DELETE", speakerPath(name));
}

async function removeClip(name, id) {
  if (confirm(`Erase this clip of ${name}?`)) await request("DELETE", `clips/${encodeURIComponent(name)}`, { id });
}

function clipItem(name, { id, date, source, speech_s: speech, fit }) {
  const facts = [
    date && new Date(date).toLocaleDateString(undefined, { dateStyle: "medium" }),
    source,
    `${Math.round(speech)}\u00a0s`,
    fit !== null && `fit ${fit.toFixed(2)}`,
  ];
  const text = element("bdi", { className: "grow hint" }, facts.filter(Boolean).join(" · "));
  return element("li", { className: "line" }, text, action("Remove clip", () => removeClip(name, id)));
}

async function speakerItem({ name, clips, speech_s: speech }) {
  const title = element("span", { className: "grow" }, who(name, colourOf({ speaker: name })), " ");
  title.append(hint(`${Math.round(speech)} s of speech`));
  const toggle = action(`${clips} ${clips === 1 ? "clip" : "clips"}`, async () => opened.delete(name) || opened.add(name));
  toggle.ariaExpanded = String(opened.has(name));
  const buttons = [toggle, action("Rename", () => rename(name)), action("Remove", () => remove(name))];
  const item = element("li", {}, element("div", { className: "line" }, title, element("span", {}, ...buttons)));
  if (opened.has(name)) {
    const listed = await request("GET", `clips/${encodeURIComponent(name)}`);
    item.append(element("ul", {}, ...listed.map((clip) => clipItem(name, clip))));
  }
  return item;
}

export async function showSpeakers() {
  try {
    const items = [];
    const speakers = await request("GET", "speakers");
    for (const speaker of speakers) items.push(await speakerItem(speaker)); // the daemon lets few requests wait
    names = speakers.map(({ name }) => name);
    $("speakers").replaceChildren(...items);
    $("names").replaceChildren(...names.map((name) => new Option(name)));
    $("no-speakers").hidden = names.length > 0;
  } catch (error) {
    say("people-message", error);
  }
}
