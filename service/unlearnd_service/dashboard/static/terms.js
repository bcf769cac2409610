// What the dashboard calls each field of the API. Its controls and the service's messages both use these.

const TERMS = {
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

  dataset: "Dataset",
  checkpoint: "Checkpoint",
  architecture: "Architecture",
  input: "Input",
  metric: "Judged by",
  threshold: "Decision threshold",
  seed: "Seed",
  replaces: "Replaces",
  attest: "Exclusions checked at",

  training: "Training",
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
  init: "Starting weights",
  decay_to_init: "Decay towards them",
  frozen: "Frozen layers",
  seconds: "Seconds that it took",
  strategy: "Strategy",
  "strategy.name": "Strategy",
  core: "Share in the core",
  "top.layer": "First upper layer",
  "top.epochs": "Upper layers' epochs",
  "top.batch_size": "Upper layers' batch size",
  "top.lr": "Upper layers' rate",
  shards: "Shards",
  slices: "Slices",
  aggregate: "Shards answer by",
  "strategy.max_bytes": "Largest record, in bytes",

  subjects: "Subject ids",
  ids: "Row ids",
  column: "Its column",
  policy: "Whom must the result convince?",
  where: "Condition",
  reference: "Reference",
  algorithm: "Method",
  max_utility_loss: "Most utility to give up",
  ignore_unmatched: "Accept names that the dataset does not hold",
  include_twins: "Also forget exact copies of these rows",
  attention_maps: "Attention maps",
  accept_inconclusive: "Accept an inconclusive check",
  received_at: "Received on",
  due_at: "Due on",
  purge: "Also destroy their stored data",
  url: "Address",
  events: "Events",
};

// These are typed as JSON, so what lies within them keeps its name.
const TYPED_WHOLE = ["architecture", "input", "algorithm"];

/** The label of the field at a path such as `training.strategy.top.lr`, or undefined. */
export function termFor(path) {
  const parts = path.split(".").filter((part) => !/^\d+$/.test(part));
  if (TYPED_WHOLE.includes(parts[0])) return TERMS[parts[0]];
  const known = [parts.slice(-2).join("."), parts.at(-1)].find((key) => Object.hasOwn(TERMS, key));
  return TERMS[known];
}

/** For a field within one that is typed as JSON: its path there. */
export function pathWithin(path) {
  const [first, ...rest] = path.split(".");
  return TYPED_WHOLE.includes(first) ? rest.join(".") : "";
}
