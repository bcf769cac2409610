import { getAll, post, upload } from "../api.js";
import { card, fill, go, h, more, page } from "../dom.js";
import { checkbox, choice, field, form, input, jsonIn, onlyIf, option, select, textarea } from "../forms.js";
import { tarOf } from "../tar.js";
import { prepared } from "./lifecycle.js";

const KINDS = [
  ["table", "A table", "CSV, TSV, Excel, Parquet or JSON Lines, with a column of labels."],
  ["folder", "A folder of pictures", "One folder for each class, or train and test folders that hold those."],
  ["archive", "Arrays or an archive", "A NumPy .npz file, or a zip or tar of picture folders."],
];
const COLUMNS = {
  label: ["Label column", "What the model predicts."],
  subject: ["Subject column", "Whose row it is. Needed to forget a person."],
  id: ["Id column", "Without it, rows are numbered from 0."],
  text: ["Text column", "For a text classifier."],
  split: ["Split column", "Holds train, val or test."],
};

/** Only suggestions: the service reads the file for itself. */
async function likelyColumns(file) {
  const [header] = (await file.slice(0, 65_536).text()).split(/[\r\n]/);
  if (/[\0\ufffd]|^[{[]/.test(header)) return [];
  const splits = [",", ";", "\t", "|"].map((separator) => header.split(separator));
  const names = splits.reduce((most, split) => (split.length > most.length ? split : most));
  return names.map((cell) => cell.trim().replace(/^"(.*)"$/, "$1"));
}

export async function datasetForm({ signal }) {
  const older = (await getAll("datasets")).filter((dataset) => dataset.status === "ready");
  const kind = choice("What is it?", KINDS);
  const file = h("input", { type: "file", required: true });
  const folder = h("input", { type: "file", required: true, webkitdirectory: true });
  const testFile = h("input", { type: "file" });
  const title = input({ required: true, maxlength: 255 });
  const suggestions = h("datalist", { id: "columns" });
  const columns = Object.keys(COLUMNS).map((role) => [role, input({ list: "columns", required: role === "label" })]);
  const holdout = checkbox();
  const follows = select([["", "None"], ...older.map((dataset) => [dataset.id, dataset.name])]);
  const further = textarea({ placeholder: '{"columns": ["age", "job", "income"], "ignore": ["job"]}' });
  let packed = null;

  file.addEventListener("change", async () => {
    const [chosen] = file.files;
    if (!chosen) return;
    title.value ||= chosen.name.replace(/\..*/, "");
    if (/\.(npz|tar|tgz|tar\.gz)$/i.test(chosen.name)) kind.querySelector("[value=archive]").click();
    fill(suggestions, (await likelyColumns(chosen)).map((value) => h("option", { value })));
  });
  folder.addEventListener("change", () => {
    packed = folder.files.length ? tarOf([...folder.files]) : null;
    title.value ||= packed?.name.replace(/\.tar$/, "") ?? "";
  });

  async function submit(tell) {
    const named = kind.value === "table" ? columns.filter(([, control]) => control.value) : [];
    const body = {
      name: title.value,
      holdout: holdout.checked ? "auto" : undefined,
      follows: follows.value || undefined,
      ...Object.fromEntries(named.map(([role, control]) => [role, control.value])),
      ...jsonIn(further),
      file: await upload(kind.value === "folder" ? packed : file.files[0], tell),
      test_file: testFile.files[0] && (await upload(testFile.files[0], tell)),
    };
    const added = await post("datasets", body);
    await prepared(added, signal, tell);
    go(`datasets/${added.id}`);
  }

  const roles = columns.map(([role, control]) => field(COLUMNS[role][0], control, COLUMNS[role][1]));
  const layout = (button) => [
    card(
      null,
      kind,
      onlyIf(kind, () => kind.value !== "folder", field("File", file)),
      onlyIf(kind, () => kind.value === "folder", field("Folder", folder)),
      field("Name", title),
      onlyIf(kind, () => kind.value === "table", h("div.fields", roles), suggestions),
    ),
    card(
      "Held-out rows",
      h("p.quiet", "A verdict compares the forgotten rows with rows that the model never saw."),
      field("Test file", testFile, "If the data above holds none."),
      option(holdout, "Set some rows aside for me", "Only for a model that the service will train."),
    ),
    card(
      null,
      field("Newer cut of", follows, "It inherits that dataset's deletions, so that nobody comes back."),
      more(
        "More options",
        field("Further options", further, "As JSON: any field of POST /datasets, such as classes, types or sheet."),
      ),
    ),
    button,
  ];
  const heading = { title: "Add a dataset", back: { route: "datasets", label: "Datasets" } };
  return page(heading, h("div.narrow", form("Add the dataset", submit, layout)));
}
