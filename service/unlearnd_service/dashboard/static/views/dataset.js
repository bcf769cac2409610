// A dataset, as it was read.

import { get, path, session } from "../api.js";
import { badge, buttonLink, card, facts, firstOf, h, name, page, table } from "../dom.js";
import { TASKS, digest, moment, number, sentenceCase } from "../format.js";
import { feedbackArea } from "../forms.js";
import { warnings } from "../messages.js";
import { mention } from "../names.js";
import { deleteButton, unready } from "./lifecycle.js";

const SPLITS = { train: "Training", val: "Validation", test: "Test" };
const ROLES = { feature: "Input", text: "Input", other: "Rules only" };
const COLUMNS = [
  ["Column", (column) => [name(column.name), h("small", column.type)]],
  ["Use", (column) => ROLES[column.role] ?? badge("busy", column.subject_position ? "Further subject" : sentenceCase(column.role))],
  ["Missing", (column) => number(column.missing), ".number"],
];
const OUTPUTS = {
  classification: ["Rows per class", "Class"],
  multilabel: ["Rows that have each label", "Label"],
  regression: ["What a model predicts", "Target"],
};
const GOES = "Its rows are destroyed. Reports, certificates and the audit log stay.";

function summary(shown) {
  const subjects = shown.columns.filter((column) => column.role === "subject");
  return facts([
    ["Kind", shown.kind && sentenceCase(shown.kind)],
    ["Predicts", TASKS[shown.task]],
    ...Object.entries(shown.read_as).map(([what, how]) => [sentenceCase(what), h("code", how)]),
    ...Object.entries(SPLITS).map(([split, title]) => [`${title} rows`, number(shown.rows[split])]),
    ["One row", shown.kind !== "text" && shown.task !== "none" && `${shown.input_shape.join(" × ")} values`],
    ["Subjects", subjects.length > 1 && ["A row belongs to everyone in ", subjects.map((column, n) => [n > 0 && ", ", name(column.name)])]],
    ["Population", shown.population ? name(shown.population) : "None: it has no subjects, so no request reaches it"],
    ["Newer cut of", shown.follows && mention(shown.follows)],
    ["Added", moment(shown.created_at)],
    ["SHA-256", digest(shown.sha256)],
    ["Id", h("code", shown.id)],
  ]);
}

function classes(shown) {
  if (!shown.classes.length) return null;
  const rows = new Map(Object.entries(shown.class_rows));
  const counts = Object.entries(SPLITS)
    .filter(([split]) => rows.size && shown.rows[split])
    .map(([split, title]) => [title, (label) => number(rows.get(label)?.[split] ?? 0), ".number"]);
  const [title, each] = OUTPUTS[shown.task ?? "classification"];
  return card(title, firstOf(shown.classes, 20, (some) => table([[each, name], ...counts], some)));
}

export async function dataset({ id, signal }) {
  const shown = await get(path`datasets/${id}`);
  const ready = shown.status === "ready";
  const feedback = feedbackArea();
  const actions = [
    deleteButton("dataset", shown, feedback, GOES),
    ready && session.mayWrite && [buttonLink(`datasets/${id}/settings`, "Settings"), buttonLink(`models/new/${id}`, "Add a model", ".primary")],
  ];
  const heading = { title: shown.name, back: { route: "datasets", label: "Datasets" }, actions };
  if (!ready) return page(heading, feedback, unready("dataset", shown, signal));
  const keysFirst = shown.columns.toSorted((a, b) => Object.hasOwn(ROLES, a.role) - Object.hasOwn(ROLES, b.role));
  const columns = keysFirst.length > 0 && card("Columns", firstOf(keysFirst, 20, (some) => table(COLUMNS, some)));
  return page(
    heading,
    feedback,
    warnings(shown.warnings, "dataset"),
    h(
      "div.split",
      h("div.stack", classes(shown), columns),
      card("What was read", summary(shown)),
    ),
  );
}
