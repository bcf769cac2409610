// Why a request needs attention, and the buttons that move it on. Each says first what it will do.

import { getAll, getIfThere, path, post, session } from "../api.js";
import { buttonLink, confirmed, h, link, name, reload } from "../dom.js";
import { count, number } from "../format.js";
import { action, feedbackArea } from "../forms.js";
import { message } from "../messages.js";
import { mention } from "../names.js";
import { requestName } from "./outcomes.js";
import { toTheList } from "./request-names.js";

const MOST_NAMED = 5;
const REPLACE = "Or have your team train it without them, and replace it.";

const theModel = (id) => ["the model ", mention(id)];

// By the attention's code: the reason, and the next step.
const WORDS = {
  nobody_matched: () => [
    "No dataset of the request's population holds any of these people.",
    "Check their ids. If they are right, close the request: you hold nothing on them. If they are wrong, withdraw it and send a new one.",
  ],
  near_match: ({ about, detail }) => [
    [`Another spelling may be the same person: the data has ${count(Number(detail), "id")} like a requested one, but for capitals or leading zeros. See `, mention(about), "."],
    "Check the list to see which names it concerns. Then say whether they are the same people.",
  ],
  inconclusive: ({ model }) => [["The checks could not show that ", theModel(model), " has forgotten them."], `Retrain it from scratch, or accept the result. ${REPLACE}`],
  verdict_failed: ({ model }) => [["The removal failed its checks, so ", theModel(model), " is unchanged."], `The job's page says why. Retrain it from scratch, or try again. ${REPLACE}`],
  job_failed: ({ model }) => [["The job on ", theModel(model), " ended with an error."], "Have the cause settled, then try again."],
  job_cancelled: ({ model }) => [["The job on ", theModel(model), " was cancelled."], "Try again, or withdraw the request."],
  no_recipe: ({ model }) => [
    ["The request asks for training from scratch as the owner did it, and ", theModel(model), " has no recipe that says how."],
    `Have its recipe added, or let the service choose a method. ${REPLACE}`,
  ],
  rows_purged: ({ model }) => [["Their rows are purged, so only its recipe can take them out of ", theModel(model), ", which may hold them."], `Have its recipe added. ${REPLACE}`],
  inherited: ({ model, about }) => [
    ["The model ", mention(about), " descends from ", mention(model, "a deleted model"), ", which was trained on them. The service cannot repeat that chain of trainings without them."],
    "Have each model of the chain given its recipe and its starting weights. Or replace the model with one that does not descend from it.",
  ],
  purge_blocked: ({ about }) => [["The purge is blocked by ", mention(about), "."], "Have that settled, and the purge starts by itself."],
  purge_failed: () => ["The purge did not finish.", "Have the cause settled, then try again."],
};
const HAVE_A_CAUSE = ["job_failed", "inherited", "purge_blocked", "purge_failed"];

const wordsFor = (attention) => WORDS[attention.code]?.(attention) ?? [attention.reason, attention.next_step];

export const reasonFor = (attention) => wordsFor(attention)[0];

function listed(names) {
  const rest = names.length - MOST_NAMED;
  return [names.slice(0, MOST_NAMED).map((one, n) => [n > 0 && ", ", h("b", name(one))]), rest > 0 && ` and ${number(rest)} more`];
}

/** A run on a model removes everyone who waits on it. This names the other requests that it may close. */
export async function othersReached(parts, ownId) {
  const models = new Set(parts.map((part) => part.model));
  const waits = (part) => models.has(part.model) && ["pending", "unverified"].includes(part.outcome);
  const stuck = models.size ? await getAll("requests", { status: "needs_attention" }) : [];
  const others = stuck.filter((other) => other.id !== ownId && other.models.some(waits));
  const purges = others.some((other) => other.purge) && " Those that ask for it then destroy their people's stored data.";
  const closing = `The same run removes everyone else who is waiting, so ${count(others.length, "other request")} may close too: `;
  return others.length > 0 && h("p", closing, listed(others.map(requestName)), ".", purges);
}

const purgeFollows = (request) => request.purge && h("p", h("b", "Once every model is done, their stored data is destroyed for good."));

/** What follows from a new run on those of the request's models that `isChanged` picks. */
async function aRun(request, isChanged = (part) => ["pending", "unverified"].includes(part.outcome)) {
  const parts = request.models.filter(isChanged);
  const changed = parts.length > 0 && h("p", "If that succeeds, ", listed(parts.map((part) => part.name)), " will have a new version to deploy.");
  return [changed, await othersReached(parts, request.id), purgeFollows(request)];
}

