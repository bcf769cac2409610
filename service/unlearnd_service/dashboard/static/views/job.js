// A job: its progress while it runs, then its result and all that can be taken away.

import { get, getAll, getIfThere, isOpen, path, session } from "../api.js";
import { card, facts, h, link, name, notice, page, reload } from "../dom.js";
import { classList, count, digest, kindOf, moment, outcome, sentenceCase } from "../format.js";
import { feedbackArea } from "../forms.js";
import { aboutJob, logOf, message, warnings } from "../messages.js";
import { mention } from "../names.js";
import { unmatchedNotice } from "../people.js";
import { checks, extraction, figures, ranking, verdict } from "./job-result.js";
import { nextStep } from "./job-steps.js";
import { cancelButton } from "./jobs.js";
import { liveProgress } from "./lifecycle.js";
import { strategyOf } from "./model-details.js";
import { certificateOffer, modelOffer, outdated, reportOffer } from "./offers.js";
import { purgePlan } from "./purge-plan.js";

const REPORTED = ["unlearn", "audit", "experiment", "purge"];
const REQUEST_STATES = {
  pending: "Open",
  applied: "Carried out",
  withdrawn: "Withdrawn",
};

function result(job, model, report, explanation) {
  const certified = job.kind === "purge" ? !report.dry_run : job.verdict !== null;
  const checkpoint = job.verdict && model && modelOffer(job, model, report);
  const offers = card(null, reportOffer(job), checkpoint, certified && certificateOffer("jobs", job.id, "Signed proof of what ran, and of its result."));
  if (!job.verdict) return [offers, job.kind === "purge" ? card(null, purgePlan(report)) : ranking(report)];
  const findings = [checks(job, explanation), figures(report, explanation), extraction(report)];
  return job.verdict === "failed" ? [findings, offers] : [offers, findings.toReversed()];
}

function ending(job, model) {
  const steps = nextStep(job, model);
  if (job.status === "failed") return notice("bad", h("h2", "The job could not finish"), message(job.error, aboutJob(job)), steps);
  return job.status === "cancelled" ? notice("plain", h("p", job.error ?? "The job was cancelled."), steps) : notice("good", "The job is done.");
}

/** Tells the classes that the job is to remove from those that were gone before it. */
function removedClasses(job, model, report, { removed_classes: all }) {
  const before = model?.versions.find(({ version }) => version === report.provenance.input_version)?.removed_classes ?? [];
  const [own, earlier] = [all.filter((one) => !before.includes(one)), all.filter((one) => before.includes(one))];
  return [
    [job.version === null ? "To remove" : "Removed", own.length > 0 && classList(own)],
    ["Removed earlier", earlier.length > 0 && classList(earlier)],
  ];
}

function sharedRun(batch) {
  if (!batch) return "With other requests";
  return `${count(batch.requests, "request")}, with ${count(batch.rows, "training row")}`;
}

function matchedNothing(report) {
  const { not_found: missed, rows, already_forgotten: earlier, held_out_only: heldOut } = report?.forget ?? {};
  return missed > 0 && rows + earlier + heldOut === 0;
}

function details(job, { model, dataset, report, explanation }) {
  const changed = job.verdict && job.verdict !== "nothing_to_forget";
  return card(
    "Details",
    facts([
      ["Result", !isOpen(job) && outcome(job)],
      ["Model", job.model && (model ? link(`models/${model.id}`, name(model.name)) : "Deleted")],
      ["Dataset", job.kind === "dataset" && (dataset ? link(`datasets/${dataset.id}`, name(dataset.name)) : "Deleted")],
      ["Part of", job.request && mention(job.request)],
      ["Request", job.deletion === "applied" && matchedNothing(report) ? "Recorded, but nothing matched" : REQUEST_STATES[job.deletion]],
      ["Rows", job.verdict && count(report.forget.rows + report.forget.carried_rows, "training row")],
      ...(changed ? removedClasses(job, model, report, explanation) : []),
      ["Shared run", job.batch_id && sharedRun(report?.batch)],
      ["Method", changed && (report.strategy && report.strategy.status !== "declined" ? strategyOf(report.strategy.settings, report.strategy.fitted) : report.algorithm.name)],
      ["Trainer", report?.trainer && [name(report.trainer.name), " ", digest(report.trainer.command_sha256)]],
      ["Guarantee", changed && sentenceCase(report.guarantee)],
      ["Left to find", report?.residual && `${Math.round(100 * report.residual.value)}% of the old model's signal`],
      ["Requested", moment(job.created_at)],
      ["Finished", moment(job.finished_at)],
      ["Attempts", job.attempts > 1 && job.attempts],
      ["Id", h("code", job.id)],
    ]),
    h("p", link(`audit-log/${job.id}`, "Its entries in the audit log")),
  );
}

export async function job({ id, signal }) {
  const shown = await get(path`jobs/${id}`);
  const [model, datasets, report, explanation] = await Promise.all([
    shown.model && getIfThere(path`models/${shown.model}`),
    shown.kind === "dataset" ? getAll("datasets") : [],
    shown.status === "succeeded" && REPORTED.includes(shown.kind) && get(path`jobs/${id}/report`),
    shown.verdict && get(path`jobs/${id}/explanation`),
  ]);
  const dataset = datasets.find((one) => one.job === id);
  const [feedback, names] = [feedbackArea(), session.unmatched.get(id)];
  const heading = {
    title: [kindOf(shown), shown.reference].filter(Boolean).join(" "),
    back: model ? { route: `models/${model.id}`, label: model.name } : { route: "jobs", label: "Jobs" },
    actions: cancelButton(shown, feedback, reload),
  };
  const running = () => [warnings(shown.warnings), card("In progress", liveProgress(id, signal), h("small", "It goes on if you leave this page."))];
  const body = isOpen(shown) ? running() : report ? result(shown, model, report, explanation) : ending(shown, model);
  return page(
    heading,
    feedback,
    shown.verdict && [verdict(shown, report, explanation, nextStep(shown, model, report)), model && outdated(shown, model, report)],
    unmatchedNotice(shown.not_found, names, "Nothing is removed for them."),
    h("div.split", h("div.stack", body, shown.log && card(null, logOf(shown))), details(shown, { model, dataset, report, explanation })),
  );
}
