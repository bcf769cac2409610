// A new request. Who matched, and in which models, is shown while it is filled in.

import { get, getAll, post, session } from "../api.js";
import { card, confirmed, firstOf, go, h, more, name, notice, page, table } from "../dom.js";
import { count, day, number } from "../format.js";
import { checkbox, choice, field, form, input, option } from "../forms.js";
import { warnings } from "../messages.js";
import { listFields, nameList, populationField, unmatchedNotice } from "../people.js";
import { livePreview } from "../preview.js";
import { termFor } from "../terms.js";
import { POLICIES } from "./outcomes.js";
import { othersReached, withRecipes } from "./request-steps.js";

const USUAL_DAYS = 30;
const PURGE = "Their rows, and the uploads and older versions that hold them. This cannot be undone.";

/** A date control's value, for the day that is so many days after `date` where the reader is. */
function dayAfter(date, days) {
  return new Date(Date.UTC(date.getFullYear(), date.getMonth(), date.getDate() + days)).toISOString().slice(0, 10);
}

/** The last second of a day where the reader is, with its zone, so that the service knows the day. */
function endOf(date) {
  const minutes = -Math.round(new Date(`${date}T23:59:59`).getTimezoneOffset());
  const offset = new Date(60_000 * Math.abs(minutes)).toISOString().slice(11, 16);
  return `${date}T23:59:59${minutes < 0 ? "-" : "+"}${offset}`;
}

function dateFields() {
  const today = dayAfter(new Date(), 0);
  const received = input({ type: "date", required: true, value: today, min: "1971-01-01", max: today });
  const due = input({ type: "date", required: true, value: dayAfter(new Date(), USUAL_DAYS), min: today, max: "2998-12-31" });
  let chosen = false;
  due.addEventListener("input", () => (chosen = true));
  received.addEventListener("input", () => {
    due.min = received.value;
    if (!chosen && received.validity.valid) due.value = dayAfter(new Date(`${received.value}T12:00`), USUAL_DAYS);
  });
  return {
    fields: h("div.fields", field(termFor("received_at"), received), field(termFor("due_at"), due)),
    value: () => ({ received_at: received.value, due_at: endOf(due.value) }),
  };
}

function whereIs({ models, datasets }) {
  const holding = models.filter((model) => model.rows > 0);
  if (holding.length) return holding.map((model) => h("div", name(model.name), `: ${count(model.rows, "row")}`));
  return datasets.some((held) => held.training_rows + held.held_out_rows > 0) ? "In the data, but in no model" : "Already purged";
}

function summary({ people, models, not_found: unknown, near_matches: near }) {
  const missed = new Set(unknown);
  const matched = people.filter((person) => !missed.has(person.subject));
  const byModel = [["Model", (model) => name(model.name)], ["Rows to remove", (model) => number(model.rows), ".number"]];
  const byPerson = [["Person", (person) => name(person.subject)], ["Found in", whereIs]];
  return [
    h("p", h("span.figure", number(matched.length)), ` of ${count(matched.length + missed.size, "person", "people")} matched`),
    unmatchedNotice(missed.size, unknown, "Check them for typing errors. As they stand, they are only kept out of later training."),
    near.length > 0 && notice("doubt", h("b", "Another id differs from these only in letter case or leading zeros"), nameList("Names with a near match", near, "near-matches")),
    models.length > 0 && table(byModel, models),
    matched.length > 0 && firstOf(matched, 8, (some) => table(byPerson, some)),
  ];
}

async function consequences(body, { models, not_found: unknown, near_matches: near }) {
  const holding = models.filter((model) => model.rows > 0);
  const [reached, waits] = body.policy === "exact" ? await withRecipes(holding) : [holding];
  const [others, { items: namesakes }] = await Promise.all([
    othersReached(reached),
    body.reference ? get("requests", { reference: body.reference, limit: 1 }) : { items: [] },
  ]);
  return [
    h("p", reached.length ? `They are removed from ${count(reached.length, "model")}, and` : holding.length ? "They" : "No model holds them. They", " stay out of all later training."),
    reached.length > 0 && h("p", "A model may be retrained for that, and then has a new version to deploy."),
    waits,
    others,
    unknown.length > 0 && h("p", `${count(unknown.length, "name")} matched nobody.`),
    near.length > 0 && h("p", `For ${count(near.length, "name")}, you will be asked whether another spelling is the same person.`),
    namesakes.map((other) => notice("doubt", `A request of ${day(other.received_on)} has this reference already. This will be another one.`)),
    body.purge && h("p", h("b", "Their stored data is then destroyed for good.")),
  ];
}

export async function requestForm() {
  const list = listFields(termFor("subjects"), { role: "subject" });
  const population = populationField(await getAll("datasets"), "Choose one", { required: true });
  const [reference, dates] = [input({ maxlength: 255 }), dateFields()];
  const policy = choice(termFor("policy"), POLICIES);
  const [purge, inconclusive] = [checkbox(), checkbox()];
  const who = h("div.stack", population.field, list.fields);

  async function people(signal) {
    const { values: subjects, warnings: notes } = await list.read(signal);
    const asked = { subjects, population: population.value(), policy: policy.value };
    return { asked, notes, preview: subjects.length > 0 && (await post("requests/preview", asked, signal)) };
  }
  async function ask(signal) {
    const { notes, preview } = await people(signal);
    return preview ? [warnings(notes), summary(preview)] : h("p.quiet", "Who matched appears here. Nothing changes until you send the request.");
  }
  async function submit() {
    const { asked, preview } = await people();
    if (!preview) throw new Error("Name at least one person.");
    const body = {
      ...asked,
      ...dates.value(),
      reference: reference.value.trim() || undefined,
      purge: purge.checked,
      accept_inconclusive: inconclusive.checked,
    };
    const question = `Forget ${count(asked.subjects.length, "person", "people")}?`;
    if (!(await confirmed(question, await consequences(body, preview), "Forget them"))) return;
    const sent = await post("requests", body);
    session.unmatched.set(sent.id, sent.not_found);
    go(`requests/${sent.id}`);
  }

  const fields = [
    who,
    field(termFor("reference"), reference, "Your ticket's number. It is kept for good, so put no person's name in it."),
    dates.fields,
    option(purge, termFor("purge"), PURGE),
    more("More options", policy, option(inconclusive, termFor("accept_inconclusive"), "The request then closes even if a check cannot tell whether a model forgot.")),
  ];
  const layout = (button) => h("div.split", card(null, fields, button), card("Who matched", livePreview(who, ask)));
  return page({ title: "New request", back: { route: "requests", label: "Requests" } }, form("Send the request", submit, layout));
}
