// A request: how far it has come in each model, what it needs from the reader, and its certificate.

import { get, path, post, session } from "../api.js";
import { buttonLink, card, confirmed, facts, h, link, name, notice, page, reload } from "../dom.js";
import { day, moment, number } from "../format.js";
import { action, feedbackArea } from "../forms.js";
import { keepingFocus, watch } from "../lists.js";
import { message } from "../messages.js";
import { unmatchedNotice } from "../people.js";
import { certificateOffer } from "./offers.js";
import { POLICIES, STATUSES, deadline, isUnsettled, modelOutcomes } from "./outcomes.js";

const GUARANTEES = {
  exact: "Exact: the models were trained anew without these people.",
  empirical: "Empirical: checks found no trace of these people, which is evidence and not proof.",
  attested: "Attested: a model's owner states that it was trained without these people. The service has not checked it.",
};
const ACCEPTANCE = [
  "Accept an inconclusive check?",
  "The request then closes without evidence that the model forgot, and its certificate says so.",
  "Accept it",
];
const WEAKER = [
  "Do without retraining?",
  "The result is then checked against someone who holds the model's file. That is evidence, and not proof.",
  "Do without",
];
const SAME_PEOPLE = [
  "Are they the same people?",
  "The rows of the other spellings are then removed too, and destroyed if the request purges. This answer is final.",
  "Include them",
];
const STRANGERS = ["Are they other people?", "The rows of the other spellings then stay in the data and in the models. This answer is final.", "Leave them"];
const WITHDRAWAL = [
  "Withdraw this request?",
  "Models that still hold these people keep them, and later training may use them again. What was removed stays removed.",
  "Withdraw it",
];

/** The buttons that carry out a next step, by the code of its reason. */
function remedies(request, { code, model }, feedback) {
  const retry = (label, changes, question) => {
    async function send() {
      if (question && !(await confirmed(...question))) return;
      await post(path`requests/${request.id}/retry`, changes);
      reload();
    }
    return action(label, feedback, send, "", `${label} ${model}`);
  };
  const [again, retrain] = [retry("Try again", {}), retry("Retrain from scratch", { policy: "exact" })];
  const replace = buttonLink(`models/${model}/replace`, "Replace the model");
  const byCode = {
    nobody_matched: [buttonLink("requests/new", "New request")],
    near_match: [retry("Same people", { near_matches: "include" }, SAME_PEOPLE), retry("Other people", { near_matches: "ignore" }, STRANGERS)],
    inconclusive: [retrain, retry("Accept the result", { accept_inconclusive: true }, ACCEPTANCE), replace],
    verdict_failed: [retrain, again, replace],
    no_recipe: [buttonLink(`models/${model}/settings`, "Add its recipe"), again, retry("Do without retraining", { policy: "weights" }, WEAKER), replace],
    rows_purged: [buttonLink(`models/${model}/settings`, "Add its recipe"), replace],
    inherited: [buttonLink(`models/${model}`, "Show the ancestor"), again],
  };
  return byCode[code] ?? [again];
}

function needs(request, attention) {
  const feedback = feedbackArea();
  const job = attention.job && link(`jobs/${attention.job}`, "Show the job");
  return h(
    "div.step",
    message(attention.reason),
    h("div", h("b", "Next step"), message(attention.next_step)),
    h("div.row", session.mayWrite && remedies(request, attention, feedback), job),
    feedback,
  );
}

function standing(request) {
  const [tone, title] = STATUSES[request.status];
  const meaning = {
    open: "It goes on if you leave this page.",
    done: request.models.some((part) => part.outcome === "unverified")
      ? "An inconclusive check was accepted: there is no evidence that every model forgot."
      : (GUARANTEES[request.guarantee] ?? "No model was trained on these people."),
    withdrawn: "It no longer keeps these people out of any model.",
  }[request.status];
  return notice(tone, h("h2", title), meaning && h("p", meaning), request.attention.map((one) => needs(request, one)));
}

function storedData({ purge, purged_by: job, status }) {
  if (job) return link(`jobs/${job}`, "Purged");
  if (!purge) return "Kept: no purge was asked for";
  return { done: "Nothing was left to purge", withdrawn: "Not purged" }[status] ?? "To be purged";
}

function details(request) {
  const [, convinces] = POLICIES.find(([policy]) => policy === request.policy);
  return card(
    "Details",
    facts([
      ["People", number(request.subject_count)],
      ["Population", request.population && name(request.population)],
      ["Near matches included", request.near_matches.include && number(request.near_matches.include)],
      ["Near matches ignored", request.near_matches.ignore && number(request.near_matches.ignore)],
      ["Received", day(request.received_at)],
      ["Due", deadline(request)],
      ["Closed", moment(request.finished_at)],
      ["Must convince", convinces],
      ["Stored data", storedData(request)],
    ]),
    h("p", link(`audit-log/${request.id}`, "Its entries in the audit log")),
  );
}

function progress(request) {
  const names = session.unmatched.get(request.id);
  const once = names && "Copy or save them now: the service does not keep them.";
  const proof = request.status === "done" && certificateOffer("requests", request.id, "One signed proof, over all its models.");
  const models = request.models.length ? modelOutcomes(request.models) : h("p.quiet", "None was trained on these people.");
  const closed = request.finished_at && h("small", "As things stood when it closed. ", link("lookup", "Lookup"), " shows the present.");
  return [
    unmatchedNotice(request.not_found_count, names, once),
    h("div.split", h("div.stack", card("Models", models, closed), proof && card(null, proof)), details(request)),
  ];
}

export async function request({ id, signal }) {
  const url = path`requests/${id}`;
  let shown = await get(url);
  const [feedback, top, rest] = [feedbackArea(), h("div", { role: "status" }), h("div.stack")];

  async function withdraw() {
    if (!(await confirmed(...WITHDRAWAL))) return;
    await post(`${url}/cancel`);
    reload();
  }
  const button = action("Withdraw", feedback, withdraw, ".danger");

  function draw() {
    button.hidden = !session.mayWrite || !isUnsettled(shown);
    keepingFocus(top, standing(shown));
    keepingFocus(rest, progress(shown));
  }
  async function refresh() {
    const now = await get(url, {}, signal);
    if (JSON.stringify(now) === JSON.stringify(shown)) return;
    shown = now;
    draw();
  }
  draw();
  const outOfDate = watch(refresh, () => shown.status === "open", signal);
  const title = `Request ${shown.reference ?? `of ${day(shown.received_at)}`}`;
  return page({ title, back: { route: "requests", label: "Requests" }, actions: button }, feedback, outOfDate, top, rest);
}
