// A model's versions: what made each, what it descends from, and how good it is.

import { badge, firstOf, h, link, name } from "../dom.js";
import { amount, classList, digest, kindOf, measure, moment, outcome } from "../format.js";
import { mention } from "../names.js";

const SPLITS = { test: "test", val: "validation", train: "training" };
const MOST_METRICS = 6;

function measured(version, task) {
  const { title, figures, show } = measure(version, task);
  const splits = Object.entries(SPLITS).filter(([split]) => figures[split] !== null);
  if (!splits.length) return null;
  const without = version.removed_classes.length > 0 && [", leaving out ", classList(version.removed_classes)];
  return h("small", `${title}: ${splits.map(([split, rows]) => `${show(figures[split])} ${rows}`).join(", ")}`, without);
}

function reported({ metrics }, first) {
  const entries = Object.entries(metrics).sort(([a], [b]) => (b === first) - (a === first));
  const each = entries.slice(0, MOST_METRICS).map(([metric, value], n) => [n > 0 && ", ", name(metric), ` ${amount(value)}`]);
  return entries.length > 0 && h("small", "Its trainer reports ", each, entries.length > MOST_METRICS && ", and more");
}

/** The ancestors that the list does not show by its order. */
function ancestors(model, version) {
  const isPrevious = (parent) => parent.model === model.id && parent.version === version.version - 1 && !parent.replayed;
  return version.parents
    .filter((parent) => !isPrevious(parent))
    .map((parent) =>
      h(
        "small",
        `Descends from version ${parent.version}`,
        parent.model !== model.id && [" of ", mention(parent.model)],
        parent.replayed && ", trained again without the excluded people",
      ),
    );
}

/** `versions` are all of the model's, newest first. */
export function lineage(model, task, versions, jobs) {
  const byId = new Map(jobs.map((job) => [job.id, job]));
  const step = (version, n) => {
    const job = byId.get(version.job);
    const origin = job?.verdict
      ? [link(`jobs/${job.id}`, kindOf(job), job.reference && [" ", name(job.reference)]), outcome(job)]
      : h("span", "As it was added");
    const removed = version.removed_classes.filter((one) => !versions[n + 1]?.removed_classes.includes(one));
    return h(
      "li",
      h(
        "div.row",
        h("b", `Version ${version.version}`),
        origin,
        version.version === model.head && badge("busy", "Current"),
        version.purged && badge("plain", "Purged"),
      ),
      removed.length > 0 && h("div", "Removed ", classList(removed)),
      ancestors(model, version),
      measured(version, task),
      reported(version, model.metric),
      h("small", moment(version.created_at), " · ", digest(version.sha256)),
    );
  };
  return firstOf(versions, 8, (some) => h("ol.lineage", some.map(step)));
}
