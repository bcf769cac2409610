// Reports and the log hold only ids. People know things by their names.

import { getAll } from "./api.js";
import { h, link, name } from "./dom.js";
import { kindOf } from "./format.js";

const ROUTES = { job: "jobs", model: "models", dataset: "datasets" };

/** A function that shows an id by its name, and as a link where it has a page. Jobs are `model`'s. */
export async function mentions(model) {
  const [models, datasets, jobs] = await Promise.all([
    getAll("models"),
    getAll("datasets"),
    model ? getAll("jobs", { model }) : [],
  ]);
  const names = new Map([
    ...[...models, ...datasets].map((thing) => [thing.id, thing.name]),
    ...jobs.filter((job) => job.reference).map((job) => [job.id, `${kindOf(job)} ${job.reference}`]),
  ]);
  return (id) => {
    const route = ROUTES[id.split("_")[0]];
    if (names.has(id)) return link(`${route}/${id}`, h("span", { title: id }, name(names.get(id))));
    return route ? link(`${route}/${id}`, h("code", id)) : h("code", id);
  };
}
