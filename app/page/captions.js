// Live captions of the microphone, over the server's WebSocket.

import { key } from "./api.js";
import { Card } from "./recording.js";

export class Captions extends Card {
  constructor(language) {
    super("Microphone");
    this.language = language;
    this.partial = Object.assign(document.createElement("i"), { className: "partial" });
    this.part(".text").append(this.partial);
    this.stopped = new Promise((resolve) => (this.stop = resolve));
    this.removed.signal.onabort = this.stop;
  }

  // Resolves when the captions have ended, for whatever reason.
  async run() {
    this.showProgress("Waiting for the microphone");
    let microphone, context;
    try {
      if (!navigator.mediaDevices) throw new Error("A browser offers its microphone only to localhost or over HTTPS.");
      microphone = await navigator.mediaDevices.getUserMedia({ audio: { channelCount: 1 } });
      context = new AudioContext();
      await context.audioWorklet.addModule("page/microphone-worklet.js");
      const { code, reason } = await this.stream(context, microphone);
      this.finish("Ended", code === 1000 ? undefined : reason || "The connection to the server was lost.");
    } catch (error) {
      this.finish("Failed", error.message);
    }
    microphone?.getTracks().forEach((track) => track.stop());
    context?.close();
  }

  stream(context, microphone) {
    const address = new URL(key() ? `?api_key=${encodeURIComponent(key())}` : "", location.href.split("#")[0]);
    const socket = new WebSocket(address.href.replace(/^http/, "ws"));
    socket.onopen = () => {
      const config = { sample_rate: context.sampleRate, punctuation: true, words: false, language: this.language };
      socket.send(JSON.stringify({ config }));
      const frames = new AudioWorkletNode(context, "pcm", { numberOfOutputs: 0 });
      frames.port.onmessage = ({ data }) => socket.send(data ?? '{"eof": 1}');
      context.createMediaStreamSource(microphone).connect(frames);
      this.stopped.then(() => frames.port.postMessage("stop"));
      this.showProgress("Listening");
    };
    socket.onmessage = ({ data }) => {
      const { partial = "", text } = JSON.parse(data);
      if (text) this.partial.before(`${text} `);
      if (partial === this.partial.textContent && !text) return;
      this.partial.textContent = partial;
      this.part(".text").scrollTop = this.part(".text").scrollHeight;
    };
    return new Promise((resolve) => (socket.onclose = resolve));
  }
}
