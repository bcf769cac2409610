// The deletion form. What it would remove is shown while it is filled in.

import { get, getAll, path, post, session } from "../api.js";
import { card, confirmed, go, h, link, more, name, notice, page, table } from "../dom.js";
import { classList, count, expected, number } from "../format.js";
import { checkbox, choice, field, form, input, jsonIn, lines, onlyIf, option, select, textarea } from "../forms.js";
import { message, warnings } from "../messages.js";
import { mention } from "../names.js";
import { listFields, unmatchedNotice } from "../people.js";
import { livePreview } from "../preview.js";
import { real, settings } from "../settings.js";
import { AS_JSON, termFor } from "../terms.js";
import { POLICIES } from "./outcomes.js";

const RULES = [
  ["subjects", "People"],
  ["ids", "Rows"],
  ["classes", "Classes"],
  ["where", "A condition"],
];
const UTILITY = "Of the figure that the model is judged by. Past it, the service retrains if it can.";
const MENTIONS = "Such as the person's name. The model can still learn of them from other people's rows. It is not stored.";
const NO_START = "This model has no recipe, so the rows may be among what it learnt in pretraining. Only `outputs` can pass.";
const MOST_CHECKBOXES = 40;
const MOST_LISTED = 10;

const hasClasses = (dataset) => (dataset.task ?? "classification") === "classification";

function ruleFields(model, dataset) {
  const rules = RULES.filter(([rule]) => rule !== "classes" || hasClasses(dataset));
  const by = choice("Forget", rules, ".inline");
  const lists = {
    subjects: listFields(termFor("subjects"), { role: "subject", model }),
    ids: listFields(termFor("ids"), { role: "id", model }),
  };
  const [classes, where] = [textarea(), input({ placeholder: "x0 > 2 and label == 1" }, ".code")];
  const boxes = dataset.classes.length <= MOST_CHECKBOXES && dataset.classes.map((value) => checkbox({ value }));
  const controls = {
    subjects: [lists.subjects.fields, h("small", "This is for one model. To reach all, with a deadline, make a ", link("requests/new", "request"), ".")],
    ids: lists.ids.fields,
    classes: boxes
      ? [h("legend", "Which classes"), h("div.options.inline", boxes.map((box) => option(box, name(box.value))))]
      : field("Class names", classes, "One on each line."),
    where: field("Condition", where, "Over label and the columns. Put a name with spaces in backticks."),
  };
  /** The rule, which is null while it is empty, and what the reader of its list has to say. */
  async function read(signal) {
    const key = by.value;
    if (key === "where") return { rule: where.value.trim() ? { where: where.value } : null, notes: [] };
    const ticked = boxes && boxes.filter((box) => box.checked).map((box) => box.value);
    const { values, warnings: notes = [] } = key === "classes" ? { values: ticked || lines(classes) } : await lists[key].read(signal);
    return { rule: values.length ? { [key]: values } : null, notes };
  }
  return { read, fields: [by, rules.map(([rule]) => onlyIf(by, () => by.value === rule, controls[rule]))] };
}

function methodFields(algorithms) {
  const method = select(algorithms.map((algorithm) => algorithm.name));
  const parameters = textarea({ rows: 2 });
  const [about, takes] = [h("span"), h("span")];
  function describe() {
    const { description, parameters: schema } = algorithms[method.selectedIndex];
    about.textContent = description;
    takes.textContent = `As JSON: ${Object.keys(schema.properties).filter((key) => key !== "name").join(", ")}.`;
  }
  method.addEventListener("change", describe);
  describe();
  return {
    fields: [field("Method", method, about), field(AS_JSON.algorithm, parameters, takes)],
    value: () => ({ ...jsonIn(parameters), name: method.value }),
  };
}

function summary(preview) {
  const classes = Object.entries(preview.by_class).sort(([, a], [, b]) => b - a);
  const columns = [
    ["Class", ([label]) => name(label)],
    ["Rows", ([, rows]) => number(rows), ".number"],
  ];
  const notes = [
    [classes.length - MOST_LISTED, "Further classes"],
    [preview.held_out_rows, "Held-out rows that also match"],
    [preview.already_forgotten, "Already forgotten"],
  ].filter(([value]) => value > 0);
  const { unmatched, retained_twins: twins, carried_rows: carried } = preview;
  return [
    h("p", h("span.figure", number(preview.rows)), ` training ${preview.rows === 1 ? "row" : "rows"} would be forgotten`),
    classes.length > 0 && table(columns, classes.slice(0, MOST_LISTED)),
    notes.length > 0 && h("div", notes.map(([value, what]) => h("small", `${what}: ${number(value)}`))),
    expected(preview.estimate) && h("p", `Expected time: ${expected(preview.estimate).toLowerCase()}.`),
    preview.removed_classes.length > 0 && notice("plain", h("p", "That removes ", classList(preview.removed_classes), ".")),
    carried > 0 && notice("plain", `It also takes along ${count(carried, "row")} of other open requests.`),
    twins > 0 && notice("doubt", `Exact copies of these would stay: ${count(twins, "row")}. Consider forgetting them too.`),
    preview.mentions.map(({ note }) => (note ? notice("doubt", message(note, "deletion")) : h("p", "No row that stays mentions that text."))),
    unmatchedNotice(unmatched.length, unmatched),
  ];
}

