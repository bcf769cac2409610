import { getAll, post } from "../api.js";
import { card, fill, go, h, more, page } from "../dom.js";
import { TASKS } from "../format.js";
import { choice, field, form, nameField, nameInput, onlyIf, suggest } from "../forms.js";
import { populationSuggestions } from "../people.js";
import { flag, numbers, oneOf, pairs, settings, text, texts } from "../settings.js";
import { formUploads } from "../uploads.js";
import { prepared } from "./lifecycle.js";

const KINDS = [
  ["table", "A table", "CSV, TSV, Excel, Parquet or JSON Lines."],
  ["folder", "A folder of pictures", "One folder for each class, or train and test folders that hold those."],
  ["archive", "Arrays or an archive", "A NumPy .npz file, or a zip or tar of picture folders."],
];
const FOUND = [undefined, "Find out for me"];
const SEPARATORS = [FOUND, [",", "Comma"], [";", "Semicolon"], ["\t", "Tab"], ["|", "Vertical bar"], [" ", "Space"], [":", "Colon"]];
const UNLABELLED = ["generation", "none"];
const FORMS = [["text", "One text"], ["prompt", "A prompt and its completion"], ["messages", "A conversation"]];
const NEEDED_COLUMN = { list: "columns", required: "" };
const LINE_EACH = "One on each line.";

