// What to do about a job that failed, or whose verdict is not good enough.

import { path, post, session } from "../api.js";
import { buttonLink, confirmed, go, h } from "../dom.js";
import { action, feedbackArea } from "../forms.js";

const RETRAINING = [
  "Retrain from scratch?",
  "The model is trained anew without these rows, and without those of its other open requests, which may then close. " +
    "That can take as long as its first training.",
  "Retrain it",
];

function forDeletion(job, model, report, feedback) {
  function retry(label, changes, question, style) {
    async function send() {
      if (!question || (await confirmed(...question))) go(`jobs/${(await post(path`jobs/${job.id}/retry`, changes)).id}`);
    }
    return action(label, feedback, send, style);
  }
  const settings = (label) => buttonLink(`models/${model.id}/settings`, label, ".primary");
  const source = model.training?.trainer ? "trainer's arguments" : "recipe";
  const again = retry("Try again", {}, null, "");
  if (!report) return ["Settle the cause, then send the same rows again. The service then chooses the method.", again];
  if (!model.training) return ["Retraining settles it. That needs the recipe that made the model; add it, and come back here.", settings("Add its recipe")];
  // A short retraining is one too, and a whole one may still pass.
  if (report.from_scratch && (report.algorithm.fraction ?? 1) === 1) {
    return [`A whole retraining gave a worse model. Correct its ${source}, then send the same rows again.`, settings(`Correct its ${source}`), again];
  }
  return ["A model that never saw the rows settles it.", retry("Retrain from scratch", { policy: "exact" }, RETRAINING, ".primary")];
}

/** A sentence and its buttons, or nothing where no step is needed. */
function advice(job, model, report, feedback) {
  const failed = job.status === "failed" || job.verdict === "failed";
  if (job.request) return failed && ["Its request says what is needed.", buttonLink(`requests/${job.request}`, "Go to the request", ".primary")];
  if (job.kind === "dataset") return failed && ["Correct the file or its settings.", buttonLink("datasets/new", "Add the dataset again", ".primary")];
  if (!model || model.replaced_by) return null;
  const onModel = (text, page, label) => [text, buttonLink(`models/${model.id}/${page}`, label, ".primary")];
  if (job.kind === "model") return model.status === "rejected" && onModel("The model was not added.", "correct", "Correct its settings");
  if (job.kind === "purge") return failed && onModel("Nothing more is destroyed until you confirm a new dry run.", "purge", "Purge again");
  if (model.recipe_check?.job === job.id) return failed && onModel("This trial checked the model's recipe.", "settings", "Correct its recipe");
  if (!job.deletion) return failed && job.kind === "unlearn" && onModel("Try another method, or other parameters.", "forget", "Make another trial");
  const isUnsure = job.verdict === "inconclusive" && job.version === model.head;
  return (isUnsure || (failed && job.deletion === "pending")) && forDeletion(job, model, report, feedback);
}

export function nextStep(job, model, report) {
  const feedback = feedbackArea();
  const [text, ...buttons] = (session.mayWrite && advice(job, model, report, feedback)) || [];
  return text && h("div.step", h("div", h("b", "Next step"), h("p", text)), h("div.row", buttons), feedback);
}
