// One file's card: its progress, then its words and downloads.

import { transcribe } from "./api.js";

const UNSURE = 0.5;

export function clock(seconds) {
  const whole = Math.round(seconds);
  const pad = (number) => String(number).padStart(2, "0");
  const [hours, minutes] = [Math.floor(whole / 3600), Math.floor(whole / 60) % 60];
  return `${hours ? `${hours}:${pad(minutes)}` : minutes}:${pad(whole % 60)}`;
}

export class Card {
  constructor(title) {
    this.element = document.querySelector("#recording").content.firstElementChild.cloneNode(true);
    this.removed = new AbortController();
    this.part("h2").textContent = title;
    this.part(".remove").onclick = () => {
      this.removed.abort();
      for (const { src, href } of this.element.querySelectorAll("audio, a")) URL.revokeObjectURL(src ?? href);
      this.element.remove();
    };
    document.querySelector("#recordings").prepend(this.element);
  }

  part(selector) {
    return this.element.querySelector(selector);
  }

  // With no share, the bar only shows that work goes on.
  showProgress(status, share) {
    this.part(".status").textContent = status;
    if (Number.isFinite(share)) this.part("progress").value = share;
    else this.part("progress").removeAttribute("value");
  }

  finish(status, problem) {
    this.part(".status").textContent = status;
    this.part("progress").hidden = true;
    Object.assign(this.part(".problem"), { textContent: problem ?? "", hidden: !problem });
  }
}

export class Recording extends Card {
  constructor(file, language) {
    super(file.name);
    this.file = file;
    this.language = language;
    this.audio = this.part("audio");
    this.audio.src = URL.createObjectURL(file);
    this.showProgress("Waiting", 0);
  }

  async run() {
    while (!this.removed.signal.aborted) {
      try {
        return this.showResult(await this.send());
      } catch (error) {
        if (!error.retrySeconds) return this.finish("Failed", error.message);
        this.showProgress("The server is busy");
        await new Promise((wake) => setTimeout(wake, 1000 * error.retrySeconds));
      }
    }
  }

  send() {
    return transcribe(this.file, this.language, {
      signal: this.removed.signal,
      onUpload: (share) => (share < 1 ? this.showProgress("Uploading", share) : this.showProgress("Transcribing")),
      onDelta: ({ delta, seconds }) => {
        this.part(".text").append(delta);
        this.showProgress(`Transcribed ${clock(seconds)}`, seconds / this.audio.duration);
      },
    });
  }

  showResult({ text, words, duration, subtitles, warnings }) {
    this.finish(`${clock(duration)} · ${words.length} words`, warnings?.join("\n"));
    this.showWords(words);
    for (const [extension, contents] of Object.entries({ txt: `${text}\n`, ...subtitles })) {
      const link = document.createElement("a");
      link.href = URL.createObjectURL(new Blob([contents], { type: "application/octet-stream" }));
      link.download = `${this.file.name.replace(/\.[^.]*$/, "")}.${extension}`;
      link.textContent = extension.toUpperCase();
      this.part("nav").append(link);
    }
    this.part(".footer").hidden = false;
  }

  showWords(words) {
    const paragraph = this.part(".text");
    paragraph.replaceChildren();
    const spans = words.map(({ word, start, confidence }) => {
      const span = document.createElement("span");
      span.textContent = word;
      span.dataset.start = start;
      span.classList.toggle("unsure", confidence < UNSURE);
      paragraph.append(span, " ");
      return span;
    });
    paragraph.onclick = ({ target }) => {
      if (!target.dataset.start) return;
      this.audio.currentTime = Number(target.dataset.start);
      this.audio.play().catch(() => this.audio.error && this.finish("", "This browser cannot play the file."));
    };
    this.audio.ontimeupdate = () => {
      paragraph.querySelector(".playing")?.classList.remove("playing");
      spans[words.findLastIndex(({ start }) => start <= this.audio.currentTime + 0.01)]?.classList.add("playing");
    };
  }
}