function whomItBinds({ rows, binding_rows: binding, removed_classes: classes }) {
  const others = "new ones are trained without them, and the others' next deletion takes them along";
  if (!rows) return "The request is recorded, though no training row is left for it.";
  if (binding === rows) return `It binds every model on this data. These rows stay out of this one for good; ${others}.`;
  if (binding > 0) return `It binds this model. ${number(binding)} of the rows are someone's whole data, and bind every model on this data: ${others}.`;
  return `It binds only this model. Other models on this data keep ${classes.length ? "the class" : "these rows"}, and so does any that you add later.`;
}

/** Says which requests and deletions have this reference already. */
async function earlierUses(reference) {
  if (!reference) return null;
  const { items, requests } = await post("lookup", { reference });
  const ofRequests = new Set(requests.flatMap((request) => request.jobs));
  const uses = [...requests.map((request) => request.id), ...items.map((item) => item.job).filter((job) => !ofRequests.has(job))];
  const first = uses.length > 0 && h("p", "This reference is in use already: ", mention(uses[0]), uses.length > 1 && `, and ${uses.length - 1} more`, ".");
  return first && notice("doubt", first);
}

async function consequences(body, preview) {
  const { carried_rows: carried, unmatched, removed_classes: classes } = preview;
  return [
    classes.length > 0 && h("p", "That removes ", classList(classes), ". The model's later accuracies leave those rows out."),
    h("p", whomItBinds(preview)),
    carried > 0 && h("p", "It also removes the rows of the other requests that wait on this model, which may close them."),
    unmatched.length > 0 && h("p", `${count(unmatched.length, "name")} matched nobody.`),
    await earlierUses(body.reference),
  ];
}

export async function forget({ id }) {
  const [model, algorithms] = await Promise.all([get(path`models/${id}`), getAll("algorithms")]);
  const dataset = await get(path`datasets/${model.dataset}`);
  const isOpaque = model.architecture.name === "opaque";
  const usable = algorithms.filter((one) => (isOpaque ? ["auto", "retrain"].includes(one.name) : one.tasks.includes(dataset.task)));
  const utility = settings({ max_utility_loss: real({ hint: UTILITY, attributes: { placeholder: 0.01 } }) });
  const [what, method] = [ruleFields(id, dataset), methodFields(usable)];
  const policy = choice(termFor("policy"), POLICIES);
  const reference = input({ maxlength: 255 });
  const [unmatched, twins, trial, alone, maps, completions] = Array.from({ length: 6 }, () => checkbox());
  const [generates, mentions] = [dataset.task === "generation", input({ maxlength: 255 })];

  const request = (rule) => ({
    model: id,
    forget: rule,
    ignore_unmatched: unmatched.checked,
    include_twins: twins.checked,
    policy: policy.value,
    algorithm: method.value(),
    reference: reference.value.trim() || undefined,
    promote: !trial.checked,
    batch: alone.checked ? false : undefined,
    attention_maps: maps.checked,
    sample_completions: completions.checked,
    ...utility.value(),
  });

  async function ask(signal) {
    const { rule, notes } = await what.read(signal);
    if (!rule) return h("p.quiet", "Say what to forget, and the rows appear here. Nothing changes until you send the request.");
    const asked = { ...request(rule), ignore_unmatched: true, mentions: mentions.value.trim() || undefined };
    return [warnings(notes), summary(await post("unlearn/preview", asked, signal))];
  }

  async function submit() {
    const body = request((await what.read()).rule);
    if (!body.forget) throw new Error("Say what to forget.");
    const preview = await post("unlearn/preview", body);
    const question = `Forget ${count(preview.rows, "row")}${preview.carried_rows ? `, and ${number(preview.carried_rows)} of other requests` : ""}?`;
    if (body.promote && !(await confirmed(question, await consequences(body, preview), "Forget them"))) return;
    const job = await post("unlearn", body);
    session.unmatched.set(job.id, preview.unmatched);
    go(`jobs/${job.id}`);
  }

  const fields = card(
    null,
    what.fields,
    h(
      "div.options",
      option(unmatched, termFor("ignore_unmatched")),
      option(twins, termFor("include_twins")),
    ),
    dataset.kind === "text" && field(termFor("mentions"), mentions, MENTIONS),
    field("Reference", reference, "Such as a ticket number. It is kept for good, so put no person's name in it."),
    policy,
    generates && !model.training && notice("plain", message(NO_START, "deletion")),
    more(
      "More options",
      option(trial, "Only a trial", "It records no deletion, and leaves the model as it is."),
      option(alone, "Run it alone", "Otherwise it may share a run, and its verdict, with other queued requests."),
      dataset.input_shape.length === 3 &&
        option(maps, termFor("attention_maps"), "The report then shows some of the forgotten pictures, until a purge."),
      generates && option(completions, termFor("sample_completions"), "The report then shows some of the forgotten prompts, until a purge."),
      utility.field("max_utility_loss"),
      method.fields,
    ),
  );
  const layout = (button) => h("div.split", fields, h("div.sticky", card("Preview", livePreview(fields, ask), button)));
  return page(
    { title: "Forget rows", back: { route: `models/${id}`, label: model.name } },
    form("Send the request", submit, layout),
  );
}
