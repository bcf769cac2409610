// A model: its lineage, its open requests and its jobs.

import { follow, get, getAll, isOpen, path, session } from "../api.js";
import { buttonLink, card, fill, h, notice, page } from "../dom.js";
import { count } from "../format.js";
import { action, feedbackArea } from "../forms.js";
import { failure, warnings } from "../messages.js";
import { mention } from "../names.js";
import { jobList } from "./jobs.js";
import { deleteButton, unready } from "./lifecycle.js";
import { details } from "./model-details.js";
import { saveHead } from "./model-download.js";
import { lineage } from "./model-lineage.js";

const GOES = "All its versions are destroyed. Reports, certificates and the audit log stay.";

function unfinished(shown, jobs) {
  const stuck = jobs.filter((job) => job.deletion === "pending" && [job.status, job.verdict].includes("failed"));
  const named = (job) => h("li", mention(job.id), " failed, and is still open. Its page has the next step.");
  if (!shown.pending_rows) return null;
  return notice(
    "doubt",
    h("b", `The model has yet to forget ${count(shown.pending_rows, "row")}.`),
    h("p", jobs.some(isOpen) ? "A job is under way." : "Its next deletion takes them along."),
    stuck.length > 0 && h("ul.list", stuck.map(named)),
  );
}

/** The notice and the lineage, drawn again whenever one of the model's open jobs ends. */
function history(shown, task, jobs, signal) {
  const [pending, versions] = [h("div.feedback"), h("div")];
  async function draw(current, itsJobs) {
    fill(pending, unfinished(current, itsJobs));
    const hasAll = current.versions.length === current.head;
    const all = hasAll ? current.versions.toReversed() : await getAll(path`models/${shown.id}/versions`);
    fill(versions, lineage(current, task, all, itsJobs));
    const next = itsJobs.findLast(isOpen);
    if (!next) return;
    await follow(next.id, signal, () => {});
    await draw(await get(path`models/${shown.id}`), await getAll("jobs", { model: shown.id }));
  }
  draw(shown, jobs).catch((error) => signal.aborted || fill(pending, failure(error)));
  return { pending, versions };
}

export async function model({ id, signal }) {
  const shown = await get(path`models/${id}`);
  const feedback = feedbackArea();
  const back = { route: "models", label: "Models" };
  const remove = deleteButton("model", shown, feedback, GOES);
  if (shown.status !== "ready") {
    const correct = session.mayWrite && shown.status === "rejected" && buttonLink(`models/${id}/correct`, "Correct its settings", ".primary");
    return page({ title: shown.name, back, actions: [remove, correct] }, feedback, unready("model", shown, signal));
  }
  const [dataset, jobs, baselines, recent] = await Promise.all([
    get(path`datasets/${shown.dataset}`),
    getAll("jobs", { model: id }),
    getAll(path`models/${id}/baselines`),
    jobList({ query: () => ({ model: id }), signal }),
  ]);
  const { pending, versions } = history(shown, dataset.task, jobs, signal);
  const mayChange = session.mayWrite && !shown.replaced_by;
  const actions = [
    remove,
    mayChange && [buttonLink(`models/${id}/settings`, "Settings"), buttonLink(`models/${id}/replace`, "Replace")],
    session.mayWrite && buttonLink(`models/${id}/purge`, "Purge"),
    // A Hugging Face model is of little use without its configuration and its tokenizer.
    action("Download", feedback, saveHead(id, shown.architecture.name === "huggingface" ? "zip" : undefined)),
    !shown.replaced_by && buttonLink(`models/${id}/forget`, session.mayWrite ? "Forget rows" : "Preview a deletion", ".primary"),
  ];
  return page(
    { title: shown.name, back, actions },
    feedback,
    shown.replaced_by && notice("doubt", h("b", "Retired"), h("p", mention(shown.replaced_by), " has replaced this model. Do not deploy it any more.")),
    warnings(shown.warnings, "model"),
    pending,
    h("div.split", card("Lineage", versions), card("Details", details(shown, dataset, baselines, signal))),
    card("Jobs", recent),
  );
}
