// Reports, messages and the log hold only ids. People know things by their names.

import { getIfThere, path } from "./api.js";
import { fill, h, link, name } from "./dom.js";
import { day, kindOf } from "./format.js";

const itsName = (thing) => thing.name;

// For each prefix of an id: where the API has the thing, and what to call it.
const KINDS = {
  model: ["models", itsName, "a deleted model"],
  dataset: ["datasets", itsName, "a deleted dataset"],
  file: ["files", itsName, "a destroyed upload"],
  request: ["requests", (request) => `Request ${request.reference ?? `of ${day(request.received_on)}`}`, "an unknown request"],
  job: ["jobs", (job) => `${kindOf(job)} ${job.reference ?? `(${day(job.created_at)})`}`, "an unknown job"],
};

export const ID = new RegExp(`\\b(?:${Object.keys(KINDS).join("|")})_[0-9a-f]{20}\\b`);

const asked = new Map();

export const forgetNames = () => asked.clear();

/** The thing's name, as a link to its page. It is filled in once the service has answered. */
export function mention(id, ifGone) {
  if (!ID.test(id)) return h("code", id);
  const [list, nameOf, gone] = KINDS[id.split("_")[0]];
  if (!asked.has(id)) asked.set(id, getIfThere(path`${list}/${id}`));
  const holder = h("span", { title: id }, "…");
  asked.get(id).then(
    (thing) => fill(holder, thing ? link(list === "files" ? "uploads" : `${list}/${id}`, name(nameOf(thing))) : (ifGone ?? gone)),
    () => fill(holder, h("code", id)),
  );
  return holder;
}