/** Only suggestions: the service reads the file for itself. */
async function likelyColumns(file) {
  const [header] = (await file.slice(0, 65_536).text()).split(/[\r\n]/);
  if (header.startsWith("{")) return [...new Set([...header.matchAll(/"([^"\\]+)":/g)].map(([, key]) => key))];
  if (/[\0\ufffd]|^\[/.test(header)) return [];
  const splits = [",", ";", "\t", "|"].map((separator) => header.split(separator));
  const names = splits.reduce((most, split) => (split.length > most.length ? split : most));
  return names.map((cell) => cell.trim().replace(/^"(.*)"$/, "$1"));
}

function readOptions(kind, older) {
  const isTable = () => kind.value === "table";
  const hasLabels = (value) => !UNLABELLED.includes(value("task"));
  const generates = (value) => value("task") === "generation";
  const holds = (wanted) => (value) => generates(value) && value("form") === wanted;
  const column = (hint, options) => text({ hint, attributes: { list: "columns" }, ...options });
  const options = settings({
    task: oneOf([FOUND, ...Object.entries(TASKS)]),
    label: column("What the model predicts.", { when: hasLabels }),
    more_labels: texts({ hint: `For a model with several outputs. ${LINE_EACH}`, when: (value) => ["multilabel", "regression"].includes(value("task")) }),
    subject: column("Whose row it is. Needed to forget a person."),
    more_subjects: texts({ hint: `If a row names other people too, such as a recipient. ${LINE_EACH}` }),
    subject_pattern: text({ hint: "If the subject is part of a cell or a path: a regular expression whose group is it." }),
    id: column("Without it, rows are numbered from 0."),
    form: oneOf(FORMS, { when: generates }),
    text: column("For a model that reads text.", { when: (value) => (generates(value) ? holds("text")(value) : isTable()) }),
    second_text: column("For a pair of texts.", { when: (value) => isTable() && !generates(value) && Boolean(value("text")) }),
    prompt: column("The model reads it, and does not learn it.", { when: holds("prompt"), attributes: NEEDED_COLUMN }),
    completion: column("What the model learns to answer.", { when: holds("prompt"), attributes: NEEDED_COLUMN }),
    messages: column("Lists of messages, each with a role and its content.", { when: holds("messages"), attributes: NEEDED_COLUMN }),
    split: column("Holds train, val or test."),
    holdout: flag({ hint: "Only for a model that the service will train." }),
    population: text({ hint: "Whose ids the subjects are, such as customers. By default, the name of the subject column.", attributes: { list: "populations" } }),
    follows: oneOf([[undefined, "None"], ...older.map((one) => [one.id, one.name])], { hint: "It inherits that dataset's deletions of rows and classes too." }),
    classes: texts({ hint: `In the order of the model's outputs. ${LINE_EACH}`, when: hasLabels }),
    label_map: pairs({ hint: "One on each line, as in: yes. = yes", when: hasLabels }),
    columns: texts({ hint: `For a file without a header. ${LINE_EACH}`, when: isTable }),
    ignore: texts({ hint: `No model sees them. ${LINE_EACH}`, when: isTable }),
    types: pairs({ hint: "As in: zip = category. Also number, boolean and date.", when: isTable }),
    missing: texts({ hint: `In place of the usual ones. ${LINE_EACH}`, when: isTable }),
    separator: oneOf(SEPARATORS, { when: isTable }),
    decimal: oneOf([FOUND, [".", "Point"], [",", "Comma"]], { when: isTable }),
    quotes: oneOf([FOUND, [true, "Yes"], [false, "No"]], { when: isTable }),
    encoding: text({ hint: "Such as cp1252.", when: isTable }),
    sheet: text({ when: isTable }),
    inputs: texts({ hint: `Of an .npz file, in order. ${LINE_EACH}`, when: () => kind.value === "archive" }),
    picture_size: numbers({ hint: "Height and width, or one number for both. It makes a table's columns pixels." }),
    channels: oneOf([FOUND, [1, "Grey"], [3, "RGB"]]),
  });
  kind.addEventListener("change", options.update);

  function value() {
    const { form: _, label, more_labels: labels, subject, more_subjects: subjects, text: first, second_text: second, holdout, picture_size: size, ...rest } = options.value();
    return {
      ...rest,
      label: labels ? [label, ...labels].filter(Boolean) : label,
      subject: subjects ? [subject, ...subjects].filter(Boolean) : subject,
      text: second ? [first, second] : first,
      holdout: holdout && "auto",
      picture_size: size?.length === 1 ? size[0] : size,
    };
  }
  return { ...options, value };
}

/** Fills in a language model's columns, if the file has TRL's names for them and no task is chosen. */
function suggestForm(options, names) {
  const found = [["messages"], ["prompt", "completion"]].find((columns) => columns.every((column) => names.includes(column)));
  if (!found || names.includes("label") || options.control("task").value) return;
  options.control("task").value = "generation";
  [options.control("form").value] = found;
  for (const column of found) options.control(column).value ||= column;
  options.update();
}

export async function datasetForm({ signal }) {
  const older = (await getAll("datasets")).filter((dataset) => dataset.status === "ready");
  const kind = choice("What is it?", KINDS);
  const file = h("input", { type: "file", required: true });
  const folder = h("input", { type: "file", required: true, webkitdirectory: true });
  const testFile = h("input", { type: "file" });
  const [title, options, uploads] = [nameInput(), readOptions(kind, older), formUploads(signal)];
  const columns = h("datalist", { id: "columns" });
  const forTables = h("small", "For pictures, these name columns of their metadata table, if they have one.");

  file.addEventListener("change", async () => {
    const [chosen] = file.files;
    if (!chosen) return;
    suggest(title, chosen.name.replace(/\..*/, ""));
    if (/\.(npz|tar|tgz|tar\.gz)$/i.test(chosen.name)) kind.querySelector("[value=archive]").click();
    const names = await likelyColumns(chosen);
    fill(columns, names.map((value) => h("option", { value })));
    suggestForm(options, names);
  });
  folder.addEventListener("change", () => {
    suggest(title, folder.files[0]?.webkitRelativePath.split("/")[0] ?? "");
  });

  async function submit(tell) {
    const body = { name: title.value.trim(), ...options.value() };
    if (kind.value === "table" && !body.label && !UNLABELLED.includes(body.task)) {
      throw Object.assign(new Error("A table needs a `label`, unless `task` says that it has none."), { url: "datasets" });
    }
    body.file = await uploads.idOf(kind.value === "folder" ? folder : file, tell);
    body.test_file = await uploads.idOf(testFile, tell);
    const added = await post("datasets", body);
    folder.value = ""; // a browser lists a folder only when it is chosen, and would miss a correction
    await prepared("dataset", added, signal, tell);
    go(`datasets/${added.id}`);
  }

  const layout = (button) => [
    card(
      null,
      kind,
      onlyIf(kind, () => kind.value !== "folder", field("File", file)),
      onlyIf(kind, () => kind.value === "folder", field("Folder", folder)),
      nameField(title, "dataset", older),
      options.field("task"),
    ),
    card(
      "Columns",
      onlyIf(kind, () => kind.value !== "table", forTables),
      options.field("form"),
      options.grid("label", "more_labels", "prompt", "completion", "messages", "text", "second_text", "subject", "more_subjects", "id", "split"),
      columns,
    ),
    card(
      "Held-out rows",
      h("p.quiet", "A verdict compares the forgotten rows with rows that the model never saw."),
      field("Test file", testFile, "If the data above holds none."),
      options.field("holdout"),
    ),
    card(
      "Earlier deletions",
      h("p.quiet", "Everyone whom a request has excluded from this population stays out of all training on this dataset."),
      options.field("population"),
      populationSuggestions(older),
      options.field("follows"),
    ),
    card(
      null,
      more(
        "How to read the file",
        options.grid("separator", "decimal", "quotes", "encoding", "sheet", "picture_size", "channels", "subject_pattern"),
        options.grid("classes", "label_map", "columns", "ignore", "types", "missing", "inputs"),
      ),
    ),
    button,
  ];
  const heading = { title: "Add a dataset", back: { route: "datasets", label: "Datasets" } };
  return page(heading, h("div.narrow", form("Add the dataset", submit, layout)));
}
