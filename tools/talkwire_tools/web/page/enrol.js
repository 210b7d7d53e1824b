// Enrols a person from a live stream, which may be this browser's microphone.

import { openSocket, Refused } from "./api.js";
import { microphone, startMicrophone } from "./live.js";
import { canCapture } from "./microphone.js";
import { describeEnrolment, showSpeakers } from "./speakers.js";
import { $, say } from "./view.js";

let offered;

export function offerSources({ open_streams: streams = [] }) {
  const names = streams.filter((s) => s.name && s.live && s.name !== microphone?.name).map((s) => s.name);
  if (offered === (offered = JSON.stringify(names))) return;
  const [select, chosen] = [$("enrol-source"), $("enrol-source").value];
  // A chosen stream stays when it ends, so that another microphone is never taken in its place.
  if (chosen && !names.includes(chosen)) names.push(chosen);
  const options = names.map((name) => new Option(name, name, false, name === chosen));
  select.replaceChildren(...(canCapture ? [new Option("This microphone", "")] : []), ...options);
}

// Resolves to the report, or to null if it is cancelled.
function listen(name, stream) {
  const socket = openSocket("enroll", { name, stream });
  return new Promise((resolve, reject) => {
    $("enrol-cancel").onclick = () => {
      socket.onclose = () => resolve(null); // only then may the microphone stop, as that would enrol what was heard
      socket.close();
    };
    socket.onclose = () => reject(new Error("The connection to the bridge was lost."));
    socket.onmessage = ({ data }) => {
      const message = JSON.parse(data);
      if (message.type === "error") reject(new Refused(message));
      if (message.type === "enrolled") resolve(message);
      if (message.type === "progress") showProgress(message);
    };
  });
}

function showProgress({ speech_s: heard, wanted_s: wanted }) {
  $("enrol-progress").value = heard / wanted;
  $("enrol-cancel").disabled = heard >= wanted;
  say("enrol-message", heard < wanted ? `${Math.floor(heard)} of ${wanted} seconds of speech.` : "Learning the voice…");
}

$("enrol-form").onsubmit = async (event) => {
  event.preventDefault();
  const source = $("enrol-source").value;
  const borrowed = !source && !microphone;
  $("enrol-start").disabled = true;
  try {
    if (!source && !canCapture) throw new Error("There is no live stream to listen through.");
    const stream = source || (await startMicrophone()).name;
    showProgress({ speech_s: 0, wanted_s: 1 });
    say("enrol-message", "Listening…");
    $("reading").hidden = false;
    const report = await listen($("enrol-name").value, stream);
    say("enrol-message", report ? describeEnrolment(report) : "Cancelled. Nothing was kept.");
    if (report) $("enrol-name").value = "";
  } catch (error) {
    say("enrol-message", error);
  }
  if (borrowed) microphone?.stop();
  $("reading").hidden = true;
  $("enrol-start").disabled = false;
  await showSpeakers();
};
