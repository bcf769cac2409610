import { getAll, post, upload } from "../api.js";
import { card, go, h, link, more, page } from "../dom.js";
import { checkbox, choice, field, form, input, jsonIn, onlyIf, option, select, textarea } from "../forms.js";
import { prepared } from "./lifecycle.js";

const LAYERS = [
  { type: "Flatten" },
  { type: "Linear", in_features: 784, out_features: 128 },
  { type: "ReLU" },
  { type: "Linear", in_features: 128, out_features: 10 },
];
// A title, and settings to begin from.
const ARCHITECTURES = {
  mlp: ["Multi-layer perceptron", '{"hidden": [128]}'],
  sequential: ["Layers in a row (nn.Sequential)", `{"layers": [\n  ${LAYERS.map((l) => JSON.stringify(l)).join(",\n  ")}\n]}`],
  resnet: ["ResNet (torchvision, timm)", '{"depth": 18}'],
  cifar_resnet: ["ResNet for CIFAR", '{"depth": 20}'],
  mnist_cnn: ["Small CNN for MNIST", ""],
  all_cnn: ["All-CNN", ""],
  huggingface: ["Hugging Face (a zip of the saved folder)", ""],
  plugin: ["A plugin that the operator installed", '{"plugin": "", "arguments": {}}'],
};
const SOURCES = [
  ["upload", "Upload a checkpoint"],
  ["train", "Train it here"],
];

function architectureFields() {
  const kind = select(Object.entries(ARCHITECTURES).map(([value, [title]]) => [value, title]));
  const settings = textarea();
  const suggest = () => {
    settings.value = ARCHITECTURES[kind.value][1];
    settings.rows = Math.max(2, settings.value.split("\n").length);
  };
  kind.addEventListener("change", suggest);
  suggest();
  return {
    fields: [
      field("Architecture", kind, "For a class of your own, use the Python client: it traces the network for you."),
      field("Its settings", settings, "As JSON."),
    ],
    value: () => ({ name: kind.value, ...jsonIn(settings) }),
  };
}

function recipeFields() {
  const numeric = (value, step) => input({ type: "number", min: step === 1 ? 1 : 0, step, value, required: true });
  const optimizer = select(["adam", "adamw", "sgd", "rmsprop", "adadelta"]);
  const schedule = select(["constant", "cosine", "one_cycle", "step"]);
  const [epochs, lr, batchSize] = [numeric(20, 1), numeric(0.001, "any"), numeric(64, 1)];
  const further = textarea({ rows: 2, placeholder: '{"weight_decay": 0.0005, "augment": true}' });
  return {
    fields: [
      h(
        "div.fields",
        field("Epochs", epochs),
        field("Learning rate", lr),
        field("Batch size", batchSize),
        field("Optimizer", optimizer),
        field("Schedule", schedule),
      ),
      more("More of the recipe", field("Further recipe fields", further, "As JSON.")),
    ],
    value: () => ({
      optimizer: optimizer.value,
      schedule: schedule.value,
      epochs: epochs.valueAsNumber,
      lr: lr.valueAsNumber,
      batch_size: batchSize.valueAsNumber,
      ...jsonIn(further),
    }),
  };
}

export async function modelForm({ id, signal }) {
  const heading = { title: "Add a model", back: { route: "models", label: "Models" } };
  const ready = (await getAll("datasets")).filter((dataset) => dataset.status === "ready");
  if (!ready.length) {
    const first = ["A model needs the data that it was trained on. ", link("datasets/new", "Add a dataset"), " first."];
    return page(heading, card(null, h("p.empty", first)));
  }
  const dataset = select(ready.map((one) => [one.id, one.name]), { required: true });
  if (id) dataset.value = id;
  const title = input({ required: true, maxlength: 255 });
  const source = choice("Weights", SOURCES, ".inline");
  const checkpoint = h("input", { type: "file", required: true });
  const preprocessing = textarea({ rows: 2, placeholder: '{"mean": [0.1307], "std": [0.3081]}' });
  const [architecture, recipe, recipeKnown] = [architectureFields(), recipeFields(), checkbox()];
  const uploads = () => source.value === "upload";
  const hasRecipe = () => !uploads() || recipeKnown.checked;
  checkpoint.addEventListener("change", () => {
    title.value ||= checkpoint.files[0]?.name.replace(/\.[^.]*$/, "") ?? "";
  });

  async function submit(tell) {
    const added = await post("models", {
      name: title.value,
      dataset: dataset.value,
      architecture: architecture.value(),
      input: jsonIn(preprocessing),
      training: hasRecipe() ? recipe.value() : undefined,
      checkpoint: uploads() ? await upload(checkpoint.files[0], tell) : undefined,
    });
    if (uploads()) await prepared(added, signal, tell); // a training is followed on the model's page
    if (!signal.aborted) go(`models/${added.id}`);
  }

  const known = option(recipeKnown, "I know how it was trained", "Retraining and baselines need the recipe.");
  const fields = h("div.stack");
  fields.append(
    card(
      null,
      field("Dataset", dataset, "The one that the model was, or will be, trained on."),
      source,
      onlyIf(source, uploads, field("Checkpoint", checkpoint, "safetensors, or a state dict that torch saved.")),
      field("Name", title),
    ),
    card(
      "The network",
      architecture.fields,
      more("Preprocessing", field("Input", preprocessing, "As JSON: mean, std, resize or, for a table, columns.")),
    ),
    card("Training", onlyIf(source, uploads, known), onlyIf(fields, hasRecipe, recipe.fields)),
  );
  return page(heading, h("div.narrow", form("Add the model", submit, (button) => [fields, button])));
}
