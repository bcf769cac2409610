// A request: how far it has come, what the service holds of its people now, and its certificates.

import { get, getAll, path, post, session } from "../api.js";
import { card, confirmed, facts, h, link, name, notice, page, reload } from "../dom.js";
import { day, moment, number } from "../format.js";
import { action, feedbackArea } from "../forms.js";
import { keepingFocus, watch } from "../lists.js";
import { unmatchedNotice } from "../people.js";
import { download, save } from "../saving.js";
import { termFor } from "../terms.js";
import { certificateOffer } from "./offers.js";
import { POLICIES, STATUSES, deadline, isUnsettled, lateness, modelOutcomes, storedRows } from "./outcomes.js";
import { nameOutcomes, toTheList } from "./request-names.js";
import { step } from "./request-steps.js";

const GUARANTEES = {
  exact: "Exact: the models were trained anew without these people.",
  empirical: "Empirical: checks found no trace of these people, which is evidence and not proof.",
  attested: "Attested: a model's owner states that it was trained without these people. The service has not checked it.",
};
const WITHDRAWAL = [
  "Withdraw this request?",
  "It closes without a certificate, and this cannot be undone. Models that still hold these people keep them, and later training may use them again. What was removed stays removed.",
  "Withdraw it",
];

function result({ accept_not_found: holdsNothing, models, guarantee }) {
  if (holdsNothing) return "We hold nothing: no dataset of the request's population has any of these ids. They stay out of all later training.";
  if (models.some((part) => part.outcome === "unverified")) return "An inconclusive check was accepted: there is no evidence that every model forgot.";
  const isUntouched = models.every((part) => part.outcome === "not_trained_on");
  return GUARANTEES[guarantee] ?? (isUntouched ? "No model was trained on these people." : "The models that held these people are replaced or deleted.");
}

const signedAt = (certificate) => JSON.parse(atob(certificate.payload)).predicate.finished_at;

function reopening(request, signed) {
  const first = signedAt(signed.at(-1));
  const when = new Date(first) <= new Date(request.due_at) ? ", in time" : "";
  return `It was first done on ${day(first)}${when}, and opened again because a model or data with these people turned up.`;
}

function standing({ request, signed }) {
  const [tone, title] = STATUSES[request.status];
  const meaning = {
    open: request.warnings.length ? request.warnings : "It goes on if you leave this page.",
    done: result(request),
    withdrawn: "It no longer keeps these people out of any model.",
  }[request.status];
  const sentences = [
    meaning,
    request.closed_late && `It closed ${lateness(request)}.`,
    request.reopened > 0 && reopening(request, signed),
  ];
  return notice(
    request.warnings.length ? "doubt" : tone,
    h("h2", title),
    sentences.flat().map((sentence) => sentence && h("p", name(sentence))),
    request.attention.map((one) => step(request, one)),
  );
}

function storedData(request, { datasets, purges }) {
  const isStored = datasets.some((held) => held.training_rows + held.held_out_rows > 0);
  const next =
    request.purge && isUnsettled(request)
      ? "They are destroyed once every model is done."
      : `To destroy them, send a new request with “${termFor("purge")}”.`;
  return card(
    "Stored data",
    datasets.length ? storedRows(datasets) : h("p.quiet", "No dataset stores rows of these people."),
    isStored && h("small", next),
    purges.length > 0 && h("div.row", purges.map((job, n) => link(`jobs/${job}`, purges.length > 1 ? `Show purge ${n + 1}` : "Show the purge"))),
  );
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
      ["Received", day(request.received_on)],
      ["Due", deadline(request)],
      ["Closed", moment(request.finished_at)],
      ["Must convince", convinces],
    ]),
    h("p", link(`audit-log/${request.id}`, "Its entries in the audit log")),
  );
}

function earlierCertificate(id, certificate, number) {
  const feedback = feedbackArea();
  const file = () => save(new Blob([JSON.stringify(certificate)], { type: "application/json" }), `${id}-certificate-${number}.json`);
  const key = download("public-key", `public-key-${number}.pem`, { keyid: certificate.signatures[0].keyid });
  const buttons = [action(`Download certificate ${number}`, feedback, file, ".slight"), action(`Public key ${number}`, feedback, key, ".slight")];
  return [moment(signedAt(certificate)), h("div.row", buttons), feedback];
}

function certificates({ id, status, reopened, accept_not_found: holdsNothing }, signed) {
  const about = holdsNothing ? "A signed statement that nobody matched." : "One signed proof, over all its models.";
  const earlier = signed.toReversed().slice(0, reopened).map((one, n) => earlierCertificate(id, one, n + 1));
  const content = [
    status === "done" && certificateOffer("requests", id, about),
    reopened > 0 && h("div.field", h("b", "Earlier certificates"), h("small", "Each speaks only of the models and the data of its day."), earlier),
  ];
  return content.some(Boolean) && card(null, content);
}

function progress({ request, holdings, signed }) {
  const names = session.unmatched.get(request.id);
  const stillUnmatched = names?.length === request.not_found_count ? names : null;
  const models = holdings.models.length ? modelOutcomes(holdings.models) : h("p.quiet", "None was trained on these people.");
  const isAnswered = request.accept_not_found || request.attention.some(({ code }) => code === "nobody_matched");
  return [
    (stillUnmatched || !isAnswered) && unmatchedNotice(request.not_found_count, stillUnmatched, null, h("div", toTheList())),
    h("div.split", h("div.stack", card("Models", models), storedData(request, holdings)), h("div.stack", details(request), certificates(request, signed))),
  ];
}

export async function request({ id, signal }) {
  const url = path`requests/${id}`;
  async function read(before) {
    const request = await get(url, {}, signal);
    if (request.status === "open" && JSON.stringify(request) === JSON.stringify(before?.request)) return before;
    const [holdings, signed] = await Promise.all([get(`${url}/holdings`, {}, signal), request.reopened ? getAll(`${url}/certificates`) : []]);
    return { request, holdings, signed };
  }
  let shown = await read();
  const [feedback, top, rest] = [feedbackArea(), h("div", { role: "status" }), h("div.stack")];
  const names = nameOutcomes(shown.request);

  async function withdraw() {
    if (!(await confirmed(...WITHDRAWAL))) return;
    await post(`${url}/cancel`);
    reload();
  }
  const button = action("Withdraw", feedback, withdraw, ".danger");

  function draw() {
    button.hidden = !session.mayWrite || !isUnsettled(shown.request);
    keepingFocus(top, standing(shown));
    keepingFocus(rest, progress(shown));
  }
  async function refresh() {
    const now = await read(shown);
    if (JSON.stringify(now) === JSON.stringify(shown)) return;
    shown = now;
    draw();
    await names.refresh();
  }
  draw();
  const outOfDate = watch(refresh, () => shown.request.status === "open", signal);
  const title = `Request ${shown.request.reference ?? `of ${day(shown.request.received_on)}`}`;
  return page({ title, back: { route: "requests", label: "Requests" }, actions: button }, feedback, outOfDate, top, rest, names);
}
