// Gathers the microphone's samples into frames of 16-bit PCM, five a second.
registerProcessor(
  "pcm",
  class extends AudioWorkletProcessor {
    frame = new Int16Array(Math.round(sampleRate / 5));
    filled = 0;

    constructor() {
      super();
      // Asked to stop, it hands over what it has, and then null.
      this.port.onmessage = () => {
        this.port.postMessage(this.frame.slice(0, this.filled));
        this.port.postMessage(null);
        this.stopped = true;
      };
    }

    process([[samples = []]]) {
      for (const sample of this.stopped ? [] : samples) {
        this.frame[this.filled++] = Math.max(-1, Math.min(1, sample)) * 32767;
        if (this.filled === this.frame.length) {
          this.port.postMessage(this.frame);
          this.filled = 0;
        }
      }
      return !this.stopped;
    }
  },
);
