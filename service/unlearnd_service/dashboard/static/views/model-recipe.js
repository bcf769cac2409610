// The controls for how a model is trained, and for what it is judged by.

import { h, more } from "../dom.js";
import { METRICS } from "../format.js";
import { field, onlyIf } from "../forms.js";
import { flag, numbers, oneOf, real, settings, text, texts, whole } from "../settings.js";

const STRATEGIES = [
  ["plain", "Plain: a deletion repeats the whole training"],
  ["layered", "Layered: most deletions retrain only the upper layers"],
  ["sisa", "SISA: a deletion retrains one shard of an ensemble"],
  ["recorded", "Recorded: keeps each step, to compare methods on a small model"],
];
const AUGMENTATIONS = [[undefined, "None"], [["crop", "flip"], "Crop and flip"], [["crop"], "Crop"], [["flip"], "Flip"]];
const OWN_FILE = "a file";

function recipeTable(dataset, earlierFile) {
  const among = (path, ...wanted) => (value) => wanted.includes(value(path));
  const [layered, sisa] = [among("strategy.name", "layered"), among("strategy.name", "sisa")];
  const hasLabels = () => dataset().task !== "regression";
  const needed = { required: "" };
  const starts = [["default", "Random"], ["orthogonal", "Random, orthogonal"], [OWN_FILE, "Pretrained, from a file"]];
  return {
    epochs: real({ initial: 20, attributes: needed }),
    lr: real({ initial: 0.001, attributes: needed }),
    batch_size: whole({ initial: 64, attributes: needed }),
    optimizer: oneOf(["adam", "adamw", "sgd", "rmsprop", "adadelta", "muon", "adamax", "nadam", "radam", "adagrad"]),
    schedule: oneOf(["constant", "cosine", "one_cycle", "step", "linear"]),
    warmup_epochs: real(),
    milestones: numbers({ hint: "Epochs after which the rate falls, as in 30, 60." }),
    gamma: real({ attributes: { placeholder: 0.1 } }),
    momentum: real({ attributes: { placeholder: 0.9 }, when: among("optimizer", "sgd") }),
    nesterov: flag({ when: among("optimizer", "sgd") }),
    betas: numbers({ attributes: { placeholder: "0.9, 0.999" }, when: among("optimizer", "adam", "adamw", "adamax", "nadam", "radam") }),
    weight_decay: real(),
    clip_grad_norm: real(),
    loss: oneOf([[undefined, "Squared error"], ["l1", "Absolute error"], ["huber", "Huber"], ["smooth_l1", "Smooth L1"]], { when: () => !hasLabels() }),
    class_weights: numbers({ word: "balanced", hint: "One for each class, or the word balanced.", when: hasLabels }),
    label_smoothing: real({ when: hasLabels }),
    patience: whole({ hint: "Epochs without progress before it stops.", when: among("strategy.name", "plain") }),
    augment: oneOf(AUGMENTATIONS, { when: () => dataset().input_shape.length === 3 }),
    init: oneOf(earlierFile ? [...starts, [earlierFile, "Pretrained, from the same file as before"]] : starts),
    decay_to_init: real({ when: among("init", OWN_FILE, earlierFile) }),
    frozen: texts({ hint: "One on each line." }),
    seconds: real({ hint: "If it was trained elsewhere." }),
    "strategy.name": oneOf(STRATEGIES, { hint: "It decides what an exact deletion costs, and may cost some accuracy." }),
    "strategy.core": real({ hint: "Of the people. By default 0.1, or 0 if pretrained.", when: layered }),
    "strategy.top.layer": text({ hint: "The service chooses what you leave empty.", when: layered }),
    "strategy.top.epochs": whole({ when: layered }),
    "strategy.top.batch_size": whole({ when: layered }),
    "strategy.top.lr": real({ when: layered }),
    "strategy.shards": whole({ initial: 10, when: sisa }),
    "strategy.slices": whole({ initial: 1, when: sisa }),
    "strategy.aggregate": oneOf([["mean", "Their mean"], ["vote", "A vote"]], { when: sisa }),
    "strategy.max_bytes": whole({ hint: "By default the service's limit.", when: among("strategy.name", "recorded") }),
  };
}

/** What the client recorded, and the form has no control for. It stays unless a typed value replaces it. */
function recorded(given, typed) {
  const kept = {
    curve: typed.schedule === "constant" && !typed.warmup_epochs && !typed.milestones,
    momentum_curve: typed.optimizer === given?.optimizer,
    options: typed.optimizer === given?.optimizer,
    loss: `${given?.loss}`.endsWith("cross_entropy"),
    loss_delta: typed.loss === given?.loss,
    pos_weight: !typed.class_weights,
    trained_weights: `${typed.frozen ?? []}` === `${given?.frozen}`,
  };
  const always = ["drop_last", "groups", "decay_biases_and_norms", "gradient_scale", "start", "embedding_std"];
  return Object.fromEntries(Object.entries(given ?? {}).filter(([name]) => kept[name] || always.includes(name)));
}

/** `dataset()` is the model's dataset; call `update()` when that changes. */
export function recipeFields(dataset, uploads, given) {
  const table = recipeTable(dataset, given?.init?.startsWith("file_") && given.init);
  const recipe = settings(table, { ...given, loss: given?.loss === "mse" ? null : given?.loss });
  const pretrained = h("input", { type: "file", required: true });
  const start = recipe.control("init");
  const first = ["epochs", "lr", "batch_size", "optimizer", "schedule"];
  const [strategy, ...itsSettings] = Object.keys(table).filter((path) => path.startsWith("strategy."));
  const rest = Object.keys(table).filter((path) => ![...first, strategy, ...itsSettings, "init", "decay_to_init"].includes(path));

  async function value(tell) {
    const typed = recipe.value();
    if (typed.init === OWN_FILE) typed.init = await uploads.idOf(pretrained, tell);
    if (given?.class_weights_fitted && `${typed.class_weights}` === `${given.class_weights}`) typed.class_weights_fitted = true;
    return { ...recorded(given, typed), ...typed };
  }
  const fields = [
    recipe.grid(...first),
    recipe.field(strategy),
    recipe.grid(...itsSettings),
    more(
      "More of the recipe",
      recipe.grid(...rest),
      recipe.field("init"),
      onlyIf(start, () => start.value === OWN_FILE, field("Pretrained weights", pretrained, "Those that the training began from.")),
      recipe.field("decay_to_init"),
    ),
  ];
  return { fields, value, update: recipe.update };
}

/** The metric and the threshold, of which the dataset's task allows some. */
export function metricFields(dataset, given) {
  const isRegression = () => dataset().task === "regression";
  const hasThreshold = () => !isRegression() && (dataset().task === "multilabel" || dataset().classes.length === 2);
  const judged = settings(
    {
      metric: oneOf(Object.entries(METRICS), { hint: "A deletion protects this figure." }),
      threshold: real({ hint: "The probability from which it says yes.", attributes: { placeholder: 0.5 }, when: hasThreshold }),
    },
    given,
  );
  function update() {
    const metric = judged.control("metric");
    for (const one of metric.options) one.hidden = one.disabled = ["rmse", "mae"].includes(one.value) !== isRegression();
    if (metric.selectedOptions[0]?.disabled ?? true) metric.value = isRegression() ? "rmse" : "accuracy";
    judged.update();
  }
  update();
  return { fields: judged.grid("metric", "threshold"), value: judged.value, update };
}
