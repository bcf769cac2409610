import { getAll, isOpen, path, post, session } from "../api.js";
import { card, confirmed, fill, h, link, name, page, progress } from "../dom.js";
import { kindOf, moment, outcome, stageOf } from "../format.js";
import { action, feedbackArea, select } from "../forms.js";
import { list } from "../lists.js";
import { failure } from "../messages.js";
import { saveCsv } from "../saving.js";

const STATUSES = [
  ["", "All jobs"],
  ["queued", "Queued"],
  ["running", "Running"],
  ["succeeded", "Finished"],
  ["failed", "Ended in an error"],
  ["cancelled", "Cancelled"],
];
const PREPARING = ["dataset", "model"];
const WITHDRAWAL = ["Withdraw this request?", "The model keeps these rows, and later deletions do not take them along.", "Withdraw it"];
const CANCELLATION = ["Cancel this job?", "What it has done so far is lost.", "Cancel the job"];
const EXPORTED = "id kind reference model model_name status verdict deletion version created_at finished_at dry_run dataset_name".split(" ");

/** Stops an open job, or withdraws a request that failed. Null where there is nothing to stop. */
export function cancelButton(job, feedback, afterwards, style = "") {
  // A request's job is withdrawn with the request, on its page.
  if (!session.mayWrite || job.request || !(isOpen(job) || job.deletion === "pending")) return null;
  async function cancel() {
    if (!(await confirmed(...(job.deletion ? WITHDRAWAL : CANCELLATION)))) return;
    await post(path`jobs/${job.id}/cancel`);
    await afterwards();
  }
  return action(isOpen(job) ? "Cancel" : "Withdraw", feedback, cancel, style, job.id);
}

function status(job) {
  if (job.status === "running") return [h("small", stageOf(job)), progress("Progress", job.progress.fraction)];
  return [outcome(job), job.deletion === "withdrawn" && job.status !== "cancelled" && h("small", "Withdrawn")];
}

/** The dataset or model that each job is about. It asks again when a job comes that it has not seen. */
function owners() {
  const seen = new Set();
  let known = new Map();
  const of = (job) => known.get(job.model ?? job.id);
  async function learn(jobs) {
    if (jobs.some((job) => !of(job) && !seen.has(job.id))) {
      const [models, datasets] = await Promise.all([getAll("models"), getAll("datasets")]);
      known = new Map([
        ...models.map((model) => [model.id, { route: `models/${model.id}`, name: model.name }]),
        ...datasets.map((dataset) => [dataset.job, { route: `datasets/${dataset.id}`, name: dataset.name }]),
      ]);
    }
    for (const job of jobs) seen.add(job.id);
  }
  // A form deletes what the service refuses, and that erases its job's name and message.
  const isRefusedForm = (job) => PREPARING.includes(job.kind) && job.status !== "succeeded" && !of(job);
  async function keep(jobs) {
    await learn(jobs);
    return jobs.filter((job) => !isRefusedForm(job));
  }
  return { of, keep };
}

/** With `things`, it has a column for what each job is about. */
export async function jobList({ query, signal, things }) {
  const feedback = feedbackArea();
  function about(job) {
    const thing = things.of(job);
    if (thing) return link(thing.route, name(thing.name));
    return h("span.quiet", job.model ? "A deleted model" : job.kind === "dataset" ? "A deleted dataset" : "People's requests");
  }
  const columns = [
    ["Job", (job) => link(`jobs/${job.id}`, kindOf(job))],
    ["Reference", (job) => job.reference && name(job.reference)],
    things && ["For", about],
    ["Requested", (job) => moment(job.created_at)],
    ["Result", status],
    ["", (job) => isOpen(job) && cancelButton(job, feedback, () => rows.refresh(), ".slight"), ".number"],
  ];
  const rows = await list("jobs", { query, signal, keep: things?.keep, columns: columns.filter(Boolean), empty: () => "No jobs to show." });
  const refresh = () => rows.refresh().catch((error) => fill(feedback, failure(error)));
  return Object.assign(h("div.stack", feedback, rows), { refresh });
}

export async function jobs({ signal }) {
  const things = owners();
  const filter = select(STATUSES, { "aria-label": "Show", onchange: () => rows.refresh() });
  const query = () => ({ status: filter.value });
  const rows = await jobList({ query, signal, things });
  const feedback = feedbackArea();

  async function exportAll(tell) {
    tell("Reading the jobs");
    const all = await things.keep(await getAll("jobs", query()));
    const named = (job) => ({ ...job, [job.model ? "model_name" : "dataset_name"]: things.of(job)?.name });
    saveCsv(EXPORTED, all.map(named), "jobs.csv");
  }

  const actions = [h("div", filter), action("Export as CSV", feedback, exportAll)];
  return page({ title: "Jobs", about: "The service's work and its results, newest first.", actions }, feedback, card(null, rows));
}
