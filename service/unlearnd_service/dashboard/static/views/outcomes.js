// The words for a request's state, and for what became of people in each model.

import { badge, h, link, name, table } from "../dom.js";
import { count, day, moment, number } from "../format.js";
import { mention } from "../names.js";

const DAY_MS = 86_400_000;
const SOON_DAYS = 7;

// A tone, a label, and what it means for one person.
export const OUTCOMES = {
  removed: ["good", "Removed", "No current model holds this person."],
  unverified: ["doubt", "Not verified", "Their rows were removed, but the check could not tell whether the model has forgotten them."],
  partly_removed: ["doubt", "Partly removed", "Only some of their rows were removed. A model still holds the others."],
  pending: ["doubt", "Not removed yet", "Their removal was requested, and a model still holds them."],
  not_trained_on: ["plain", "Not trained on", "Their rows were found, but no model was trained on them."],
  not_found: ["plain", "Not found", "No dataset has this id, so nothing was removed."],
  not_requested: ["plain", "Not requested", "This person is in the data, and no standing request asks for their removal."],
  not_in_request: ["plain", "Not in this request", "The request does not name this id."],
  retired: ["plain", "Model replaced"],
  deleted: ["plain", "Model deleted"],
};
export const STATUSES = {
  open: ["busy", "In progress"],
  needs_attention: ["doubt", "Needs attention"],
  done: ["good", "Done"],
  withdrawn: ["plain", "Withdrawn"],
};
export const POLICIES = [
  ["weights", "Someone who holds the model's file", "The usual choice."],
  ["outputs", "Someone who can only query the model", "It can be quicker, but the file may still hold them."],
  ["exact", "Anyone: retrain it from scratch", "Certain, and up to as slow as the first training."],
];
const HOLDS_AGAINST = {
  exact: "Retrained without them",
  weights: "Checked against someone who holds its file",
  outputs: "Checked only against someone who queries it",
};

export const isUnsettled = (request) => ["open", "needs_attention"].includes(request.status);

export const statusOf = (request) => badge(...STATUSES[request.status]);

export const requestName = (request) => request.reference ?? `Request of ${day(request.received_on)}`;

export const requestLink = (request) => link(`requests/${request.id}`, name(requestName(request)));

/** Days that have begun since the deadline. They are the same for readers in any time zone. */
const daysOver = (request, time) => Math.ceil((new Date(time) - new Date(request.due_at)) / DAY_MS);

export const lateness = (request) => `${count(daysOver(request, request.finished_at), "day")} late`;

function timeLeft(request) {
  if (request.closed_late) return badge("bad", `Closed ${lateness(request)}`);
  if (!isUnsettled(request)) return null;
  const days = Math.round((new Date(`${request.due_on}T00:00`) - new Date().setHours(0, 0, 0, 0)) / DAY_MS);
  if (request.overdue) return badge("bad", days < 0 ? `${count(-days, "day")} overdue` : "Overdue");
  return badge(days <= SOON_DAYS ? "doubt" : "plain", days > 0 ? `${count(days, "day")} left` : "Today");
}

/** The due day as it was typed, with the time that is left or was overrun. */
export const deadline = (request) =>
  h("div.row", h("time", { datetime: request.due_on, title: `Until ${request.due_at}` }, day(request.due_on)), timeLeft(request));

function stillStored({ training_rows: training, held_out_rows: heldOut, purged }) {
  const left = [training > 0 && count(training, "training row"), heldOut > 0 && count(heldOut, "held-out row")].filter(Boolean);
  if (!left.length) return purged ? "Purged: none is left" : "None";
  return `${left.join(" and ")} still stored${purged ? ". Others were purged" : ""}`;
}

export const storedRows = (datasets) =>
  table([["Dataset", (held) => link(`datasets/${held.dataset}`, name(held.name))], ["Their rows", stillStored]], datasets);

function evidence(part) {
  const { vouched_by: vouched, removed_by: removal, version } = part;
  const job = removal ?? part.job;
  return [
    job && h("div", link(`jobs/${job}`, removal && version ? `Since version ${version}` : "Its job")),
    part.removed_at && h("small", moment(part.removed_at)),
    vouched
      ? h("small", "On the word of ", name(vouched.key_name), ". The service has not checked it.")
      : part.policy_met && h("small", HOLDS_AGAINST[part.policy_met]),
    part.replaced_by && h("small", "Replaced by ", mention(part.replaced_by)),
  ];
}

function result(part) {
  const older = part.weights_stored && ["removed", "unverified", "retired"].includes(part.outcome);
  return [badge(...OUTCOMES[part.outcome]), older && h("small", "Older weights that hold them are still stored.")];
}

export function modelOutcomes(parts) {
  const columns = [
    ["Model", (part) => (part.name === null ? "A deleted model" : link(`models/${part.model}`, name(part.name)))],
    ["Outcome", result],
    ["Rows removed", (part) => part.rows > 0 && `${number(part.removed_rows)} of ${number(part.rows)}`],
    ["Evidence", evidence],
  ];
  return table(columns, parts, { stacks: true });
}
