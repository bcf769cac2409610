// The form that changes a dataset's name or population.

import { get, getAll, patch, path } from "../api.js";
import { card, confirmed, go, h, name, page } from "../dom.js";
import { checkbox, field, form, nameInput, option } from "../forms.js";
import { populationSuggestions } from "../people.js";
import { termFor } from "../terms.js";

export async function datasetSettings({ id }) {
  const [dataset, all] = await Promise.all([get(path`datasets/${id}`), getAll("datasets")]);
  const title = nameInput({ value: dataset.name });
  const population = nameInput({ value: dataset.population, list: "populations" });
  const along = checkbox();

  async function submit() {
    const moved = dataset.population && (population.value.trim() !== dataset.population || along.checked);
    const effect = h("p", "From now on the requests for ", name(population.value), " bind this dataset and its models.");
    if (moved && !(await confirmed("Change the population?", effect, "Change it"))) return;
    const move = moved && { population: population.value.trim(), with_requests: along.checked || undefined };
    await patch(path`datasets/${id}`, { name: title.value.trim(), ...move });
    go(`datasets/${id}`);
  }

  const hint = "Whose ids the subjects are. Give the same name to all datasets in which an id means the same person.";
  const requests = option(along, termFor("with_requests"), "For joining two populations of the same people. A mere renaming does so anyway.");
  const whose = dataset.population && [field(termFor("population"), population, hint), requests, populationSuggestions(all)];
  const heading = { title: "Settings", back: { route: `datasets/${id}`, label: dataset.name } };
  return page(heading, h("div.narrow", form("Save", submit, (button) => card(null, field("Name", title), whose, button))));
}
