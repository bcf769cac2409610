// The controls for a model's network, and for what is done to a row before it.

import { more } from "../dom.js";
import { asJson, field, jsonIn, onlyIf, select, textarea } from "../forms.js";
import { AS_JSON } from "../terms.js";

const LAYERS = [
  { type: "Flatten" },
  { type: "Linear", in_features: 784, out_features: 128 },
  { type: "ReLU" },
  { type: "Linear", in_features: 128, out_features: 10 },
];
// A title, and settings to begin from.
const ARCHITECTURES = {
  mlp: ["Multi-layer perceptron", '{"hidden": [128]}'],
  sequential: ["Layers in a row (nn.Sequential)", `{"layers": [\n  ${LAYERS.map((l) => JSON.stringify(l)).join(",\n  ")}\n]}`],
  resnet: ["ResNet (torchvision, timm)", '{"depth": 18}'],
  cifar_resnet: ["ResNet for CIFAR", '{"depth": 20}'],
  mnist_cnn: ["Small CNN for MNIST", ""],
  all_cnn: ["All-CNN", ""],
  huggingface: ["Hugging Face (from its saved folder)", ""],
  plugin: ["A plugin that the operator installed", '{"plugin": "", "arguments": {}}'],
  opaque: ["Opaque: only its trainer can run it", ""],
};

/** Each architecture keeps the settings that were typed for it. */
export function networkFields(given = {}) {
  const { name: first = "mlp", ...itsSettings } = given.architecture ?? {};
  const all = Object.hasOwn(ARCHITECTURES, first) ? ARCHITECTURES : { ...ARCHITECTURES, [first]: ["The same traced network"] };
  const typed = new Map(Object.entries(all).map(([kind, [, suggested]]) => [kind, suggested]));
  if (given.architecture) typed.set(first, asJson(itsSettings));
  const kind = select(Object.entries(all).map(([value, [title]]) => [value, title]), { onchange: show });
  const settings = textarea({ oninput: () => typed.set(kind.value, settings.value) });
  const input = textarea({ rows: 2, placeholder: '{"mean": [0.1307], "std": [0.3081]}' });
  function show() {
    settings.value = typed.get(kind.value);
    settings.rows = Math.max(2, settings.value.split("\n").length);
  }
  let isChosen = Boolean(given.architecture);
  kind.addEventListener("input", () => (isChosen = true));
  kind.value = first;
  input.value = asJson(given.input);
  show();
  const isOpaque = () => kind.value === "opaque";
  return {
    kind,
    fields: [
      field("Architecture", kind, "For a class of your own, use the Python client: it traces the network for you."),
      onlyIf(
        kind,
        () => !isOpaque(),
        field(AS_JSON.architecture, settings, "As JSON."),
        more("Preprocessing", field(AS_JSON.input, input, "As JSON: mean, std, resize or, for a table, columns.")),
      ),
    ],
    /** Takes the likely architecture, unless the reader has chosen one. */
    suggest(likely) {
      if (isChosen) return;
      kind.value = likely;
      kind.dispatchEvent(new Event("change", { bubbles: true }));
    },
    value: () => ({ architecture: { name: kind.value, ...jsonIn(settings) }, input: isOpaque() ? undefined : jsonIn(input) }),
  };
}