const isInUse = (part) => !["retired", "deleted"].includes(part.outcome);

/** Of some models, those that can be trained from scratch, and a sentence about the others. */
export async function withRecipes(parts) {
  const models = await Promise.all(parts.map((part) => getIfThere(path`models/${part.model}`)));
  const without = parts.filter((_, n) => !models[n]?.training);
  const waits = without.length > 0 && h("p", "The request will wait for a recipe for ", listed(without.map((part) => part.name)), ": training from scratch needs one.");
  return [parts.filter((part) => !without.includes(part)), waits];
}

async function fromScratch(request) {
  const isShort = (part) => isInUse(part) && part.rows > 0 && part.policy_met !== "exact" && !part.vouched_by;
  const [retrained, waits] = await withRecipes(request.models.filter(isShort));
  return [
    h("p", "From now on, the request accepts nothing less for any of its models. That can take as long as their first training."),
    waits,
    await aRun(request, (part) => retrained.includes(part)),
  ];
}

// For each button: its label, what it sends, and its dialog's question, text and verb.
const RETRIES = {
  again: ["Try again", {}, "Try again?", async (request) => [h("p", "Whatever fell short runs again, with the same settings."), await aRun(request)], "Try again"],
  retrain: ["Retrain from scratch", { policy: "exact" }, "Retrain from scratch?", fromScratch, "Retrain"],
  choose: [
    "Let the service choose",
    { policy: "weights" },
    "Let the service choose a method?",
    async (request) => [
      h("p", "The request then asks for less of all its models: checks against someone who holds the model's file. That is evidence, and not proof."),
      h("p", "The service may change the present weights, or retrain the model by a short recipe of its own."),
      await aRun(request),
    ],
    "Let it choose",
  ],
  accept: [
    "Accept the result",
    { accept_inconclusive: true },
    "Accept an inconclusive check?",
    (request) => [h("p", "The request can then close without evidence that its models forgot, and its certificate says so."), purgeFollows(request)],
    "Accept it",
  ],
  include: [
    "Same people",
    { near_matches: "include" },
    "Are they the same people?",
    (request) => [
      h("p", "The other spellings are then removed from every model too, and stay out of all later training. This answer is final."),
      purgeFollows(request),
    ],
    "Include them",
  ],
  ignore: [
    "Other people",
    { near_matches: "ignore" },
    "Are they other people?",
    (request) => [h("p", "The rows of the other spellings then stay in the data and in the models. This answer is final."), purgeFollows(request)],
    "Leave them",
  ],
  nothing: [
    "We hold nothing",
    { accept_not_found: true },
    "Close it as “we hold nothing”?",
    ({ population }) => [
      h("p", "The request is then done, with a certificate that no dataset", population && [" of the population ", h("b", name(population))], " holds these ids."),
      h("p", "They stay out of all later training. If a dataset with their rows arrives, the request opens again."),
    ],
    "Close it",
  ],
};

function remedies(request, { code, model, about }, feedback) {
  function retry(kind) {
    const [label, changes, question, consequences, verb] = RETRIES[kind];
    async function send() {
      if (!(await confirmed(question, await consequences(request), verb))) return;
      await post(path`requests/${request.id}/retry`, changes);
      reload();
    }
    return action(label, feedback, send, "", `${label} ${model}`);
  }
  const recipe = buttonLink(`models/${model}/settings`, "Add its recipe");
  const replace = buttonLink(`models/${code === "inherited" ? about : model}/replace`, "Replace the model");
  const byCode = {
    nobody_matched: [retry("nothing"), buttonLink("requests/new", "New request")],
    near_match: [retry("include"), retry("ignore")],
    inconclusive: [retry("retrain"), request.policy !== "exact" && retry("accept"), replace],
    verdict_failed: [retry("retrain"), retry("again"), replace],
    no_recipe: [recipe, retry("choose"), replace],
    rows_purged: [recipe, replace],
    inherited: [replace],
    purge_blocked: [],
  };
  return byCode[code] ?? retry("again");
}

export function step(request, attention) {
  const feedback = feedbackArea();
  const [reason, next] = wordsFor(attention);
  const job = attention.job && link(`jobs/${attention.job}`, "Show the job");
  return h(
    "div.step",
    h("p", reason),
    HAVE_A_CAUSE.includes(attention.code) && attention.detail && message(attention.detail),
    h("div", h("b", "Next step"), h("p", next)),
    h("div.row", attention.code === "near_match" && toTheList(), session.mayWrite && remedies(request, attention, feedback), job),
    feedback,
  );
}
