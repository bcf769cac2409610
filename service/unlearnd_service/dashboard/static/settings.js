// Controls for the fields of a request, made from a table. An empty control sends nothing.

import { h } from "./dom.js";
import { checkbox, field, input, lines, onlyIf, option, select, textarea } from "./forms.js";
import { termFor } from "./terms.js";

const words = (control) => control.value.split(/[\s,;]+/).filter(Boolean);
const unlessEmpty = (list) => (list.length ? list : undefined);
const complain = (control, fault) => new Error(`“${termFor(control.name)}” ${fault}.`);

// A kind of setting makes its control, and reads and writes its value.
const kind = (make, read, write) => (options = {}) => ({ make, read, write, ...options });
const asText = (control, value) => (control.value = value);
const numeric = (limits) =>
  kind(() => input({ type: "number", ...limits }), (control) => (control.value ? control.valueAsNumber : undefined), asText);

export const real = numeric({ min: 0, step: "any" });
export const whole = numeric({ min: 0, step: 1 });
export const text = kind(input, (control) => (control.value.trim() ? control.value : undefined), asText);
export const flag = kind(checkbox, (control) => control.checked || undefined, (control, on) => (control.checked = on));

/** Numbers in a row, or the one `word` that may stand for them. */
export const numbers = ({ word, ...options } = {}) =>
  kind(
    input,
    (control) => {
      if (control.value.trim() === word) return word;
      const values = words(control).map(Number);
      if (!values.every(Number.isFinite)) throw complain(control, `takes numbers with commas between them${word ? `, or the word ${word}` : ""}`);
      return unlessEmpty(values);
    },
    (control, values) => asText(control, [values].flat().join(", ")),
  )(options);

/** One text on each line, since a name may hold commas. */
export const texts = kind(
  () => textarea({ rows: 2 }),
  (control) => unlessEmpty(lines(control)),
  (control, values) => asText(control, values.join("\n")),
);

/** Names with commas between them, or one pattern. */
export const namesOrPattern = kind(
  input,
  (control) => (/^[\w.\s,]*$/.test(control.value) ? unlessEmpty(words(control)) : control.value.trim()),
  (control, value) => asText(control, [value].flat().join(", ")),
);

/** Lines such as `zip = category`. A name may hold `=` too, so the blanks around it count. */
export const pairs = kind(
  () => textarea({ rows: 2 }),
  (control) => {
    const entries = lines(control).map((line) => line.split(line.includes(" = ") ? " = " : "=").map((side) => side.trim()));
    if (entries.some((entry) => entry.length !== 2)) throw complain(control, "takes one pair on each line, with = between the two");
    return unlessEmpty(entries) && Object.fromEntries(entries);
  },
);

/** A choice is `[value, label]`, or one word for both. Its value may be of any type. */
export function oneOf(choices, options) {
  const all = choices.map((choice) => (Array.isArray(choice) ? choice : [choice, choice]));
  const spelt = (value) => (Array.isArray(value) ? value.toSorted().join() : `${value ?? ""}`);
  return kind(
    () => select(all.map(([value, label]) => [spelt(value), label])),
    (control) => all[control.selectedIndex]?.[0],
    (control, value) => asText(control, spelt(value)),
  )(options);
}

/**
 * The controls for a table of settings by their paths, filled from `given`.
 *
 * A setting's `when(value)` says whether it applies, given `value(path)` of the others. One that
 * does not is hidden, and keeps what was typed.
 */
export function settings(table, given) {
  const controls = new Map();
  const valueOf = (path) => table[path].read(controls.get(path));
  const applies = (path) => table[path].when?.(valueOf) ?? true;
  const changes = new EventTarget();
  const isSet = new Set();

  for (const [path, { make, write, initial, attributes = {} }] of Object.entries(table)) {
    const control = make();
    for (const [key, value] of Object.entries({ name: path, ...attributes })) control.setAttribute(key, value);
    const value = path.split(".").reduce((within, key) => within?.[key], given);
    if (value != null) isSet.add(path);
    if ((value ?? initial) != null) write(control, value ?? initial);
    control.addEventListener("input", () => isSet.add(path));
    control.addEventListener("change", () => changes.dispatchEvent(new Event("change")));
    controls.set(path, control);
  }

  function labelled(path) {
    const [control, { hint, when }] = [controls.get(path), table[path]];
    const shown = control.type === "checkbox" ? option(control, termFor(path), hint) : field(termFor(path), control, hint);
    return when ? onlyIf(changes, () => applies(path), shown) : shown;
  }

  function value() {
    const body = {};
    for (const path of Object.keys(table).filter(applies)) {
      const [keys, found] = [path.split("."), valueOf(path)];
      if (found !== undefined) keys.slice(0, -1).reduce((within, key) => (within[key] ??= {}), body)[keys.at(-1)] = found;
    }
    return body;
  }

  return {
    value,
    control: (path) => controls.get(path),
    field: labelled,
    grid: (...paths) => h("div.fields", paths.map(labelled)),
    /** Fills in those of these values that were neither given nor typed. */
    suggest(values) {
      for (const [path, one] of Object.entries(values)) if (!isSet.has(path)) table[path].write(controls.get(path), one);
    },
    /** Asks each `when` again, after something outside the table has changed. */
    update: () => changes.dispatchEvent(new Event("change")),
  };
}
