// What can be taken away from a finished job: its report, its model and its certificate.

import { get, path } from "../api.js";
import { h, link, more, notice } from "../dom.js";
import { action, feedbackArea } from "../forms.js";
import { download, openInTab } from "../saving.js";
import { caution, confirmedDownload, saveHead } from "./model-download.js";

/** A line of buttons under a title, with a place for their errors. */
function offer(title, about, buttons) {
  const feedback = feedbackArea();
  const row = buttons.filter(Boolean).map(([label, work, style]) => action(label, feedback, work, style));
  return h("div.field", h("b", title), about && h("small", about), h("div.row", row), feedback);
}

export function reportOffer({ id, kind, verdict }) {
  const url = path`jobs/${id}/report`;
  return offer("Report", "One printable page, with every figure and plot.", [
    ["Open the report", () => openInTab(`${url}.html`), ".primary"],
    ["Save", download(`${url}.html`, `${id}-report.html`)],
    verdict && ["Save without names", download(`${url}.html`, `${id}-anonymous.html`, { anonymous: true })],
    ["JSON", download(url, `${id}-report.json`)],
    kind === "experiment" && ["CSV", download(`${url}.csv`, `${id}-report.csv`)],
  ]);
}

/** Why the job's weights would bring people back, if a later version has removed more. */
function superseded(job, model, report) {
  const later = model.head > (job.version ?? report.provenance.input_version);
  return later && `The model is now at version ${model.head}. This job's weights still hold what was removed since.`;
}

/** A warning for the job's page, if its weights should not be deployed. */
export function outdated(job, model, report) {
  const why = superseded(job, model, report) || (model.replaced_by && caution(model));
  const current = link(`models/${model.replaced_by ?? model.id}`, "Go to the current model");
  return why && notice("doubt", h("b", "Do not deploy this job's result."), h("p", why, " ", current));
}

export function modelOffer(job, model, report) {
  const force = job.verdict === "failed" && job.deletion !== null;
  const isFolder = model.architecture.name === "huggingface";
  const as = (format) => async (tell) => {
    const now = await get(path`models/${model.id}`);
    const why = superseded(job, now, report) || caution(now);
    if (why && !(await confirmedDownload(why))) return;
    await download(path`jobs/${job.id}/checkpoint`, null, { format, force })(tell);
  };
  if (superseded(job, model, report)) {
    const destroyed = model.versions.some(({ version, purged }) => purged && version === job.version);
    return offer("Model", destroyed ? "A purge has destroyed this job's result." : "This job's result is superseded.", [
      ["Download the current version", saveHead(model.id, isFolder ? "zip" : undefined)],
      !destroyed && ["Download the old result", as(isFolder ? "zip" : undefined)],
    ]);
  }
  const about = force ? "Its verdict is failed: take it only to study it." : "The result, with your own key names.";
  if (model.architecture.name === "opaque") return offer("Model", about, [["Download the folder", as("zip")]]);
  return offer("Model", about, [
    isFolder && ["Download the folder", as("zip")],
    ["Download safetensors", as("safetensors")],
    ["Download .pt", as("pt")],
  ]);
}

/** `list` is `jobs` or `requests`. */
export function certificateOffer(list, id, about) {
  const url = path`${list}/${id}/certificate`;
  async function publicKey(tell) {
    const [{ keyid }] = (await get(url)).signatures;
    await download("public-key", "public-key.pem", { keyid })(tell);
  }
  const check = `unlearnd verify ${id}-certificate.json --key public-key.pem`;
  return [
    offer("Certificate", about, [
      ["Download the certificate", download(url, `${id}-certificate.json`)],
      ["Public key", publicKey],
    ]),
    more("How an auditor checks it offline", h("pre", check)),
  ];
}
