// The form that adds a model: a new one, a replacement, or a rejected one with corrected settings.

import { get, getAll, path, post, request } from "../api.js";
import { card, confirmed, fill, go, h, link, more, name, notice, page } from "../dom.js";
import { checkbox, choice, field, form, input, nameField, nameInput, onlyIf, option, select, suggest } from "../forms.js";
import { mention } from "../names.js";
import { settings, text, whole } from "../settings.js";
import { termFor } from "../terms.js";
import { fileOrFolder, formUploads } from "../uploads.js";
import { prepared, uploadsOf } from "./lifecycle.js";
import { networkFields } from "./model-network.js";
import { metricFields } from "./model-recipe.js";
import { trainingFields, trainingOffers } from "./model-training.js";

const SOURCES = [
  ["upload", "Upload a checkpoint"],
  ["train", "Train it here"],
];
const ADAPTER = `This is an adapter. Give its base as “${termFor("init")}”, with the recipe that trained it.`;
const WEIGHTS_KEY = "If the file holds several sets of weights: the name of one, such as state_dict_ema.";

/** The owner's statement that the checkpoint was trained without the excluded people. */
function attestationFields(attest) {
  const states = checkbox({ checked: Boolean(attest) });
  const asOf = input({ required: true, value: attest, placeholder: "2026-12-01T09:00:00Z" }, ".code");
  const hint = ["The time that the ", link("exclusions", "exclusion check"), " gave. You state that the training left out everyone who was excluded by then."];
  const fields = [
    option(states, "We left out the excluded people", "Their requests then close on your word, and the certificates name your key."),
    onlyIf(states, () => states.checked, field(termFor("attest"), asOf, hint)),
  ];
  return { fields, value: () => (states.checked ? asOf.value.trim() : undefined) };
}

function likelyArchitecture({ task, kind }, isFolder) {
  if (task === "none") return "opaque";
  return kind === "text" || isFolder ? "huggingface" : "mlp";
}

