// A form's uploads. One that the form does not come to use is destroyed again: it may hold people.

import { ApiError, path, refusal, request, session } from "./api.js";
import { h } from "./dom.js";
import { field } from "./forms.js";
import { tarOf } from "./tar.js";

// fetch does not tell how much of a body has gone.
function transfer(file, signal, onProgress) {
  return new Promise((resolve, reject) => {
    const call = new XMLHttpRequest();
    call.open("POST", path`files?name=${file.name}`);
    call.setRequestHeader("Authorization", `Bearer ${session.key}`);
    call.setRequestHeader("Content-Type", "application/octet-stream");
    call.upload.onprogress = (event) => onProgress(`Uploading ${file.name}`, event.loaded / event.total);
    call.onabort = () => reject(signal.reason);
    call.onerror = () =>
      reject(new ApiError(0, "The upload broke off. The file may have changed, or be over the size limit."));
    call.onload = () =>
      call.status === 201
        ? resolve(JSON.parse(call.responseText).id)
        : reject(refusal(call.status, call.responseText));
    signal.addEventListener("abort", () => call.abort());
    call.send(file);
  });
}

/** Throws if a chosen file has changed since, as a browser then refuses to read it. */
async function checkUnchanged(control, file) {
  try {
    await file?.slice(0, 1).arrayBuffer();
  } catch {
    control.value = "";
    control.focus();
    throw new Error(`${file.name} has changed since you chose it. Choose it again.`);
  }
}

/** The file that is chosen in a control. */
export async function chosenFile(control) {
  const [file] = control.files;
  await checkUnchanged(control, file);
  return file;
}

// A clone's history is as large again as its weights.
const IN_GIT = /\/\.git\//;
const packed = new WeakMap();

/** The folder that is chosen in a control, as one file. It is the same file until it is chosen again. */
async function chosenFolder(control) {
  const files = [...control.files].filter((file) => !IN_GIT.test(file.webkitRelativePath));
  if (!packed.has(files[0])) return packed.set(files[0], tarOf(files)).get(files[0]);
  for (const file of files) await checkUnchanged(control, file);
  return packed.get(files[0]);
}

/** Two controls for weights that are one file or a folder. `chosen()` is the one in use. */
export function fileOrFolder(label, hint, { required = true, onChoice = () => {} } = {}) {
  const [file, folder] = [h("input", { type: "file", required }), h("input", { type: "file", webkitdirectory: true })];
  for (const [control, other] of [[file, folder], [folder, file]]) {
    control.addEventListener("change", () => {
      if (control.files.length) other.value = "";
      file.required = required && !folder.files.length;
      if (control.files.length) onChoice([...control.files]);
    });
  }
  const fields = h("div.fields.wide", field(label, file, hint), field(`${label} as a folder`, folder, "One that Hugging Face's save_pretrained wrote."));
  return { fields, chosen: () => (folder.files.length ? folder : file) };
}

// The service refuses to destroy a file that is in use. Any that is left shows among the uploads.
const discard = (id) => request("DELETE", path`files/${id}`, { keepalive: true }).catch(() => {});

/** `signal` tells that the reader has left the form. */
export function formUploads(signal) {
  const sent = new Map();
  function discardAll() {
    for (const { id } of sent.values()) discard(id);
    sent.clear();
  }
  signal.addEventListener("abort", discardAll);
  addEventListener("pagehide", discardAll, { signal });

  return {
    /** The id of the control's file or folder. A file that has not changed is not sent twice. */
    async idOf(control, tell) {
      const file = await (control.webkitdirectory ? chosenFolder : chosenFile)(control);
      if (file?.size === 0) throw new Error(`${file.name} is empty. Choose another file.`);
      const earlier = sent.get(control);
      if (earlier && earlier.file === file) return earlier.id;
      sent.delete(control);
      if (earlier) await discard(earlier.id);
      if (file) sent.set(control, { file, id: await transfer(file, signal, tell) });
      return sent.get(control)?.id;
    },
  };
}
