// Values, as a person reads them.

import { badge, h, name } from "./dom.js";

export const number = (value) => value.toLocaleString("en");

export const count = (value, one, many = `${one}s`) => `${number(value)} ${value === 1 ? one : many}`;

export const percent = (value) => (value == null ? "–" : `${(100 * value).toFixed(1)}%`);

export const TASKS = {
  classification: "One class for each row",
  multilabel: "Several labels for each row",
  regression: "Numbers (regression)",
  generation: "Text (a language model)",
  none: "No labels (for opaque models)",
};

export const METRICS = {
  accuracy: "Accuracy",
  balanced_accuracy: "Balanced accuracy",
  auc: "AUC",
  f1: "F1 score",
  log_loss: "Log loss",
  rmse: "RMSE",
  mae: "MAE",
  recall: "Recall and held-out loss",
};

const MOST_NAMED = 10;

/** Such as "the classes cat, dog". */
export function classList(classes) {
  const named = classes.slice(0, MOST_NAMED).map((one, n) => [n > 0 && ", ", "“", name(one), "”"]);
  const rest = classes.length - named.length;
  return [classes.length === 1 ? "the class " : "the classes ", named, rest > 0 && ` and ${number(rest)} more`];
}

/** A figure whose unit may be of any size. */
export const amount = (value) => value?.toLocaleString("en", { maximumSignificantDigits: 4 }) ?? "–";

/** What a model, a version or a report measures: its accuracy, a regression's error, or a language model's recall. */
export function measure(thing, task) {
  if (thing.rmse) return { title: "RMSE", figures: thing.rmse, show: amount };
  return { title: task === "generation" ? "Token recall" : "Accuracy", figures: thing.accuracy, show: percent };
}

export function bytes(size) {
  const power = Math.min(4, Math.floor(Math.log10(size || 1) / 3));
  return `${(size / 1000 ** power).toFixed(power ? 1 : 0)} ${["B", "kB", "MB", "GB", "TB"][power]}`;
}

export const sentenceCase = (word) => word[0].toUpperCase() + word.slice(1).replaceAll("_", " ");

export const digest = (hex) => h("code", { title: hex }, hex.slice(0, 12));

export const json = (value) => h("pre", { tabindex: 0 }, JSON.stringify(value, null, 2));

export function duration(seconds) {
  if (seconds < 90) return `${Math.max(1, Math.round(seconds))} s`;
  return seconds < 5400 ? `${Math.round(seconds / 60)} min` : `${(seconds / 3600).toFixed(1)} h`;
}

/** What a deletion is expected to take, or null if nothing is known. */
export function expected(estimate) {
  if (!estimate?.method || estimate.method === "none") return null;
  const how = estimate.method === "retrain" ? "retraining" : estimate.method;
  return estimate.seconds === null ? `Not yet measured, by ${how}` : `About ${duration(estimate.seconds)}, by ${how}`;
}

const DATE = new Intl.DateTimeFormat(undefined, { dateStyle: "medium", timeStyle: "short" });

const DAY = new Intl.DateTimeFormat(undefined, { dateStyle: "medium" });

/** A time's day where the reader is. A bare day, such as 2026-12-20, is the same everywhere. */
export const day = (iso) => DAY.format(new Date(iso.includes("T") ? iso : `${iso}T12:00`));

/** In the reader's time zone. The tooltip has the exact time in UTC. */
export function moment(iso) {
  return iso && h("time", { datetime: iso, title: iso }, DATE.format(new Date(iso)));
}

const TONES = {
  passed: "good",
  ready: "good",
  succeeded: "good",
  failed: "bad",
  rejected: "bad",
  inconclusive: "doubt",
  preparing: "busy",
  running: "busy",
};

export const toneOf = (state) => TONES[state] ?? "plain";

export const state = (word) => badge(toneOf(word), sentenceCase(word));

/** One word for a dataset or a model. */
export const readiness = (thing) => state(thing.replaced_by ? "retired" : thing.cancelled ? "cancelled" : thing.status);

/** One word for a job. `failed` is a verdict and a status, so the status goes by another. */
export function outcome(job) {
  if (job.verdict) return state(job.verdict);
  if (job.status === "failed") return badge("bad", "Error");
  if (job.dry_run && job.status === "succeeded") return job.blocked ? badge("doubt", "Blocked") : badge("plain", "Nothing destroyed");
  return job.status === "succeeded" ? badge("plain", "Done") : state(job.status);
}

const KINDS = { dataset: "Reading a dataset", model: "Preparing a model", recognise: "Recognising weights" };

export function kindOf(job) {
  if (job.kind === "unlearn") return job.deletion ? "Deletion" : "Trial";
  if (job.dry_run) return "Dry run of a purge";
  return KINDS[job.kind] ?? sentenceCase(job.kind);
}

export function stageOf(job) {
  if (job === null) return "The service does not answer. Trying again";
  if (job.status === "queued") return "Waiting in the queue";
  const { stage, eta_seconds: left } = job.progress;
  return sentenceCase(stage) + (left ? `, about ${duration(left)} left` : "");
}