/** The controls begin as `given` says, which is shaped like a model. */
async function formFor({ given, rejected, signal }) {
  const top = { title: given.replaces ? "Replace a model" : "Add a model", back: { route: "models", label: "Models" } };
  const [datasets, offers] = await Promise.all([getAll("datasets"), trainingOffers()]);
  const ready = datasets.filter((dataset) => dataset.status === "ready");
  if (!ready.length) {
    const first = ["A model needs the data that it was trained on. ", link("datasets/new", "Add a dataset"), " first."];
    return page(top, card(null, h("p.empty", first)));
  }
  const dataset = select(ready.map((one) => [one.id, one.name]));
  dataset.selectedIndex = Math.max(0, ready.findIndex((one) => one.id === given.dataset));
  const [title, uploads, following] = [nameInput({ value: given.name }), formUploads(signal), h("div.feedback")];
  const source = choice("Weights", SOURCES, ".inline");
  if (rejected && !given.checkpoint) source.querySelector("[value=train]").checked = true;
  const isUpload = () => source.value === "upload";
  const network = networkFields(given);
  const design = { dataset: () => ready[dataset.selectedIndex], architecture: () => network.kind.value, isTrainedHere: () => !isUpload() };
  const [training, metric] = [trainingFields(design, offers, uploads, given.training), metricFields(design, given)];
  const trainingKnown = checkbox({ checked: Boolean(given.training) });
  const isOpaque = () => design.architecture() === "opaque";
  const hasTraining = () => !isUpload() || isOpaque() || trainingKnown.checked;
  const attestation = attestationFields(given.attest);
  const options = settings({
    seed: whole({ attributes: { placeholder: 0 }, when: () => !isUpload() }),
    weights_key: text({ hint: WEIGHTS_KEY, when: () => isUpload() && !isOpaque() }),
  });
  const adapter = h("div.feedback");

  function onChoice(files) {
    const [folder] = files[0].webkitRelativePath.split("/");
    suggest(title, folder || files[0].name.replace(/\.[^.]*$/, ""));
    const holds = (wanted) => files.some((file) => file.name === wanted);
    const isAdapter = holds("adapter_config.json");
    network.suggest(likelyArchitecture(design.dataset(), isAdapter || holds("config.json")));
    trainingKnown.checked ||= isAdapter;
    fill(adapter, isAdapter && notice("plain", h("p", ADAPTER)));
  }
  const formats = given.checkpoint ? ["Leave it empty to use ", name(given.checkpoint.name), " again."] : "safetensors, a file that torch saved, or a zip.";
  const checkpoint = fileOrFolder(termFor("checkpoint"), formats, { required: !given.checkpoint, onChoice });

  async function submit(tell) {
    const retires = "The old one then takes no more deletions, and a purge destroys its weights.";
    if (given.replaces && !(await confirmed("Replace the model?", retires, "Replace it"))) return;
    const added = await post("models", {
      replaces: given.replaces,
      attest: isUpload() ? attestation.value() : undefined,
      name: title.value.trim(),
      dataset: dataset.value,
      ...network.value(),
      ...metric.value(),
      ...options.value(),
      training: hasTraining() ? await training.value(tell) : undefined,
      checkpoint: isUpload() ? ((await uploads.idOf(checkpoint.chosen(), tell)) ?? given.checkpoint.id) : undefined,
    });
    fill(following, h("small", "It goes on if you leave. ", link(`models/${added.id}`, "Follow it on its own page")));
    await prepared("model", added, signal, tell).finally(() => fill(following));
    if (rejected) await request("DELETE", path`models/${rejected}`);
    go(`models/${added.id}`);
  }

  const others = offers.models.filter((other) => ![rejected, given.replaces].includes(other.id) && !other.replaced_by);
  const known = option(trainingKnown, "I know how it was trained", "Retraining and baselines need the recipe.");
  const retired = given.replaces && h("p", mention(given.replaces), " is retired once this one is ready. Its open requests pass to this one.");
  const fields = h("div.stack");
  fill(
    fields,
    card(
      null,
      field("Dataset", dataset, "The one that the model was, or will be, trained on."),
      source,
      onlyIf(source, isUpload, checkpoint.fields, adapter, more("More about the checkpoint", options.field("weights_key"), !retired && attestation.fields)),
      nameField(title, "model", others),
      metric.fields,
    ),
    retired && card("The old model", retired, onlyIf(source, isUpload, attestation.fields)),
    card("The network", network.fields),
    card(
      "Training",
      onlyIf(fields, () => isUpload() && !isOpaque(), known),
      onlyIf(fields, hasTraining, training.fields),
      options.grid("seed"),
    ),
  );
  for (const control of [dataset, source, network.kind]) {
    for (const { update } of [training, metric, options]) control.addEventListener("change", update);
  }
  const suggestNetwork = () => network.suggest(likelyArchitecture(design.dataset()));
  dataset.addEventListener("change", suggestNetwork);
  suggestNetwork();
  return page(top, h("div.narrow", form("Add the model", submit, (button) => [fields, following, button])));
}

export const modelForm = ({ id, signal }) => formFor({ given: { dataset: id }, signal });

/** What was fitted on the old model's rows is not carried over. */
export async function replacementModel({ id, signal }) {
  const { name: title, dataset, architecture, input: steps, metric, threshold, training } = await get(path`models/${id}`);
  const weights = training?.class_weights_fitted ? "balanced" : training?.class_weights;
  const recipe = training && { ...training, seconds: null, class_weights: weights, class_weights_fitted: false };
  const given = { name: title, dataset, architecture: { ...architecture, adapter: null }, input: steps.columns ? {} : steps, metric, threshold, training: recipe };
  return formFor({ given: { ...given, replaces: id }, signal });
}

export async function correctedModel({ id, signal }) {
  const model = await get(path`models/${id}`);
  const checkpoint = (await uploadsOf(model)).find((file) => file.id !== model.training?.init);
  return formFor({ given: { ...model, checkpoint }, rejected: model.status === "rejected" && id, signal });
}
