// The controls for a model's recipe, and for what it is judged by.

import { fill, h } from "../dom.js";
import { METRICS } from "../format.js";
import { allowOnly, checkbox, field, jsonIn, onlyIf, option, textarea } from "../forms.js";
import { flag, namesOrPattern, numbers, oneOf, real, settings, text, texts, whole } from "../settings.js";
import { AS_JSON, termFor } from "../terms.js";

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
const TASK_METRICS = { regression: ["rmse", "mae"], generation: ["recall", "log_loss"] };
const FROM_SCRATCH = { epochs: 20, lr: 0.001, batch_size: 64, optimizer: "adam", schedule: "constant" };
// The defaults of Hugging Face's Trainer.
const FINE_TUNING = { epochs: 3, lr: 0.00005, batch_size: 8, optimizer: "adamw", schedule: "linear" };
const LORA = ["lora.r", "lora.alpha", "lora.target_modules"];

function recipeTable({ dataset }, isPretrained) {
  const among = (path, ...wanted) => (value) => wanted.includes(value(path));
  const [layered, sisa] = [among("strategy.name", "layered"), among("strategy.name", "sisa")];
  const predicts = (...tasks) => () => tasks.includes(dataset().task);
  const hasLabels = predicts("classification", "multilabel");
  const needed = { required: "" };
  return {
    epochs: real({ attributes: needed }),
    lr: real({ attributes: needed }),
    batch_size: whole({ attributes: needed }),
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
    gradient_accumulation_steps: whole({ hint: "More parts take less memory.", attributes: { placeholder: 1 } }),
    gradient_checkpointing: flag({ when: predicts("generation") }),
    loss: oneOf([[undefined, "Squared error"], ["l1", "Absolute error"], ["huber", "Huber"], ["smooth_l1", "Smooth L1"]], { when: predicts("regression") }),
    class_weights: numbers({ word: "balanced", hint: "One for each class, or the word balanced.", when: hasLabels }),
    label_smoothing: real({ when: hasLabels }),
    patience: whole({ hint: "Epochs without progress before it stops.", when: among("strategy.name", "plain") }),
    augment: oneOf(AUGMENTATIONS, { when: () => dataset().input_shape.length === 3 }),
    decay_to_init: real({ hint: "A penalty for leaving the starting weights.", when: isPretrained }),
    frozen: texts({ hint: "One on each line." }),
    "strategy.name": oneOf(STRATEGIES, { hint: "It decides what an exact deletion costs, and may cost some accuracy." }),
    "strategy.core": real({ hint: "Of the people. With all of these empty, the service fits them.", when: layered }),
    "strategy.core_from": text({ hint: "The lowest layer that the core trains, if pretrained.", when: layered }),
    "strategy.core_epochs": whole({ when: layered }),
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
    lora: false,
  };
  return Object.fromEntries(Object.entries(given ?? {}).filter(([name]) => stays[name] ?? !controlled.has(name)));
}

/** The settings of an adapter that the service is to train. An uploaded one brings its own. */
function loraFields(isOffered, given) {
  const adapts = checkbox({ checked: Boolean(given?.lora) });
  const [r, alpha, layers] = LORA;
  const own = settings(
    {
      [r]: whole({ attributes: { placeholder: 8 } }),
      [alpha]: real({ attributes: { placeholder: 8 } }),
      [layers]: namesOrPattern({ hint: "As in q_proj, v_proj; or all-linear. By default, PEFT's choice." }),
    },
    given,
  );
  const changes = new EventTarget();
  const fields = onlyIf(
    changes,
    isOffered,
    option(adapts, termFor("lora"), "The starting weights are its base, and stay as they are."),
    onlyIf(adapts, () => adapts.checked, own.grid(...LORA)),
  );
  const others = Object.fromEntries(Object.entries(given?.lora ?? {}).filter(([name]) => !LORA.includes(`lora.${name}`)));
  return {
    fields,
    value: () => (isOffered() && adapts.checked ? { ...others, ...own.value().lora } : undefined),
    update: () => changes.dispatchEvent(new Event("change")),
  };
}

/** `design` describes the model, and `isPretrained()` tells of its start. Call `update()` when either changes. */
export function recipeFields(design, isPretrained, given) {
  const table = recipeTable(design, isPretrained);
  const isFineTuned = () => design.architecture() === "huggingface";
  const lora = loraFields(() => isFineTuned() && design.isTrainedHere(), given);
  const recipe = settings(table, { ...given, loss: given?.loss === "mse" ? null : given?.loss });
  const further = textarea({ rows: 2, placeholder: '{"drop_last": true}' });
  const first = ["epochs", "lr", "batch_size", "optimizer", "schedule"];
  const [strategy, ...itsSettings] = Object.keys(table).filter((path) => path.startsWith("strategy."));
  const rest = Object.keys(table).filter((path) => ![...first, strategy, ...itsSettings].includes(path));
  const controlled = new Set(Object.keys(table).map((path) => path.split(".")[0]));

  function value() {
    const typed = recipe.value();
    return { ...recorded(given, typed, controlled), ...typed, lora: lora.value(), ...jsonIn(further) };
  }
  function update() {
    const generates = design.dataset().task === "generation";
    recipe.suggest(isFineTuned() ? FINE_TUNING : FROM_SCRATCH);
    allowOnly(recipe.control(strategy), generates ? ["plain", "sisa"] : STRATEGIES.map(([one]) => one));
    allowOnly(recipe.control("strategy.aggregate"), generates ? ["weights"] : AGGREGATES.map(([one]) => one));
    recipe.update();
    lora.update();
  }
  return {
    fields: [lora.fields, recipe.grid(...first), recipe.field(strategy), recipe.grid(...itsSettings)],
    further: [recipe.grid(...rest), field(AS_JSON.training, further, "As JSON: any field of a recipe that has no control here.")],
    value,
    update,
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
    allowOnly(known.control("metric"), allowed());
    known.update();
    fill(fields, isOpaque() ? own : usual);
  }
  update();
  const value = () => (isOpaque() ? { metric: "none", ...reported.value() } : known.value());
  return { fields, value, update };
}
