import { getAll, session } from "../api.js";
import { badge, buttonLink, card, h, link, name, page, table } from "../dom.js";
import { amount, count, digest, measure, moment, readiness } from "../format.js";
import { list } from "../lists.js";

function tested(model, task) {
  const { title, figures, show } = measure(model, task);
  const head = model.versions.at(-1);
  if (head && Object.hasOwn(head.metrics, model.metric)) return [name(model.metric), ` ${amount(head.metrics[model.metric])}`];
  const removed = head?.removed_classes.length;
  return figures?.test != null && [`${title} ${show(figures.test)}`, removed > 0 && h("small", `without ${count(removed, "class", "classes")}`)];
}

const COLUMNS = [
  ["Name", (model) => link(`models/${model.id}`, name(model.name))],
  ["Status", readiness],
  ["Architecture", (model) => model.architecture.name],
  ["Added", (model) => moment(model.created_at)],
  ["Version", (model) => model.head, ".number"],
];

const TRAINERS = [
  ["Name", (trainer) => name(trainer.name)],
  ["Command", (trainer) => digest(trainer.command_sha256)],
  ["Workers", (trainer) => trainer.workers || badge("doubt", "None: its jobs wait"), ".number"],
];

function empty() {
  if (!session.mayWrite) return "No models yet.";
  return ["No models yet. First ", link("datasets/new", "add a dataset"), ", then the model that was trained on it."];
}

export async function models({ signal }) {
  const [trainers, datasets] = await Promise.all([getAll("trainers"), getAll("datasets")]);
  const taskOf = (model) => datasets.find((dataset) => dataset.id === model.dataset)?.task;
  const columns = [...COLUMNS, ["On test rows", (model) => tested(model, taskOf(model)), ".number"]];
  return page(
    {
      title: "Models",
      about: "Choose one to see its lineage, or to make it forget.",
      actions: session.mayWrite && buttonLink("models/new", "Add a model", ".primary"),
    },
    card(null, await list("models", { columns, empty, signal })),
    trainers.length > 0 && card("Trainers", h("p.quiet", "Commands of your own, which a model can name in place of a recipe."), table(TRAINERS, trainers)),
  );
}
