// The controls for a model's recipe, and for what it is judged by.

import { fill, h } from "../dom.js";
import { METRICS } from "../format.js";
import { field, jsonIn, textarea } from "../forms.js";
import { flag, numbers, oneOf, real, settings, text, texts, whole } from "../settings.js";
import { AS_JSON } from "../terms.js";

const STRATEGIES = [
  ["plain", "Plain: a deletion repeats the whole training"],
  ["layered", "Layered: most deletions retrain only the upper layers"],
  ["sisa", "SISA: a deletion retrains one shard"],
  ["recorded", "Recorded: keeps each step, to compare methods on a small model"],
];
const AGGREGATES = [["mean", "Their mean"], ["vote", "A vote"], ["weights", "Their mean weights"]];
const AUGMENTATIONS = [[undefined, "None"], [["crop", "flip"], "Crop and flip"], [["crop"], "Crop"], [["flip"], "Flip"]];
const OF_LABELS = ["accuracy", "balanced_accuracy", "auc", "f1", "log_loss"];
// Each task's metrics, with its default first.
const TASK_METRICS = { regression: ["rmse", "mae"] };

function recipeTable(dataset, isPretrained) {
  const among = (path, ...wanted) => (value) => wanted.includes(value(path));
  const [layered, sisa] = [among("strategy.name", "layered"), among("strategy.name", "sisa")];
  const hasLabels = () => dataset().task !== "regression";
  const needed = { required: "" };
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
    decay_to_init: real({ hint: "A penalty for leaving the starting weights.", when: isPretrained }),
    frozen: texts({ hint: "One on each line." }),
    "strategy.name": oneOf(STRATEGIES, { hint: "It decides what an exact deletion costs, and may cost some accuracy." }),
    "strategy.core": real({ hint: "Of the people. By default 0.1, or 0 if pretrained.", when: layered }),
    "strategy.top.layer": text({ hint: "The service chooses what you leave empty.", when: layered }),
    "strategy.top.epochs": whole({ when: layered }),
    "strategy.top.batch_size": whole({ when: layered }),
    "strategy.top.lr": real({ when: layered }),
    "strategy.shards": whole({ initial: 10, when: sisa }),
    "strategy.slices": whole({ initial: 1, when: sisa }),
    "strategy.aggregate": oneOf(AGGREGATES, { hint: "Mean weights make one ordinary model, and need pretrained ones.", when: sisa }),
    "strategy.max_bytes": whole({ hint: "By default the service's limit.", when: among("strategy.name", "recorded") }),
  };
}

/** The settings without a control, as the client records them. Each stays unless a typed value replaces it. */
function recorded(given, typed, controlled) {
  const stays = {
    curve: typed.schedule === "constant" && !typed.warmup_epochs && !typed.milestones,
    momentum_curve: typed.optimizer === given?.optimizer,
    options: typed.optimizer === given?.optimizer,
    loss: `${given?.loss}`.endsWith("cross_entropy"),
    loss_delta: typed.loss === given?.loss,
    pos_weight: !typed.class_weights,
    class_weights_fitted: `${typed.class_weights}` === `${given?.class_weights}`,
    trained_weights: `${typed.frozen ?? []}` === `${given?.frozen}`,
    seconds: false,
  };
  return Object.fromEntries(Object.entries(given ?? {}).filter(([name]) => stays[name] ?? !controlled.has(name)));
}

/** `dataset()` is the model's dataset, and `isPretrained()` tells of its start. Call `update()` when either changes. */
export function recipeFields(dataset, isPretrained, given) {
  const table = recipeTable(dataset, isPretrained);
  const recipe = settings(table, { ...given, loss: given?.loss === "mse" ? null : given?.loss });
  const further = textarea({ rows: 2, placeholder: '{"drop_last": true}' });
  const first = ["epochs", "lr", "batch_size", "optimizer", "schedule"];
  const [strategy, ...itsSettings] = Object.keys(table).filter((path) => path.startsWith("strategy."));
  const rest = Object.keys(table).filter((path) => ![...first, strategy, ...itsSettings].includes(path));
  const controlled = new Set(Object.keys(table).map((path) => path.split(".")[0]));

  function value() {
    const typed = recipe.value();
    return { ...recorded(given, typed, controlled), ...typed, ...jsonIn(further) };
  }
  return {
    fields: [recipe.grid(...first), recipe.field(strategy), recipe.grid(...itsSettings)],
    further: [recipe.grid(...rest), field(AS_JSON.training, further, "As JSON: any field of a recipe that has no control here.")],
    value,
    update: recipe.update,
  };
}

/** The metric and the threshold, of which the dataset's task allows some. An opaque model names its own metric. */
export function metricFields(design, given) {
  const isOpaque = () => design.architecture() === "opaque";
  const allowed = () => TASK_METRICS[design.dataset().task] ?? OF_LABELS;
  const isYesOrNo = ({ task, classes }) => task === "multilabel" || (task === "classification" && classes.length === 2);
  const known = settings(
    {
      metric: oneOf(Object.entries(METRICS), { hint: "A deletion protects this figure." }),
      threshold: real({ hint: "The probability from which it says yes.", attributes: { placeholder: 0.5 }, when: () => isYesOrNo(design.dataset()) }),
    },
    given,
  );
  const hint = "An entry of its trainer's metrics.json, where more is better. A deletion protects it.";
  const reported = settings({ metric: text({ hint }) }, isOpaque() && given.metric !== "none" ? given : null);
  const [fields, usual, own] = [h("div"), known.grid("metric", "threshold"), reported.field("metric")];
  function update() {
    const metric = known.control("metric");
    for (const one of metric.options) one.hidden = one.disabled = !allowed().includes(one.value);
    if (metric.selectedOptions[0]?.disabled ?? true) [metric.value] = allowed();
    known.update();
    fill(fields, isOpaque() ? own : usual);
  }
  update();
  const value = () => (isOpaque() ? { metric: "none", ...reported.value() } : known.value());
  return { fields, value, update };
}
