// What the pages of a dataset and of a model share: preparation, rejection and deletion.

import { follow, getAll, path, request, session } from "../api.js";
import { card, confirmed, fill, go, h, link, name, notice, progress, reload } from "../dom.js";
import { stageOf } from "../format.js";
import { action, checkbox, option } from "../forms.js";
import { failure, message, warnings } from "../messages.js";

/** A job's progress. The page is drawn again when it ends. */
export function liveProgress(id, signal) {
  const stage = h("p", { role: "status" }, "Starting");
  const bar = h("div", progress("Progress"));
  follow(id, signal, (job) => {
    const text = stageOf(job);
    if (stage.textContent !== text) stage.textContent = text;
    fill(bar, progress("Progress", job?.progress.fraction));
  }).then(reload, (error) => signal.aborted || fill(bar, failure(error)));
  return h("div", stage, bar);
}

/** For a form: waits for a job, and makes its failure the form's error. */
export async function finished(id, signal, tell) {
  tell("Starting");
  const job = await follow(id, signal, (news) => tell(stageOf(news), news?.progress.fraction));
  if (job.status !== "succeeded") throw Object.assign(new Error(job.error ?? "Its job was cancelled."), { job });
  return job;
}

/** For a form: waits for a new dataset or model. One that is rejected does not stay in its list, nor its job in theirs. */
export async function prepared(kind, thing, signal, tell) {
  try {
    await finished(thing.job, signal, tell);
  } catch (error) {
    if (error.job) await request("DELETE", path`${kind}s/${thing.id}`).catch(() => {});
    throw error;
  }
}

export function unready(kind, thing, signal) {
  const job = h("p", link(`jobs/${thing.job}`, "Show its job"));
  if (thing.cancelled) return notice("plain", h("b", "Cancelled"), message(thing.error, kind), job);
  if (thing.status === "rejected") return notice("bad", h("b", "Rejected"), message(thing.error, kind), job);
  return [warnings(thing.warnings, kind), card("Preparing", liveProgress(thing.job, signal), job)];
}

export async function uploadsOf(thing) {
  return (await getAll("files")).filter((file) => file.used_by.some((user) => user.id === thing.id));
}

export function deleteButton(kind, thing, feedback, consequence) {
  async function remove() {
    const uploads = await uploadsOf(thing);
    const isOwn = (file) => file.used_by.every((user) => [thing.id, thing.job].includes(user.id));
    const own = uploads.filter(isOwn).map((file) => [file, checkbox({ checked: true })]);
    const about = [
      h("p", consequence),
      own.map(([file, box]) => option(box, ["Also destroy the upload ", name(file.name)], "Otherwise it stays, with all that it holds.")),
      uploads.filter((file) => !isOwn(file)).map((file) => h("p", "The upload ", name(file.name), " stays, because it is also used elsewhere.")),
    ];
    if (!(await confirmed(`Delete this ${kind}?`, about, `Delete the ${kind}`))) return;
    await request("DELETE", path`${kind}s/${thing.id}`);
    for (const [file, box] of own) if (box.checked) await request("DELETE", path`files/${file.id}`);
    go(`${kind}s`);
  }
  return session.mayWrite && action("Delete", feedback, remove, ".danger");
}
