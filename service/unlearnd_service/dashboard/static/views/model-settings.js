// The form that changes a model's name, metric or training.

import { get, patch, path } from "../api.js";
import { card, go, h, page } from "../dom.js";
import { checkbox, form, nameField, nameInput, onlyIf, option } from "../forms.js";
import { formUploads } from "../uploads.js";
import { metricFields } from "./model-recipe.js";
import { trainingFields, trainingOffers } from "./model-training.js";

export async function modelSettings({ id, signal }) {
  const [model, offers] = await Promise.all([get(path`models/${id}`), trainingOffers()]);
  const dataset = await get(path`datasets/${model.dataset}`);
  const design = { dataset: () => dataset, architecture: () => model.architecture.name, isTrainedHere: () => false };
  const [title, metric] = [nameInput({ value: model.name }), metricFields(design, model)];
  const training = trainingFields(design, offers, formUploads(signal), model.training);
  const changes = checkbox();

  async function submit(tell) {
    const changed = changes.checked ? await training.value(tell) : undefined;
    await patch(path`models/${id}`, { name: title.value.trim(), threshold: null, ...metric.value(), training: changed });
    go(`models/${id}`);
  }

  const change = model.training ? `Change the ${model.training.trainer ? "trainer or its arguments" : "recipe"}` : "Add a recipe";
  const others = offers.models.filter((other) => other.id !== id && !other.replaced_by);
  const layout = (button) => [
    card(null, nameField(title, "model", others), metric.fields),
    card("Training", option(changes, change, "It takes effect with the next retraining."), onlyIf(changes, () => changes.checked, training.fields)),
    button,
  ];
  const heading = { title: "Settings", back: { route: `models/${id}`, label: model.name } };
  return page(heading, h("div.narrow", form("Save", submit, layout)));
}
