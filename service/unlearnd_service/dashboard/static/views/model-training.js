// The controls for how a model is trained: by a recipe or by one of the operator's trainers, and from which weights.

import { getAll } from "../api.js";
import { h, more, notice } from "../dom.js";
import { asJson, field, jsonIn, onlyIf, select, textarea } from "../forms.js";
import { real, settings } from "../settings.js";
import { termFor } from "../terms.js";
import { fileOrFolder } from "../uploads.js";
import { recipeFields } from "./model-recipe.js";

const [RECIPE, NEW_FILE] = ["", "a file"];
const NO_TRAINER = "This model needs a trainer, and the project has none. The service's operator names them in the file UNLEARND_TRAINERS.";

/** What the form can offer: the project's trainers, and the uploads that its models began from. */
export async function trainingOffers() {
  const [trainers, models, files] = await Promise.all(["trainers", "models", "files"].map((list) => getAll(list)));
  const used = new Set(models.map((model) => model.training?.init));
  return { trainers, models, starts: files.filter((file) => used.has(file.id)) };
}

function startFields(starts, uploads, given) {
  // A purge may have destroyed the model's own start, which it goes on naming.
  const isGone = given?.startsWith("file_") && !starts.some((file) => file.id === given);
  const control = select(
    [
      ["default", "Random"],
      ["orthogonal", "Random, orthogonal"],
      [NEW_FILE, "Pretrained, from a file"],
      ...starts.map((file) => [file.id, `Pretrained, from the upload ${file.name}`]),
      ...(isGone ? [[given, "Pretrained, from the same file as before"]] : []),
    ],
    { name: "init" },
  );
  control.value = given ?? "default";
  const weights = fileOrFolder("Pretrained weights", "Those that the training began from, such as a base model or another model's download.");
  const hint = "If it began from another model's weights, name them. Whoever they hold is in this model too.";
  return {
    control,
    fields: [field(termFor("init"), control, hint), onlyIf(control, () => control.value === NEW_FILE, weights.fields)],
    isPretrained: () => !["default", "orthogonal"].includes(control.value),
    value: (tell) => (control.value === NEW_FILE ? uploads.idOf(weights.chosen(), tell) : control.value),
  };
}

/**
 * `design` describes the model, by `dataset()`, `architecture()` and `isTrainedHere()`. Call `update()` when that changes.
 * `given` is its present `training`, if it has one.
 */
export function trainingFields(design, { trainers, starts }, uploads, given) {
  const names = [...new Set([...trainers.map((trainer) => trainer.name), given?.trainer].filter(Boolean))];
  const by = select([[RECIPE, "The service, by a recipe"], ...names.map((one) => [one, `The trainer ${one}`])], { name: "trainer" });
  by.value = given?.trainer ?? RECIPE;
  const start = startFields(starts, uploads, given?.init);
  const recipe = recipeFields(design, start.isPretrained, given?.trainer ? null : given);
  const passed = textarea({ name: "arguments", rows: 2 });
  passed.value = asJson(given?.arguments);
  const time = settings({ seconds: real({ hint: "If it was trained elsewhere." }) }, given);
  const isOpaque = () => design.architecture() === "opaque";
  const isRecipe = () => by.value === RECIPE && !isOpaque();
  let startChosen = Boolean(given);
  start.control.addEventListener("input", () => (startChosen = true));
  start.control.addEventListener("change", recipe.update);

  function update() {
    by.options[0].disabled = isOpaque();
    if (isOpaque() && by.value === RECIPE && names.length) by.value = names[0];
    if (!startChosen) start.control.value = design.architecture() === "huggingface" ? NEW_FILE : "default";
    for (const control of [by, start.control]) control.dispatchEvent(new Event("change"));
  }

  async function value(tell) {
    if (isOpaque() && !names.length) throw new Error(NO_TRAINER);
    const own = isRecipe() ? recipe.value() : { trainer: by.value, arguments: jsonIn(passed) };
    return { ...own, ...time.value(), init: await start.value(tell) };
  }

  const fields = [
    names.length > 0 && field(termFor("trainer"), by, "A trainer is a command of your own, which the service's operator has set up."),
    onlyIf(by, () => isOpaque() && !names.length, notice("doubt", NO_TRAINER)),
    onlyIf(by, () => by.value !== RECIPE, field(termFor("arguments"), passed, "As JSON. No purge reads them, so keep personal data out.")),
    start.fields,
    onlyIf(by, isRecipe, recipe.fields),
    more("More of the recipe", onlyIf(by, isRecipe, recipe.further), time.grid("seconds")),
  ];
  update();
  return { fields: h("div.stack", fields), value, update };
}
