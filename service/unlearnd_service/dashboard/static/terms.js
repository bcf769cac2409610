// What the dashboard calls each field of the API. Its controls and the service's messages both use these.

import { TASKS } from "./format.js";

const DATASET = {
  name: "Name",
  file: "File",
  test_file: "Test file",
  task: "What it predicts",
  label: "Label column",
  more_labels: "Further label columns",
  subject: "Subject column",
  more_subjects: "Further subject columns",
  subject_pattern: "Subject pattern",
  id: "Id column",
  text: "Text column",
  second_text: "Second text column",
  form: "Each row holds",
  prompt: "Prompt column",
  completion: "Completion column",
  messages: "Messages column",
  split: "Split column",
  population: "Population",
  with_requests: "Take the old population's requests along",
  follows: "Newer cut of",
  holdout: "Set some rows aside for me",
  classes: "Class names",
  columns: "Column names",
  ignore: "Columns to leave out",
  types: "Column types",
  missing: "Marks of a missing value",
  label_map: "Labels to rewrite",
  separator: "Separator",
  decimal: "Decimal mark",
  quotes: "Quotes enclose cells",
  encoding: "Text encoding",
  sheet: "Sheet",
  inputs: "Input arrays",
  picture_size: "Picture size",
  channels: "Colours",
};

const MODEL = {
  name: "Name",
  dataset: "Dataset",
  checkpoint: "Checkpoint",
  weights_key: "Weights to take",
  architecture: "Architecture",
  input: "Input",
  metric: "Judged by",
  threshold: "Decision threshold",
  seed: "Seed",
  replaces: "Replaces",
  attest: "Exclusions checked at",
  training: "Training",
};

const TRAINING = {
  trainer: "Trained by",
  arguments: "Its arguments",
  epochs: "Epochs",
  lr: "Learning rate",
  batch_size: "Batch size",
  optimizer: "Optimizer",
  schedule: "Schedule",
  warmup_epochs: "Warm-up epochs",
  milestones: "Milestones",
  gamma: "Factor at a milestone",
  momentum: "Momentum",
  nesterov: "Nesterov momentum",
  betas: "Betas",
  weight_decay: "Weight decay",
  clip_grad_norm: "Largest gradient norm",
  loss: "Loss",
  class_weights: "Class weights",
  label_smoothing: "Label smoothing",
  patience: "Patience",
  augment: "Augmentation",
  gradient_accumulation_steps: "Parts of a batch",
  gradient_checkpointing: "Save memory by computing blocks again",
  lora: "Train a LoRA adapter",
  "lora.r": "Rank",
  "lora.alpha": "Alpha",
  "lora.target_modules": "Adapted layers",
  init: "Starting weights",
  decay_to_init: "Decay towards them",
  frozen: "Frozen layers",
  seconds: "Seconds that it took",
  strategy: "Strategy",
  "strategy.name": "Strategy",
  core: "Share in the core",
  core_from: "Core's first layer",
  core_epochs: "Core's epochs",
  top: "First upper layer",
  "top.layer": "First upper layer",
  "top.epochs": "Upper layers' epochs",
  "top.batch_size": "Upper layers' batch size",
  "top.lr": "Upper layers' rate",
  shards: "Shards",
  slices: "Slices",
  aggregate: "Shards answer by",
  "strategy.max_bytes": "Largest record, in bytes",
};

const PEOPLE = {
  subjects: "Subject ids",
  column: "Its column",
  mentions: "Count the rows that mention",
  policy: "Whom must the result convince?",
  reference: "Reference",
  accept_inconclusive: "Accept an inconclusive check",
  received_at: "Received on",
  due_at: "Due on",
  purge: "Also destroy their stored data",
};

const DELETION = {
  ids: "Row ids",
  where: "Condition",
  algorithm: "Method",
  max_utility_loss: "Most utility to give up",
  ignore_unmatched: "Accept names that the dataset does not hold",
  include_twins: "Also forget exact copies of these rows",
  attention_maps: "Attention maps",
  sample_completions: "Show what the model says now",
};

const WEBHOOK = { url: "Address", events: "Events" };

const only = (terms, names) => Object.fromEntries(names.split(" ").map((field) => [field, terms[field]]));
const OF_ITS_DATASET = only(DATASET, "task label text prompt completion messages subject split holdout follows population with_requests types missing");
const OF_ITS_MODEL = { ...only(MODEL, "training metric weights_key attest"), ...only(TRAINING, "init arguments") };

// The fields that a message may name, by what it is about. Elsewhere `id`, `lr` or `classes` mean other things.
const FIELDS = {
  dataset: DATASET,
  model: { ...OF_ITS_DATASET, ...MODEL, ...TRAINING },
  deletion: { ...OF_ITS_DATASET, ...OF_ITS_MODEL, ...PEOPLE, ...DELETION },
  people: { ...OF_ITS_DATASET, ...OF_ITS_MODEL, ...PEOPLE, ...only(DELETION, "max_utility_loss") },
  webhook: WEBHOOK,
};
const ALL = { ...DATASET, ...MODEL, ...TRAINING, ...PEOPLE, ...DELETION, ...WEBHOOK };

/** The controls that take JSON, by the field that each fills. What lies within one keeps its name. */
export const AS_JSON = { architecture: "Its settings", input: "Input", algorithm: "Its parameters", training: "Further settings" };

/** What the controls call the values that the service's messages suggest. A flag has none. */
export const VALUES = {
  task: TASKS,
  quotes: { true: "Yes", false: "No" },
  decimal: { ".": "Point", ",": "Comma" },
  holdout: null,
  ignore_unmatched: null,
  attention_maps: null,
  sample_completions: null,
};

function deepest(parts, terms) {
  const keys = parts.flatMap((part, n) => [part, parts.slice(Math.max(0, n - 1), n + 1).join(".")]);
  return terms[keys.findLast((key) => Object.hasOwn(terms, key))];
}

/**
 * The control of the field at a path such as `training.strategy.top.lr`, or undefined if it has none.
 *
 * It is `{ label }`, with `within` for a field inside a control that takes JSON. `about` says what
 * the message that names the field is about.
 */
export function controlFor(path, about) {
  const [first, ...rest] = path.split(".");
  const terms = FIELDS[about];
  if (!rest.length) return Object.hasOwn(terms, first) ? { label: terms[first] } : undefined;
  if (first === "training" && Object.hasOwn(TRAINING, rest[0])) return { label: deepest(rest, TRAINING) };
  if (Object.hasOwn(AS_JSON, first)) return { label: AS_JSON[first], within: rest.join(".") };
  const label = deepest([first, ...rest], terms);
  return label && { label };
}

/** The label of a form's own control. */
export const termFor = (path) => deepest(path.split("."), ALL);
