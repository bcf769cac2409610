// The service's errors and warnings, for a reader who has controls in place of fields.
//
// A problem is worded from its `code`, where the service's own advice is for programs. Any other
// message keeps its words. Only what the service has marked in it, an id or a field, is drawn anew.

import { h, link, more, name, notice } from "./dom.js";
import { count } from "./format.js";
import { ID, mention } from "./names.js";
import { VALUES, controlFor } from "./terms.js";

const quoted = (label) => `“${label}”`;

const MARKS = new RegExp(
  [
    `['\`]?(?<id>${ID.source})['\`]?`,
    // What the service quotes is a user's text, whatever it looks like.
    String.raw`(?<!\w)'(?:[^'\\]|\\.)*'(?!\w)`,
    String.raw`(?<verb>[Ss]end |(?<= or ))?\x60?"(?<setting>\w+)": (?<value>true|false|\[\]|"[^"]*")\x60?`,
    "`(?<field>[^`]+)`",
  ].join("|"),
  "g",
);
const POLICIES = { exact: "Anyone: retrain it from scratch", outputs: "Someone who can only query the model" };

function asControl(path, about) {
  const { label, within } = controlFor(path, about) ?? {};
  if (label) return [within && [h("code", within), " in "], quoted(label)];
  return Object.hasOwn(POLICIES, path) ? quoted(POLICIES[path]) : h("code", path);
}

/** For `"field": value`. With a `verb`, which may be empty after "or", it is advice. */
function asSetting({ verb, setting, value }, about) {
  const control = controlFor(setting, about);
  if (!control) return [verb, h("code", `"${setting}": ${value}`)];
  const given = value.replaceAll('"', "");
  const [term, shown] = [quoted(control.label), quoted(VALUES[setting]?.[given] ?? given)];
  const isFlag = VALUES[setting] === null;
  if (verb === undefined) return isFlag ? `${term} ticked` : `${term} set to ${shown}`;
  const advice = isFlag ? `tick ${term}` : `set ${term} to ${shown}`;
  return verb === "Send " ? advice[0].toUpperCase() + advice.slice(1) : advice;
}

function drawn(text, about) {
  const parts = [];
  let done = 0;
  for (const { 0: whole, index, groups } of text.matchAll(MARKS)) {
    const { id, field, setting } = groups;
    const mark = id ? mention(id, "(deleted)") : field ? asControl(field, about) : setting ? asSetting(groups, about) : name(whole);
    parts.push(text.slice(done, index), mark);
    done = index + whole.length;
  }
  return [...parts, text.slice(done)];
}

/** `about` is `dataset`, `model`, `deletion`, `people` or `webhook`. It decides which fields the text can name. */
export const message = (text, about = "people") => h("p", drawn(text, about));

export const warnings = (texts, about) => texts.length > 0 && notice("doubt", texts.map((text) => message(text, about)));

/** What a job's messages are about. */
export const aboutJob = ({ kind }) => (["dataset", "model"].includes(kind) ? kind : "deletion");

const ABOUT_ROUTES = { datasets: "dataset", models: "model", unlearn: "deletion", jobs: "deletion", webhooks: "webhook" };

function aboutError({ job, url = "" }) {
  if (job) return aboutJob(job);
  return (!url.endsWith("/purge") && ABOUT_ROUTES[url.split("/")[0]]) || "people";
}

function fault({ field, detail }, about) {
  const cause = detail.replace(`${field}: `, "").replace(/^(Input|String|List|Tuple) should/, "should");
  const isWhole = ["body", "training"].includes(field);
  return isWhole ? drawn(cause, about) : [asControl(field, about), ": ", drawn(cause, about)];
}

function notFound(_, { method, url }) {
  if (method !== "GET") return "Something that this needs has been deleted since the page was loaded.";
  const [, noun] = url.match(/^(\w+)s\/[^/]+$/) ?? [];
  return noun && `This project has no such ${noun}. It may have been deleted, or the address may be mistyped.`;
}

