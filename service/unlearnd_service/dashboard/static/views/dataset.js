// A dataset, as it was read.

import { get, path, session } from "../api.js";
import { badge, buttonLink, card, facts, firstOf, h, link, name, page, table, warnings } from "../dom.js";
import { digest, moment, number, sentenceCase } from "../format.js";
import { feedbackArea } from "../forms.js";
import { deleteButton, unready } from "./lifecycle.js";

const SPLITS = { train: "Training", val: "Validation", test: "Test" };
const ROLES = { feature: "Input", text: "Input", other: "Rules only" };
const COLUMNS = [
  ["Column", (column) => name(column.name)],
  ["Use", (column) => ROLES[column.role] ?? badge("busy", sentenceCase(column.role))],
  ["Type", (column) => column.type],
  ["Missing", (column) => number(column.missing), ".number"],
];
const GOES = "Its rows are destroyed. Reports, certificates and the audit log stay.";

function summary(shown) {
  return facts([
    ["Kind", shown.kind && sentenceCase(shown.kind)],
    ...Object.entries(shown.read_as).map(([what, how]) => [sentenceCase(what), h("code", how)]),
    ...Object.entries(SPLITS).map(([split, title]) => [`${title} rows`, number(shown.rows[split])]),
    ["One row", shown.kind !== "text" && `${shown.input_shape.join(" × ")} values`],
    ["Follows", shown.follows && link(`datasets/${shown.follows}`, "An older cut")],
    ["Added", moment(shown.created_at)],
    ["SHA-256", digest(shown.sha256)],
    ["Id", h("code", shown.id)],
  ]);
}

function classes(shown) {
  const rows = new Map(Object.entries(shown.class_rows));
  const counts = Object.entries(SPLITS)
    .filter(([split]) => rows.size && shown.rows[split])
    .map(([split, title]) => [title, (label) => number(rows.get(label)?.[split] ?? 0), ".number"]);
  return firstOf(shown.classes, 20, (some) => table([["Class", name], ...counts], some));
}

export async function dataset({ id, signal }) {
  const shown = await get(path`datasets/${id}`);
  const ready = shown.status === "ready";
  const feedback = feedbackArea();
  const actions = [
    deleteButton("dataset", shown, feedback, GOES),
    ready && session.mayWrite && buttonLink(`models/new/${id}`, "Add a model", ".primary"),
  ];
  const heading = { title: shown.name, back: { route: "datasets", label: "Datasets" }, actions };
  if (!ready) return page(heading, feedback, unready(shown, signal));
  const columns =
    shown.columns.length > 0 && card("Columns", firstOf(shown.columns, 40, (some) => table(COLUMNS, some)));
  return page(
    heading,
    feedback,
    warnings(shown.warnings),
    h(
      "div.split",
      h("div.stack", card("Rows per class", classes(shown)), columns),
      card("What was read", summary(shown)),
    ),
  );
}
