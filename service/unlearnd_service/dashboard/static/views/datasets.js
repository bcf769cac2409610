import { session } from "../api.js";
import { buttonLink, card, link, name, page } from "../dom.js";
import { count, moment, number, readiness, sentenceCase } from "../format.js";
import { list } from "../lists.js";

const OUTPUTS = { classification: ["class", "classes"], multilabel: ["label"], regression: ["number"] };
const COLUMNS = [
  ["Name", (dataset) => link(`datasets/${dataset.id}`, name(dataset.name))],
  ["Status", readiness],
  ["Kind", (dataset) => dataset.kind && sentenceCase(dataset.kind)],
  ["Population", (dataset) => dataset.population && name(dataset.population)],
  ["Added", (dataset) => moment(dataset.created_at)],
  ["Training rows", (dataset) => dataset.rows && number(dataset.rows.train), ".number"],
  ["Predicts", (dataset) => dataset.task === "generation" ? "Text" : dataset.classes?.length > 0 && count(dataset.classes.length, ...OUTPUTS[dataset.task ?? "classification"]), ".number"],
];

export async function datasets({ signal }) {
  const empty = () => "No datasets yet. Begin with the data that your model was trained on.";
  return page(
    {
      title: "Datasets",
      about: "The data that your models were trained on.",
      actions: session.mayWrite && buttonLink("datasets/new", "Add a dataset", ".primary"),
    },
    card(null, await list("datasets", { columns: COLUMNS, empty, signal })),
  );
}