// A model with a trainer has this code too, with a message that needs no rewording.
function noRecipe({ names }) {
  const [id] = Object.keys(names);
  return id && ["This needs the recipe that made the model. Add it under ", link(`models/${id}/settings`, "Settings"), "."];
}

// By a problem's code. Where one gives nothing, the service's own message stands.
const WORDING = {
  not_found: notFound,
  validation: ({ errors }, _, about) => [errors.map((one, n) => [n > 0 && "; ", fault(one, about)]), "."],
  unmatched: ({ unmatched }) => `The dataset does not hold ${count(unmatched.length, "name")}. Correct the list, or tick \`ignore_unmatched\`.`,
  no_recipe: noRecipe,
  no_init: () => "The recipe does not say which weights the training began from. Choose its `training.init`.",
  policy_needs_retraining: () => "Only retraining convinces anyone. Set `algorithm` to auto, or change `policy`",
  population_needed: () => "Choose a `population`: the same id may mean different people in different datasets.",
  no_subjects: () => "No dataset here says whose rows it holds. Add the dataset again, with a `subject`.",
  holdout_checkpoint: () =>
    "The service chose this dataset's held-out rows, and your checkpoint may have been trained on them. " +
    "Choose “Train it here”, or add the dataset again with a `split` in place of `holdout`.",
  unknown_trainer: () => "This project has no such trainer any more. Choose another under `training.trainer`, or ask the service's operator.",
  preparing: () => "It is still being prepared. Try again when it is ready.",
  job_open: () => "The job has not ended yet.",
  verdict_failed: () => "The verdict is failed, so this model should not be used.",
  checkpoint_purged: () => "A purge has destroyed this result. The current version is on the model's page.",
  forbidden: () => "Your key may not do this. Sign in with one that has a stronger role.",
  empty_upload: () => "The file is empty. Choose another.",
  too_large: () => "This is more than the service accepts at once. Send less, or ask its operator to raise the limit.",
  webhook_host: () => "The service may not call this address. Check it, or ask the operator to allow its host in UNLEARND_WEBHOOK_HOSTS.",
};

/** The page's control with this label, if it is in use. It may be folded away. */
function controlOnPage(label) {
  const labels = [...document.querySelectorAll("main label")];
  const named = labels.filter((one) => (one.querySelector("span")?.firstChild ?? one).textContent === label);
  return named.map((one) => one.control).find((control) => control && !control.matches(":disabled"));
}

/** The labels of the controls whose text the message quotes, as it does a misspelt column. */
function quotedControls(text) {
  const typed = [...document.querySelectorAll("main input[type=text][name]")];
  return typed.filter(({ value }) => value && text.includes(`'${value}'`)).map((control) => control.labels[0].textContent);
}

/** A button for each control that would settle the problem. */
function shortcuts(fields, about, text) {
  const labels = new Set([...quotedControls(text.split(". ")[0]), ...fields.map((field) => controlFor(field, about)?.label)]);
  const buttons = [...labels].filter(controlOnPage).map((label) => {
    function onclick() {
      const control = controlOnPage(label);
      control?.closest("details")?.setAttribute("open", "");
      control?.focus();
    }
    return h("button.slight", { type: "button", onclick }, `Go to ${quoted(label)}`);
  });
  return buttons.length > 0 && h("div.row", buttons);
}

const fieldsIn = (text) => [...text.matchAll(MARKS)].flatMap(({ groups }) => groups.field ?? groups.setting ?? []);

/** The end of what a job's trainer printed. */
export const logOf = (job) => job?.log && more("What its trainer printed", h("pre", { tabindex: 0 }, job.log));

export function failure(error) {
  const { problem = {} } = error;
  const about = aboutError(error);
  const words = (Object.hasOwn(WORDING, problem.code) && WORDING[problem.code](problem, error, about)) || error.message;
  const isText = typeof words === "string";
  const fields = [...(problem.fields ?? []), ...fieldsIn(isText ? words : error.message)];
  return h("div.notice.bad", { role: "alert" }, isText ? message(words, about) : h("p", words), shortcuts(fields, about, error.message), logOf(error.job));
}
