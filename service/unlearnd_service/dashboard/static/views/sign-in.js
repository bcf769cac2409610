import { session } from "../api.js";
import { h, reload } from "../dom.js";
import { field, form, input } from "../forms.js";

const REFUSED = "This key is unknown or revoked. Check it, or ask an admin for a new one.";

export function signIn() {
  const key = input({ type: "password", required: true, "data-focus": true });

  async function submit() {
    const given = key.value.trim();
    if (/[^ -~]/.test(given)) throw new Error(REFUSED); // no header could carry it
    await session.open(given).catch((error) => {
      throw error.status === 401 ? new Error(REFUSED) : error;
    });
    reload();
  }

  const hint = [
    h("code", "unlearnd serve"),
    " keeps the first key in the file ",
    h("code", "api-key"),
    " of its data folder. This tab remembers yours until you close it.",
  ];
  return h(
    "section.card.sign-in",
    h("h1", "Sign in"),
    h("p.quiet", "Remove data from a trained model, and keep the proof."),
    form("Sign in", submit, (button) => [field("API key", key, hint), button], { writes: false }),
  );
}
