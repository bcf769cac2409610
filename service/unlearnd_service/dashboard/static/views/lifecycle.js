// What the pages of a dataset and of a model share: preparation, rejection and deletion.

import { follow, path, request, session } from "../api.js";
import { card, confirmed, failure, fill, go, h, link, message, notice, progress, reload } from "../dom.js";
import { stageOf } from "../format.js";
import { action } from "../forms.js";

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

/** For a form: waits for the thing's job, and makes a rejection the form's error. */
export async function prepared(thing, signal, tell) {
  tell("Starting");
  const job = await follow(thing.job, signal, (news) => tell(stageOf(news), news?.progress.fraction));
  if (job.status !== "succeeded") throw new Error(job.error ?? "Its job was cancelled.");
}

export function unready(thing, signal) {
  if (thing.status === "rejected") return notice("bad", h("b", "Rejected"), message(thing.error));
  return card("Preparing", liveProgress(thing.job, signal), h("p", link(`jobs/${thing.job}`, "Show its job")));
}

export function deleteButton(kind, thing, feedback, consequence) {
  async function remove() {
    if (!(await confirmed(`Delete this ${kind}?`, consequence, `Delete the ${kind}`))) return;
    await request("DELETE", path`${kind}s/${thing.id}`);
    go(`${kind}s`);
  }
  return session.mayWrite && action("Delete", feedback, remove, ".danger");
}
