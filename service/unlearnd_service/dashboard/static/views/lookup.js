// What became of this person, model by model? The id never enters the address bar.

import { getAll, post } from "../api.js";
import { card, facts, fill, h, link, name, notice, page, table } from "../dom.js";
import { moment, outcome, state } from "../format.js";
import { choice, field, form, input, onlyIf } from "../forms.js";
import { mention } from "../names.js";
import { populationField } from "../people.js";
import { OUTCOMES, deadline, modelOutcomes, requestLink, statusOf, storedRows } from "./outcomes.js";

const KINDS = [
  ["subject", "A person's subject id"],
  ["reference", "A request's reference"],
];
const REQUESTS = [["Request", requestLink], ["Due", deadline], ["Status", statusOf]];
const DELETIONS = [
  ["Deletion", (item) => link(`jobs/${item.job}`, item.reference ? name(item.reference) : "Without a reference")],
  ["Model", (item) => mention(item.model)],
  ["Requested", (item) => [moment(item.requested_at), item.deletion === "withdrawn" && h("small", "Withdrawn")]],
];

/** The deletions that were sent to one model, and are no request's. */
function ownDeletions({ items, requests }) {
  const ofRequests = new Set(requests.flatMap((request) => request.jobs));
  return items.filter((item) => !ofRequests.has(item.job));
}

// A job's result speaks of all its rows, so nothing that is said of the person comes from one.
function person(found) {
  const [tone, title, meaning] = OUTCOMES[found.outcome];
  const vouched = found.models.some((part) => part.vouched_by) && " In part, this rests on the word of a model's owner.";
  const deletions = ownDeletions(found);
  return [
    notice(tone, h("h2", title), h("p", meaning, vouched), found.population && h("p", "In the population ", name(found.population), ".")),
    ...found.other_populations.map((other) => notice("doubt", h("p", "The population ", name(other), " still holds this id. It may mean someone else there."))),
    found.near_matches.length > 0 && card("Ids that differ only in letter case or leading zeros", storedRows(found.near_matches)),
    found.models.length > 0 && card("Models", modelOutcomes(found.models)),
    found.datasets.length > 0 && card("Stored data", storedRows(found.datasets)),
    found.requests.length > 0 && card("Requests that name this id", table(REQUESTS, found.requests, { stacks: true })),
    deletions.length > 0 && card("Deletions that concern this id", table(DELETIONS, deletions, { stacks: true })),
  ];
}

function removal(fate, item) {
  if (!fate.removed_by) return item.deletion === "withdrawn" ? "Withdrawn" : "Not carried out yet";
  return h(
    "div.row",
    link(`jobs/${fate.removed_by}`, fate.version === null ? "No change to the model" : `Carried out in version ${fate.version}`),
    moment(fate.removed_at),
    fate.removal_verdict && state(fate.removal_verdict),
  );
}

function deletion(item) {
  const inModel = (fate) => ["Model", [h("div", mention(fate.model)), removal(fate, item)]];
  const held = item.held_in.map((id) => h("div", "Still in the dataset ", mention(id)));
  const purged = item.purged_by && h("div", link(`jobs/${item.purged_by}`, "Purged"), " ", moment(item.purged_at));
  return card(
    link(`jobs/${item.job}`, "Deletion ", name(item.reference)),
    facts([
      ["Requested", h("div.row", moment(item.requested_at), outcome(item))],
      ...[item, ...item.other_models].map(inModel),
      ["Stored rows", purged || held.length ? [purged, held] : "No dataset holds the rows"],
    ]),
  );
}

function ticket(found) {
  const cards = [
    found.requests.length > 0 && card("Requests", table(REQUESTS, found.requests, { stacks: true })),
    ...ownDeletions(found).map(deletion),
  ].filter(Boolean);
  return cards.length ? cards : card(null, h("p.empty", "No request has this reference. It must match exactly, in capitals too."));
}

export async function lookup() {
  const kind = choice("Look up by", KINDS, ".inline");
  const wanted = input({ required: true, pattern: ".*\\S.*" });
  const population = populationField(await getAll("datasets"), "Wherever a request named them");
  const answer = h("div.stack", { role: "status" });
  const isPerson = () => kind.value === "subject";

  async function submit() {
    fill(answer);
    const [draw, within] = isPerson() ? [person, population.value()] : [ticket];
    fill(answer, draw(await post("lookup", { [kind.value]: wanted.value.trim(), population: within })));
  }

  const among = population.field && onlyIf(kind, isPerson, population.field);
  const layout = (button) => card(null, kind, field("Id or reference", wanted), among, button);
  const element = form("Look up", submit, layout, { writes: false });
  element.addEventListener("input", () => fill(answer)); // or it would stand under another's id
  return page(
    { title: "Lookup", about: "What became of this person, model by model? It also answers after a purge." },
    h("div.stack.narrow", element, answer),
  );
}
