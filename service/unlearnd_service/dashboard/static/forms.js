// Labelled controls, and buttons that show their own progress and errors.

import { session } from "./api.js";
import { fill, h, notice, progress } from "./dom.js";
import { failure } from "./messages.js";

let made = 0;

export const input = (attributes = {}, style = "") =>
  h(`input${style}`, { type: "text", autocomplete: "off", spellcheck: "false", ...attributes });

export const nameInput = (attributes = {}) =>
  input({ required: true, maxlength: 255, pattern: ".*\\S.*", title: "A name needs more than blanks.", ...attributes });

export const textarea = (attributes = {}) =>
  h("textarea.code", { rows: 3, spellcheck: "false", autocomplete: "off", ...attributes });

/** The field for a new thing's name. It says so while one of the `others` has that name too. */
export function nameField(control, noun, others) {
  const note = h("small.note", { role: "status" });
  function update() {
    const isTaken = others.some((other) => other.name === control.value.trim());
    note.textContent = isTaken ? `Another ${noun} has this name already.` : "";
  }
  control.addEventListener("input", update);
  update();
  const element = field("Name", control);
  element.append(note);
  return element;
}

/** Fills an empty control, as if it had been typed in. */
export function suggest(control, text) {
  control.value ||= text;
  control.dispatchEvent(new Event("input"));
}

/** An option is `[value, label]`, or one word for both. */
export function select(options, attributes = {}) {
  const pairs = options.map((option) => (Array.isArray(option) ? option : [option, option]));
  return h("select", attributes, pairs.map(([value, label]) => h("option", { value }, label)));
}

/** Hides a select's other options. If one of those was chosen, the first of `values` takes its place. */
export function allowOnly(control, values) {
  for (const one of control.options) one.hidden = one.disabled = !values.includes(one.value);
  if (!values.includes(control.value)) [control.value] = values;
}

export function field(label, control, hint) {
  control.id = `field-${made++}`;
  if (hint) control.setAttribute("aria-describedby", `${control.id}-hint`);
  return h(
    "div.field",
    h("label", { for: control.id }, label),
    control,
    hint && h("small", { id: `${control.id}-hint` }, hint),
  );
}

export const checkbox = (attributes = {}) => h("input", { type: "checkbox", ...attributes });

export const option = (control, label, hint) =>
  h("label.option", control, h("span", label, hint && h("small", hint)));

/** Radio buttons from `[value, label, hint]`. The first is chosen; `.value` is the choice. */
export function choice(legend, options, style = "") {
  const group = `choice-${made++}`;
  const radios = options.map(([value, label, hint], n) =>
    option(h("input", { type: "radio", name: group, value, checked: n === 0 }), label, hint),
  );
  const fieldset = h("fieldset", h("legend", legend), h(`div.options${style}`, radios));
  return Object.defineProperty(fieldset, "value", {
    get: () => fieldset.querySelector(":checked").value,
  });
}

/** Shows the controls only while `wanted()`. Hidden, they are disabled, and block no form. */
export function onlyIf(control, wanted, ...content) {
  const group = h("fieldset.stack", content);
  const update = () => (group.hidden = group.disabled = !wanted());
  control.addEventListener("change", update);
  update();
  return group;
}

export const lines = (control) => control.value.split("\n").map((line) => line.trim()).filter(Boolean);

/** An object as a control for JSON shows it: on one line, and without what is null. */
export function asJson(object) {
  const given = Object.entries(object ?? {}).filter(([, value]) => value !== null);
  return given.length ? `{${given.map(([key, value]) => `${JSON.stringify(key)}: ${JSON.stringify(value)}`).join(", ")}}` : "";
}

export function jsonIn(control) {
  if (!control.value.trim()) return undefined;
  const what = `“${control.labels[0].textContent}”`;
  let value;
  try {
    value = JSON.parse(control.value);
  } catch (error) {
    throw new Error(`${what} is not valid JSON: ${error.message}.`);
  }
  if (value?.constructor !== Object) throw new Error(`${what} must be a JSON object, in braces.`);
  return value;
}

export const feedbackArea = () => h("div.feedback", { role: "status" });

// The button is not disabled, because that would take the keyboard's focus from it.
async function run(button, feedback, work) {
  if (button.ariaDisabled === "true") return;
  button.ariaDisabled = "true";
  fill(feedback);
  const tell = (label, fraction) => fill(feedback, h("small", label), progress(label, fraction));
  try {
    await work(tell);
    fill(feedback);
  } catch (error) {
    if (error.name === "AbortError") return;
    fill(feedback, failure(error)).scrollIntoView({ block: "nearest" });
  } finally {
    button.ariaDisabled = null;
  }
}

/** `work` is given a function with which to tell its progress. By `key`, a list finds the button again. */
export function action(label, feedback, work, style = "", key = null) {
  const button = h(`button${style}`, { type: "button", "data-key": key }, label);
  button.addEventListener("click", () => run(button, feedback, work));
  return button;
}

/** Null where the browser keeps its clipboard closed, as it does without TLS. */
export function copyButton(label, text) {
  const feedback = feedbackArea();
  async function copy() {
    await navigator.clipboard.writeText(text);
    done.textContent = "Copied";
  }
  const done = h("small", { role: "status" });
  return navigator.clipboard ? [action(label, feedback, copy, ".slight", label), done, feedback] : null;
}

/** `layout(submit)` places the button, with its feedback, among the fields. */
export function form(label, work, layout, { writes = true } = {}) {
  const refused = writes && !session.mayWrite;
  const button = h("button.primary", { disabled: refused }, label);
  const feedback = feedbackArea();
  const onsubmit = (event) => {
    event.preventDefault();
    run(button, feedback, work);
  };
  const submit = [feedback, h("div.row", button)];
  const element = h(
    "form.stack",
    { onsubmit },
    refused && notice("plain", "This key can only read. To send this form, sign in with a key that can write."),
    layout(submit),
  );
  // A browser cannot point at a wrong control that is folded away.
  element.addEventListener("invalid", (event) => event.target.closest("details")?.setAttribute("open", ""), true);
  return element;
}
