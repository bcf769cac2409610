// The form that changes a model's name, metric or recipe, and the check of that recipe.

import { get, patch, path, post } from "../api.js";
import { card, fill, go, h, link, notice, page } from "../dom.js";
import { action, checkbox, feedbackArea, field, form, nameInput, onlyIf, option } from "../forms.js";
import { message } from "../messages.js";
import { formUploads } from "../uploads.js";
import { finished } from "./lifecycle.js";
import { metricFields, recipeFields } from "./model-recipe.js";

export async function modelSettings({ id, signal }) {
  const model = await get(path`models/${id}`);
  const dataset = await get(path`datasets/${model.dataset}`);
  const [title, metric] = [nameInput({ value: model.name }), metricFields(() => dataset, model)];
  const recipe = recipeFields(() => dataset, formUploads(signal), model.training?.trainer ? null : model.training);
  const changes = checkbox();
  const isOpaque = model.architecture.name === "opaque";

  async function submit(tell) {
    const training = changes.checked ? await recipe.value(tell) : undefined;
    await patch(path`models/${id}`, { name: title.value.trim(), threshold: null, ...(isOpaque ? {} : metric.value()), training });
    go(`models/${id}`);
  }

  const layout = (button) => [
    card(null, field("Name", title), !isOpaque && metric.fields),
    !isOpaque && card(
      "Training",
      option(changes, model.training ? "Change the recipe" : "Add a recipe", "It takes effect with the next retraining."),
      onlyIf(changes, () => changes.checked, recipe.fields),
    ),
    button,
  ];
  const heading = { title: "Settings", back: { route: `models/${id}`, label: model.name } };
  return page(heading, h("div.narrow", form("Save", submit, layout)));
}

/** A button that retrains the model as a trial, and says whether the result is as good. */
export function recipeCheck(model, signal) {
  const [feedback, result] = [feedbackArea(), feedbackArea()];
  async function check(tell) {
    fill(result);
    const job = await finished((await post(path`models/${model.id}/check-recipe`)).id, signal, tell);
    const details = h("p", link(`jobs/${job.id}`, "Show the trial"));
    if (job.verdict !== "failed") return fill(result, notice("good", h("b", "The recipe gives a model that is as good."), details));
    const { reason } = await get(path`jobs/${job.id}/report`);
    fill(result, notice("bad", h("b", "The recipe gives a worse model."), message(reason), details));
  }
  const about = h("small", "It retrains the model as a trial, and changes nothing.");
  return h("div.field", h("div", action("Check the recipe", feedback, check)), about, feedback, result);
}
