import { key } from "./api.js";
import { Captions } from "./captions.js";
import { Recording } from "./recording.js";

// A browser has six connections to a server, and the page needs some for itself.
const FILES_AT_ONCE = 3;

const $ = (selector) => document.querySelector(selector);
const waiting = [];
let running = 0;

async function add(files) {
  for (const file of files) waiting.push(new Recording(file, $("#language").value.trim()));
  while (waiting.length && running < FILES_AT_ONCE) {
    running++;
    waiting.shift().run().finally(() => {
      running--;
      add([]);
    });
  }
}

async function showModel() {
  const answer = await fetch("v1/models", { headers: key() ? { Authorization: `Bearer ${key()}` } : {} });
  if (answer.status === 401) $("#key-label").hidden = false;
  $("#model").textContent = answer.ok ? (await answer.json()).data[0].id : "Enter the server's API key";
}

$("#files").onchange = ({ target }) => {
  add([...target.files]);
  target.value = "";
};
let captions;
$("#microphone").onclick = async ({ target }) => {
  if (captions) return captions.stop();
  const label = target.textContent;
  captions = new Captions($("#language").value.trim());
  Object.assign(target, { textContent: "Stop captions", ariaPressed: "true" });
  await captions.run();
  Object.assign(target, { textContent: label, ariaPressed: "false" });
  captions = undefined;
};
$("#key").onchange = showModel;
document.ondragover = (event) => {
  event.preventDefault();
  document.body.classList.add("dragging");
};
document.ondragleave = () => document.body.classList.remove("dragging");
document.ondrop = (event) => {
  event.preventDefault();
  document.body.classList.remove("dragging");
  add([...event.dataTransfer.files]);
};
showModel();
