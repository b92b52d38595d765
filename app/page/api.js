// Calls to the server.

export const key = () => document.querySelector("#key").value.trim();

export class Refusal extends Error {
  constructor(message, retrySeconds) {
    super(message);
    this.retrySeconds = retrySeconds;
  }
}

// Resolves to the last event. XMLHttpRequest, because fetch cannot tell an upload's progress.
export function transcribe(file, language, { signal, onUpload, onDelta }) {
  const form = new FormData();
  form.append("response_format", "verbose_json");
  form.append("timestamp_granularities[]", "word");
  form.append("include[]", "subtitles");
  form.append("stream", "true");
  form.append("language", language);
  form.append("file", file);
  return new Promise((resolve, reject) => {
    const request = new XMLHttpRequest();
    let read = 0;
    const readEvents = () => {
      for (let end; (end = request.responseText.indexOf("\n\n", read)) >= 0; read = end + 2) {
        const event = JSON.parse(request.responseText.slice(read + "data: ".length, end));
        if (event.error) reject(new Refusal(event.error.message));
        else if (event.type === "transcript.text.done") resolve(event);
        else onDelta(event);
      }
    };
    request.upload.onprogress = (event) => onUpload(event.loaded / event.total);
    request.onprogress = () => request.status === 200 && readEvents();
    request.onloadend = () => {
      if (request.status === 200) readEvents();
      else if (request.getResponseHeader("Content-Type") === "application/json") {
        const retrySeconds = Number(request.getResponseHeader("Retry-After"));
        reject(new Refusal(JSON.parse(request.responseText).error.message, retrySeconds));
      }
      reject(new Refusal("The connection to the server was lost."));
    };
    signal.onabort = () => request.abort();
    request.open("POST", "v1/audio/transcriptions");
    if (key()) request.setRequestHeader("Authorization", `Bearer ${key()}`);
    request.send(form);
  });
}
