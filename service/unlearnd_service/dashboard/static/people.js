// Lists of people: one that is pasted or uploaded, and one to take away.

import { request } from "./api.js";
import { firstOf, h, name, notice } from "./dom.js";
import { count } from "./format.js";
import { action, copyButton, feedbackArea, field, input, select, textarea } from "./forms.js";
import { inert, save, saveCsv } from "./saving.js";
import { termFor } from "./terms.js";
import { chosenFile } from "./uploads.js";

const MOST_DRAWN = 500;
const AGAIN = "To see them again, put the list into the form without sending it.";

/** The service reads the text and the file, with the command line's reader. `query` says of what. */
export function listFields(label, query) {
  const [typed, column] = [textarea({ rows: 5 }), input()];
  const file = h("input", { type: "file" });

  const naming = field(termFor("column"), column, "The heading of the column with the ids. Needed only if the list has several.");
  naming.hidden = true;
  file.addEventListener("change", () => (naming.hidden &&= !file.files.length));

  async function read(signal) {
    const chosen = await chosenFile(file);
    const named = column.value.trim(); // it is the file's, if there is one
    const sources = [[typed.value.trim() && typed.value, chosen ? "" : named], [chosen, named]];
    const lists = await Promise.all(
      sources
        .filter(([body]) => body)
        .map(async ([body, column]) => (await request("POST", "lists", { query: { ...query, column }, body, signal })).json()),
    ).catch((error) => {
      if (error.problem?.fields?.includes("column")) naming.hidden = false;
      throw error;
    });
    return { values: [...new Set(lists.flatMap((list) => list.values))], warnings: lists.flatMap((list) => list.warnings) };
  }
  const fields = [
    field(label, typed, "One on each line, or with commas between them. Cells copied from a spreadsheet work too."),
    field(`${label}, from a file`, file, "Excel (.xlsx), CSV or plain text. The file is read, and not kept."),
    naming,
  ];
  return { fields, read };
}

export const populationsOf = (datasets) => [...new Set(datasets.map((dataset) => dataset.population).filter(Boolean))].sort();

/** For a control whose `list` is `populations`. */
export const populationSuggestions = (datasets) =>
  h("datalist", { id: "populations" }, populationsOf(datasets).map((value) => h("option", { value })));

/** A choice among the datasets' populations, shown only if there are several. `none` is its first label. */
export function populationField(datasets, none, attributes) {
  const known = populationsOf(datasets);
  const control = select([["", none], ...known], attributes);
  const shown = known.length > 1 && field(termFor("population"), control, "Whose ids these are. The same id may mean someone else in another.");
  return { field: shown, value: () => control.value || undefined };
}

/** All the names, to read, copy and save. `exact` also offers them as they are, for a program. */
export function nameList(title, names, filename, { exact = false } = {}) {
  const feedback = feedbackArea();
  const draw = (some) => h("ul.names", { tabindex: 0, "aria-label": title }, some.map((one) => h("li", name(one))));
  const asCsv = () => saveCsv(["subject"], names.map((subject) => ({ subject })), `${filename}.csv`);
  const asText = () => save(new Blob(names.map((one) => `${one}\n`), { type: "text/plain" }), `${filename}.txt`);
  return [
    firstOf(names, MOST_DRAWN, draw),
    h(
      "div.row",
      copyButton("Copy the list", names.map(inert).join("\n")),
      action("Save as CSV", feedback, asCsv, ".slight"),
      exact && action("Save as text", feedback, asText, ".slight"),
    ),
    feedback,
  ];
}

/** With `names` no longer known, it gives only their number, and the page's own `way` to see them. */
export function unmatchedNotice(total, names, consequence, way) {
  const title = `${count(total, "name")} matched nobody`;
  const list = names ? nameList(title, names, "not-found") : [h("small", "The names are not stored. ", !way && AGAIN), way];
  return total > 0 && notice("doubt", h("b", title), consequence && h("p", consequence), list);
}
