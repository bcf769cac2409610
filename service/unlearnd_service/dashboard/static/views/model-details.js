// How a model is built and trained, and whether its recipe reproduces it.

import { get, path, post, session } from "../api.js";
import { badge, facts, fill, h, link, more, name } from "../dom.js";
import { METRICS, amount, bytes, classList, count, expected, json, moment } from "../format.js";
import { action, feedbackArea } from "../forms.js";
import { failure, message } from "../messages.js";
import { mention } from "../names.js";
import { termFor } from "../terms.js";
import { finished } from "./lifecycle.js";

const CHECKS = {
  passed: ["good", "Passed", "The recipe gives a model that is as good."],
  failed: ["bad", "Failed", "The recipe gives a worse model."],
  checking: ["busy", "Checking", "A trial is retraining the model."],
  unchecked: ["plain", "Not checked", "Nothing shows yet that a retraining gives a model that is as good."],
};

/** The settings that have a value, each as its control calls it. */
function described(settings, within) {
  return Object.entries(settings).flatMap(([key, value]) => {
    if (key === "name" || value === null) return [];
    if (value.constructor === Object) return described(value, `${within}.${key}`);
    return h("small", `${termFor(`${within}.${key}`)}: `, name(typeof value === "number" ? amount(value) : `${value}`));
  });
}

export function strategyOf(strategy, isFitted) {
  const fitted = isFitted && h("small", "A search on validation rows chose these settings once, and they stay.");
  return [strategy.name, described(strategy, "strategy"), fitted];
}

/** The latest check, and a button that retrains the model as a trial. */
function recipeCheck(model, signal) {
  const [feedback, result] = [feedbackArea(), h("div.field", { role: "status" })];
  function draw({ status, reason, job }) {
    const [tone, word, meaning] = CHECKS[status];
    const isTrial = job && job !== model.job;
    fill(
      result,
      h("div.row", h("b", model.training.trainer ? "Check of the trainer" : "Check of the recipe"), badge(tone, word)),
      h("p", meaning, isTrial && [" ", link(`jobs/${job}`, "Show the trial")]),
      status === "passed" && h("small", message(reason, "model")),
      status === "failed" && session.mayWrite && h("p", link(`models/${model.id}/settings`, "Correct it")),
    );
  }
  async function follow(job, tell) {
    draw({ status: "checking", job });
    try {
      await finished(job, signal, tell);
    } finally {
      if (!signal.aborted) draw((await get(path`models/${model.id}`)).recipe_check);
    }
  }
  const check = async (tell) => follow((await post(path`models/${model.id}/check-recipe`)).id, tell);
  draw(model.recipe_check);
  if (model.recipe_check.status === "checking") {
    follow(model.recipe_check.job, () => {}).catch((error) => signal.aborted || fill(feedback, failure(error)));
  }
  const about = h("small", "It retrains the model as a trial, and changes nothing.");
  const offer = session.mayWrite && !model.replaced_by && [h("div", action("Check the recipe", feedback, check)), about];
  return h("div.field", result, offer, feedback);
}

function trainingFacts({ training, versions }) {
  if (!training) return [["Recipe", "None, so no deletion can repeat its training"]];
  const { trainer, optimizer, epochs, lr, init, strategy = { name: "plain" } } = training;
  const start = ["Starting weights", init?.startsWith("file_") && mention(init)];
  if (trainer) return [["Trainer", name(trainer)], start];
  const fitted = strategy.name === "layered" && versions.at(-1).fitted_strategy;
  return [["Recipe", `${optimizer}, ${count(epochs, "epoch")}, rate ${lr}`], start, ["Strategy", strategyOf(fitted || strategy, fitted)]];
}

function aboutItsKind({ architecture, training }) {
  if (architecture.name === "opaque") return h("small", "The service cannot run it. Its trainer makes each version.");
  return architecture.adapter && h("small", "A LoRA adapter on its starting weights", training.lora && `, of rank ${training.lora.r}`, ".");
}

function judgedBy({ metric, threshold }) {
  if (metric === "none") return "Nothing, so no deletion checks its utility";
  return [name(METRICS[metric] ?? metric), threshold !== null && ` at a threshold of ${threshold}`];
}

export function details(model, dataset, baselines, signal) {
  const pool = baselines.filter((baseline) => baseline.source === "pool").length;
  const { architecture, input, training } = model;
  const removed = model.versions.at(-1).removed_classes;
  return [
    facts([
      ["Dataset", link(`datasets/${dataset.id}`, name(dataset.name))],
      ["Removed", removed.length > 0 && [classList(removed), h("small", "Accuracies since then leave those rows out, so they do not compare with earlier ones.")]],
      ["Replaces", model.replaces && mention(model.replaces)],
      ["Attested", model.attest && ["Its owner states that it was trained without everyone who was excluded by ", moment(model.attest)]],
      ["Architecture", [architecture.name, aboutItsKind(model)]],
      ...trainingFacts(model),
      ["Record of its training", model.record_bytes && bytes(model.record_bytes)],
      ["One person's exact deletion", expected(model.estimate)],
      ["Judged by", judgedBy(model)],
      ["Baselines", baselines.length > pool && baselines.length - pool],
      ["Reference pool", pool > 0 && count(pool, "model")],
      ["Id", h("code", model.id)],
    ]),
    model.recipe_check && recipeCheck(model, signal),
    more("As JSON", json({ architecture, input, training })),
    h("p", link(`audit-log/${model.id}`, "Its entries in the audit log")),
  ];
}
