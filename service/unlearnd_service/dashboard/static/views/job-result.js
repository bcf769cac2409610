// What a job found: the verdict in plain sentences, the checks, and the figures.

import { badge, card, h, more, name, notice, table } from "../dom.js";
import { METRICS, amount, classList, measure, number, percent, sentenceCase, toneOf } from "../format.js";
import { message } from "../messages.js";

const SIDES = { original: "Before", unlearned: "After", baseline: "Retrained" };
const ROW_SETS = {
  forget: "Rows to forget",
  forget_test: "Selected rows, held out",
  retain: "Rows that stay",
  retain_test: "Rows that stay, held out",
};
const LANGUAGE_METRICS = { log_loss: "Loss on held-out rows", recall: "Token recall" };
const RECITED = { original: "Rows to forget, before", unlearned: "Rows to forget, after", held_out: "Rows that it never saw" };
const ANSWERS = { passed: ["good", "Yes"], failed: ["bad", "No"], not_measured: ["plain", "Cannot tell"] };

function consequence(job) {
  if (!job.deletion) return "This was a trial: no deletion was recorded, and the model did not change.";
  if (job.version !== null) return `The result became version ${job.version} of the model.`;
  const since = {
    pending: " The request stays open, and the next one takes its rows along.",
    withdrawn: " The request was withdrawn.",
    applied: job.verdict === "failed" ? " A later job has since removed the rows." : "",
  };
  return `This job did not change the model.${since[job.deletion]}`;
}

/** `steps` says what to do next. */
export function verdict(job, report, { meaning, faults }, steps) {
  const reason = message(report.reason, "deletion");
  return notice(
    toneOf(job.verdict),
    h("h2", sentenceCase(job.verdict)),
    h("p", h("b", meaning)),
    faults.length > 0 ? [h("ul.list", faults.map((fault) => h("li", fault))), more("In figures", reason)] : reason,
    h("p", consequence(job)),
    steps,
  );
}

/** The failed checks are shown, and the others on request. */
export function checks(job, { answers }) {
  const question = ({ question: text, note, outcome }) => [text, note && outcome !== "not_measured" && h("small", note)];
  const draw = (some) => table([["Question", question], ["Answer", ({ outcome }) => badge(...ANSWERS[outcome]), ".number"]], some);
  const failed = job.verdict === "failed" ? answers.filter(({ outcome }) => outcome === "failed") : [];
  const others = answers.filter((answer) => !failed.includes(answer));
  const title = `${failed.length ? "The other" : "All"} checks (${others.length})`;
  return answers.length > 0 && card("What was checked", failed.length > 0 && draw(failed), others.length > 0 && more(title, draw(others)));
}

/** The model's own metric, unless the table above gives it. */
function utility({ utility: measured, task }, title) {
  const metric = (task === "generation" ? LANGUAGE_METRICS : METRICS)[measured?.metric] ?? measured?.metric;
  return metric && metric !== title && h("p", name(metric), `: ${amount(measured.original)} before, and ${amount(measured.unlearned)} after.`);
}

export function figures(report, { removed_classes: removed }) {
  const { title, figures: all, show } = measure(report, report.task);
  const measured = Object.keys(ROW_SETS).filter((rows) => all.original[rows] !== null);
  if (!measured.length) return report.utility && card("What its trainer reports", utility(report));
  const sides = Object.entries(SIDES).filter(([side]) => all[side]);
  const columns = sides.map(([side, when]) => [when, (rows) => show(all[side][rows]), ".number"]);
  const sample = all.retain_sample;
  return card(
    title,
    report.task === "generation" && h("small", "The share of a row's tokens that the model predicts, given the true ones before them."),
    table([["On", (rows) => ROW_SETS[rows]], ...columns], measured),
    utility(report, title),
    removed.length > 0 && h("small", "The rows that stay leave out ", classList(removed), ". So do the model's accuracies once the removal is carried out."),
    report.batch && measured.includes("forget") && h("small", "These figures are of all requests that shared the run."),
    sample && h("small", `Of the training rows that stay, a sample of ${number(sample.rows)} was measured.`),
  );
}

/** What a language model recites. The report holds no text. */
export function extraction({ extraction: found }) {
  const measured = Object.keys(RECITED).filter((rows) => found?.[rows]);
  const columns = [
    ["Of", (rows) => RECITED[rows]],
    ["Recited", (rows) => percent(found[rows].strength), ".number"],
    ["Predicted", (rows) => percent(found[rows].exact_memorisation), ".number"],
  ];
  const about =
    "Recited: the share of a text that the model gives word for word, when prompted with its beginning (extraction strength). " +
    "Predicted: the share of its tokens that are the model's first guess (exact memorisation). Forgotten rows should score like unseen ones.";
  return measured.length > 0 && card("What it recites", table(columns, measured), h("small", about));
}

export function ranking(report) {
  const spread = ({ metric: { mean, sd } }) => mean.toFixed(3) + (sd === null ? "" : ` ± ${sd.toFixed(3)}`);
  const columns = [
    ["Method", (best) => best.method],
    ["Metric at its best setting", spread, ".number"],
  ];
  return card("Methods, ranked on validation rows", report.best.length ? table(columns, report.best) : h("p", "No method gave a result."));
}
