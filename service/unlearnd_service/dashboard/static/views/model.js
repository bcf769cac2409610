// A model: its lineage, its open requests and its jobs.

import { follow, get, getAll, isOpen, path, session } from "../api.js";
import { badge, buttonLink, card, facts, fill, firstOf, h, link, more, name, notice, page } from "../dom.js";
import { METRICS, bytes, count, digest, expected, json, kindOf, measure, moment, outcome } from "../format.js";
import { action, feedbackArea } from "../forms.js";
import { failure, warnings } from "../messages.js";
import { mention } from "../names.js";
import { jobList } from "./jobs.js";
import { deleteButton, unready } from "./lifecycle.js";
import { saveHead } from "./model-download.js";
import { recipeCheck } from "./model-settings.js";

const GOES = "All its versions are destroyed. Reports, certificates and the audit log stay.";
const SPLITS = { test: "test", val: "validation", train: "training" };

function figuresOf(version) {
  const { title, figures, show } = measure(version);
  const measured = Object.entries(SPLITS).filter(([split]) => figures[split] !== null);
  return `${title}: ${measured.map(([split, rows]) => `${show(figures[split])} ${rows}`).join(", ")}`;
}

function lineage(shown, versions, jobs) {
  const byId = new Map(jobs.map((job) => [job.id, job]));
  const step = (version) => {
    const job = byId.get(version.job);
    const origin = job?.verdict
      ? [link(`jobs/${job.id}`, kindOf(job), job.reference && [" ", name(job.reference)]), outcome(job)]
      : h("span", "As it was added");
    return h(
      "li",
      h(
        "div.row",
        h("b", `Version ${version.version}`),
        origin,
        version.version === shown.head && badge("busy", "Current"),
        version.purged && badge("plain", "Purged"),
      ),
      h("small", figuresOf(version)),
      h("small", moment(version.created_at), " · ", digest(version.sha256)),
    );
  };
  return firstOf(versions, 8, (some) => h("ol.lineage", some.map(step)));
}

function unfinished(shown, jobs) {
  const stuck = jobs.filter((job) => job.deletion === "pending" && [job.status, job.verdict].includes("failed"));
  const named = (job) => h("li", mention(job.id), " failed, and is still open.");
  if (!shown.pending_rows) return null;
  return notice(
    "doubt",
    h("b", `The model has yet to forget ${count(shown.pending_rows, "row")}.`),
    h("p", jobs.some(isOpen) ? "A job is under way." : "Its next deletion takes them along."),
    stuck.length > 0 && h("ul.list", stuck.map(named)),
  );
}

/** The notice and the lineage, drawn again whenever one of the model's open jobs ends. */
function history(shown, jobs, signal) {
  const [pending, versions] = [h("div.feedback"), h("div")];
  async function draw(current, itsJobs) {
    fill(pending, unfinished(current, itsJobs));
    const hasAll = current.versions.length === current.head;
    const all = hasAll ? current.versions.toReversed() : await getAll(path`models/${shown.id}/versions`);
    fill(versions, lineage(current, all, itsJobs));
    const next = itsJobs.findLast(isOpen);
    if (!next) return;
    await follow(next.id, signal, () => {});
    await draw(await get(path`models/${shown.id}`), await getAll("jobs", { model: shown.id }));
  }
  draw(shown, jobs).catch((error) => signal.aborted || fill(pending, failure(error)));
  return { pending, versions };
}

function details(shown, dataset, baselines, signal) {
  const pool = baselines.filter((baseline) => baseline.source === "pool").length;
  const { optimizer, epochs, lr, trainer } = shown.training ?? {};
  const { architecture, input, training } = shown;
  return [
    facts([
      ["Dataset", link(`datasets/${dataset.id}`, name(dataset.name))],
      ["Replaces", shown.replaces && mention(shown.replaces)],
      ["Attested", shown.attest && ["Its owner states that it was trained without everyone who was excluded by ", moment(shown.attest)]],
      ["Architecture", architecture.name],
      ["Trainer", trainer],
      ["Recipe", !trainer && (training ? `${optimizer}, ${count(epochs, "epoch")}, rate ${lr}` : "None, so it cannot be retrained")],
      ["Strategy", !trainer && training && (training.strategy?.name ?? "plain")],
      ["Record of its training", shown.record_bytes && bytes(shown.record_bytes)],
      ["One person's exact deletion", expected(shown.estimate)],
      ["Judged by", (METRICS[shown.metric] ?? shown.metric) + (shown.threshold === null ? "" : ` at a threshold of ${shown.threshold}`)],
      ["Baselines", baselines.length - pool || "None"],
      ["Reference pool", pool ? count(pool, "model") : "None"],
      ["Id", h("code", shown.id)],
    ]),
    session.mayWrite && training && !shown.replaced_by && recipeCheck(shown, signal),
    more("As JSON", json({ architecture, input, training })),
    h("p", link(`audit-log/${shown.id}`, "Its entries in the audit log")),
  ];
}

export async function model({ id, signal }) {
  const shown = await get(path`models/${id}`);
  const feedback = feedbackArea();
  const back = { route: "models", label: "Models" };
  const remove = deleteButton("model", shown, feedback, GOES);
  if (shown.status !== "ready") {
    const correct = session.mayWrite && shown.status === "rejected" && buttonLink(`models/${id}/correct`, "Correct its settings", ".primary");
    return page({ title: shown.name, back, actions: [remove, correct] }, feedback, unready(shown, signal));
  }
  const [dataset, jobs, baselines, recent] = await Promise.all([
    get(path`datasets/${shown.dataset}`),
    getAll("jobs", { model: id }),
    getAll(path`models/${id}/baselines`),
    jobList({ query: () => ({ model: id }), signal }),
  ]);
  const { pending, versions } = history(shown, jobs, signal);
  const mayChange = session.mayWrite && !shown.replaced_by;
  const actions = [
    remove,
    mayChange && [buttonLink(`models/${id}/settings`, "Settings"), buttonLink(`models/${id}/replace`, "Replace")],
    session.mayWrite && buttonLink(`models/${id}/purge`, "Purge"),
    action("Download", feedback, saveHead(id)),
    !shown.replaced_by && buttonLink(`models/${id}/forget`, session.mayWrite ? "Forget rows" : "Preview a deletion", ".primary"),
  ];
  return page(
    { title: shown.name, back, actions },
    feedback,
    shown.replaced_by && notice("doubt", h("b", "Retired"), h("p", mention(shown.replaced_by), " has replaced this model. Do not deploy it any more.")),
    warnings(shown.warnings),
    pending,
    h("div.split", card("Lineage", versions), card("Details", details(shown, dataset, baselines, signal))),
    card("Jobs", recent),
  );
}
