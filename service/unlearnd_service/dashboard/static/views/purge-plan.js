// What a purge destroys, or would, and what stands in its way.

import { facts, firstOf, h, notice } from "../dom.js";
import { count } from "../format.js";
import { message } from "../messages.js";
import { mention } from "../names.js";

function each(things, draw) {
  return things.length > 0 && firstOf(things, 5, (some) => h("div", some.map((thing) => h("div", draw(thing)))));
}

export function purgePlan({ dry_run: dryRun, requests, skipped, blockers, destroyed, kept }) {
  const item = ({ id, reason }) => h("li", mention(id), message(reason));
  const reasons = (title, entries) => [h("b", title), firstOf(entries, 10, (some) => h("ul.list", some.map(item)))];
  const { inits = [], stages = [], unknown_files: unknown = [] } = destroyed;
  const goes = facts([
    ["For the requests", each(requests, mention)],
    ["Rows", each(destroyed.datasets, ({ id, rows }) => [`${count(rows, "row")} of `, mention(id)])],
    ["Uploaded files", each(destroyed.files.filter((id) => !inits.includes(id)), mention)],
    ["Starts of training (init)", each(inits, mention)],
    ["Versions", each(destroyed.versions, ({ model, version }) => [`Version ${version} of `, mention(model)])],
    ["Outputs of jobs", each(destroyed.job_outputs, mention)],
    ["Baselines", destroyed.baselines.length > 0 && count(destroyed.baselines.length, "model")],
    ["Saved states", destroyed.states?.length > 0 && count(destroyed.states.length, "file")],
    ["Replayed stages", stages.length > 0 && count(stages.length, "model")],
    ["Files unknown to the database", each(unknown, (key) => h("code", key))],
  ]);
  return [
    blockers.length > 0 && notice("bad", reasons("A purge is blocked until these are settled", blockers)),
    goes.hasChildNodes()
      ? [h("h2", dryRun ? "A purge would destroy" : "Destroyed"), goes]
      : notice("plain", "There is nothing to purge."),
    skipped.length > 0 && notice("doubt", reasons("The rows of these requests stay", skipped)),
    kept.length > 0 && notice("doubt", reasons("These may hold the rows too, and are left alone", kept)),
  ];
}
