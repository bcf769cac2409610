// What became of each name of a request. The service keeps no names, so the reader gives them again.

import { path, post } from "../api.js";
import { badge, card, fill, firstOf, h, name, table } from "../dom.js";
import { count, number } from "../format.js";
import { action, feedbackArea, form } from "../forms.js";
import { warnings } from "../messages.js";
import { listFields } from "../people.js";
import { saveCsv } from "../saving.js";
import { termFor } from "../terms.js";
import { OUTCOMES } from "./outcomes.js";

const NAMES_A_CALL = 5000;
const MOST_DRAWN = 100;
const ABOUT = "The service keeps no names. Give it the request's list, or a part of it, to see what has become of each person.";

async function checked(id, subjects) {
  const items = [];
  for (let at = 0; at < subjects.length; at += NAMES_A_CALL) {
    const reply = await post(path`requests/${id}/check`, { subjects: subjects.slice(at, at + NAMES_A_CALL) });
    const near = new Set(reply.near_matches);
    items.push(...reply.items.map((item) => ({ ...item, meaning: OUTCOMES[item.outcome][2], near_match: near.has(item.subject) })));
  }
  return items;
}

function results(request, items) {
  const feedback = feedbackArea();
  const groups = [...Map.groupBy(items, (item) => item.outcome)];
  const totals = [["Outcome", ([outcome]) => [badge(...OUTCOMES[outcome]), h("small", OUTCOMES[outcome][2])]], ["People", ([, some]) => number(some.length), ".number"]];
  const each = [["Person", (item) => name(item.subject)], ["Outcome", (item) => h("div.row", badge(...OUTCOMES[item.outcome]), item.near_match && badge("doubt", "Has a near match"))]];
  const missing = request.subject_count - items.filter((item) => item.outcome !== "not_in_request").length;
  const save = () => saveCsv(["subject", "outcome", "meaning", "near_match"], items, `${request.id}-outcomes.csv`);
  return [
    table(totals, groups),
    missing > 0 && h("p.quiet", `The request also names ${count(missing, "person", "people")} who ${missing === 1 ? "is" : "are"} not in this list.`),
    h("div.row", action("Save the outcomes", feedback, save)),
    feedback,
    firstOf(items, MOST_DRAWN, (some) => table(each, some)),
  ];
}

/** A button that leads down the page to the list. */
export const toTheList = () =>
  h("button", { type: "button", "data-key": "list", onclick: () => document.querySelector("main textarea").focus() }, "Check the list");

/** The element's `refresh()` asks again about the names that it shows. */
export function nameOutcomes(request) {
  const list = listFields(termFor("subjects"), { role: "subject" });
  const answer = h("div.stack");
  let given = null;

  async function refresh() {
    const asked = given;
    const items = asked && (await checked(request.id, asked.values));
    if (asked === given) fill(answer, asked && [warnings(asked.warnings), results(request, items)]);
  }
  async function submit(tell) {
    fill(answer);
    tell("Checking the names");
    given = await list.read();
    if (!given.values.length) throw new Error("Name at least one person.");
    await refresh();
  }
  const element = form("Show each outcome", submit, (button) => [h("p.quiet", ABOUT, request.population && [" The answer is about the population ", name(request.population), "."]), list.fields, button], { writes: false });
  element.addEventListener("input", () => {
    given = null;
    fill(answer);
  });
  return Object.assign(card("Each person's outcome", element, answer), { refresh });
}
