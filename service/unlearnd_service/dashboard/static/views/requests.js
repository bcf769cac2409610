// The first page: people's requests, by deadline.

import { getAll, session } from "../api.js";
import { buttonLink, card, h, link, page } from "../dom.js";
import { count, moment, number } from "../format.js";
import { action, feedbackArea } from "../forms.js";
import { list } from "../lists.js";
import { saveCsv } from "../saving.js";
import { deadline, requestLink, statusOf } from "./outcomes.js";
import { reasonFor } from "./request-steps.js";

const EXPORTED =
  "id reference status received_at due_at finished_at overdue subject_count not_found_count guarantee closed_late accept_not_found reopened".split(" ");

/** A time in UTC may fall on another day than the one that starts or ends the deadline. */
const withDaysAsTyped = (request) => ({ ...request, received_at: request.received_on, due_at: request.due_on });

function people({ subject_count: all, not_found_count: missed }) {
  return [number(all), missed > 0 && h("small", `${number(missed)} not found`)];
}

function status(request) {
  const [first, ...others] = request.attention;
  const why = first && [reasonFor(first), others.length > 0 && ` And ${count(others.length, "more reason")}.`];
  const notes = [why, ...request.warnings, request.guarantee === "attested" && "Attested", request.accept_not_found && "We hold nothing"];
  return [statusOf(request), notes.map((note) => note && h("small", h("p", note)))];
}

const WAITING = [["Request", requestLink], ["Due", deadline], ["Status", status], ["People", people, ".number"]];
const CLOSED = [...WAITING.slice(0, 3), ["Closed", (request) => moment(request.finished_at)], WAITING[3]];

export async function requests({ signal }) {
  const models = await getAll("models");
  const begin = session.mayWrite && !models.length && [" To begin, ", link("datasets/new", "add a dataset"), " and its model."];
  const [waiting, closed] = await Promise.all([
    list("requests", {
      query: () => ({ status: ["open", "needs_attention"], order: "due" }),
      columns: WAITING,
      stacks: true,
      empty: () => ["No request is waiting.", begin],
      onChange: () => closed.refresh(), // what leaves this list shows in that one at once
      signal,
    }),
    list("requests", { query: () => ({ status: ["done", "withdrawn"] }), columns: CLOSED, empty: () => "None yet.", signal }),
  ]);
  const feedback = feedbackArea();

  async function exportAll(tell) {
    tell("Reading the requests");
    saveCsv(EXPORTED, (await getAll("requests")).map(withDaysAsTyped), "requests.csv");
  }

  const actions = [
    action("Export as CSV", feedback, exportAll),
    buttonLink("requests/new", session.mayWrite ? "New request" : "Preview a request", ".primary"),
  ];
  return page(
    { title: "Requests", about: "People who asked to be forgotten. The nearest deadline comes first.", actions },
    feedback,
    card("Waiting", waiting),
    card("Closed", closed),
  );
}
