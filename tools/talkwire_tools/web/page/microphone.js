// This browser's microphone, as a live stream of the daemon.

import { openSocket, Refused } from "./api.js";

export const canCapture = isSecureContext && Boolean(navigator.mediaDevices);
// Processing that is meant for calls changes a voice.
const RAW = { echoCancellation: false, noiseSuppression: false, autoGainControl: false };
const MOST_UNSENT_S = 1;

// Resolves to the stream's `name` and `stop`, once the daemon has it. `onEnd` is told any error that ends it.
export async function openMicrophone(onEnd) {
  const context = new AudioContext(); // first, since Safari allows it only straight after a click
  const name = `browser-${crypto.randomUUID().slice(0, 4)}`;
  let media, socket, stopped;

  function stop(error) {
    if (stopped) return;
    stopped = true;
    media?.getTracks().forEach((track) => track.stop());
    context.close();
    socket?.close();
    onEnd(error);
  }

  try {
    media = await navigator.mediaDevices.getUserMedia({ audio: RAW }).catch((error) => {
      throw new Error(`The browser gives no microphone: ${error.message}.`);
    });
    media.getTracks()[0].onended = () => stop(new Error("The microphone has gone."));
    await context.audioWorklet.addModule("capture.js");
    socket = openSocket("stream", { name, rate: context.sampleRate, live: true });
    socket.onmessage = ({ data }) => {
      const event = JSON.parse(data);
      if (event.type === "error") stop(new Refused(event));
    };
    await new Promise((resolve, reject) => {
      socket.onopen = resolve;
      socket.onerror = () => reject(new Error("The bridge does not take the microphone's stream."));
    });
  } catch (error) {
    stop(error);
    throw error;
  }
  socket.onclose = () => stop(new Error("The connection to the bridge was lost."));

  const options = { numberOfOutputs: 0, channelCount: 1, channelCountMode: "explicit" };
  const capture = new AudioWorkletNode(context, "capture", options);
  let [position, sent] = [0, 0];
  capture.port.onmessage = ({ data: block }) => {
    if (!stopped && socket.bufferedAmount < 2 * MOST_UNSENT_S * context.sampleRate) {
      if (sent < position) socket.send(JSON.stringify({ type: "skip", position }));
      socket.send(block);
      sent = position + block.length;
    }
    position += block.length;
  };
  context.createMediaStreamSource(media).connect(capture);
  return { name, stop: () => stop() };
}
