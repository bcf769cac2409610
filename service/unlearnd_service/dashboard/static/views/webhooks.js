// The addresses that are told of events, and how their deliveries go.

import { getAll, path, post, request, session } from "../api.js";
import { badge, card, confirmed, fill, h, name, notice, page } from "../dom.js";
import { count } from "../format.js";
import { action, checkbox, copyButton, feedbackArea, field, form, input, option } from "../forms.js";
import { list } from "../lists.js";
import { termFor } from "../terms.js";

const EVENTS = {
  "request.done": "A request is done",
  "request.needs_attention": "A request needs attention",
  "request.due": "A request's deadline is near",
  "model.updated": "A model has a new version",
  "job.finished": "A job has ended",
};

function deliveries({ disabled, waiting, given_up: givenUp, last_error: error }) {
  const [tone, word] = disabled ? ["bad", "Ended by the receiver"] : error ? ["bad", "Failing"] : ["plain", "Active"];
  return [
    badge(tone, word),
    error && h("small", error),
    waiting > 0 && h("small", `${count(waiting, "event")} waiting`),
    givenUp > 0 && h("small", `${count(givenUp, "event")} never arrived`),
  ];
}

function newWebhook(afterwards) {
  const url = input({ type: "url", required: true, placeholder: "https://" });
  const boxes = Object.keys(EVENTS).map((value) => checkbox({ value, checked: true }));
  const secret = h("div.feedback", { role: "status" });

  async function submit() {
    const events = boxes.filter((box) => box.checked).map((box) => box.value);
    if (!events.length) throw new Error("Tick at least one event.");
    const address = url.value.trim();
    const same = (await getAll("webhooks")).filter((other) => !other.disabled && new URL(other.url).href === new URL(address).href);
    const twice = events.filter((event) => same.some((other) => other.events.includes(event)));
    const repeated = [h("p", "This address has a webhook already. It would be told twice when:"), h("ul.list", twice.map((event) => h("li", EVENTS[event])))];
    if (twice.length && !(await confirmed("Add it a second time?", repeated, "Add it all the same"))) return;
    const made = await post("webhooks", { url: address, events });
    const about = h("p", "It is shown only now. The receiver needs it to check that a message is ours.");
    fill(secret, notice("good", h("b", "Its secret"), about, h("div.row", h("code", made.secret), copyButton("Copy the secret", made.secret))));
    url.value = "";
    await afterwards();
  }
  const events = h("fieldset", h("legend", termFor("events")), h("div.options", boxes.map((box) => option(box, EVENTS[box.value]))));
  const layout = (button) => card("Add a webhook", field(termFor("url"), url, "Its host must be one that the operator has allowed."), events, button, secret);
  return form("Add the webhook", submit, layout);
}

export async function webhooks({ signal }) {
  const feedback = feedbackArea();

  function deleteButton(webhook) {
    async function remove() {
      if (!(await confirmed("Delete this webhook?", h("p", name(webhook.url), " is told nothing more."), "Delete the webhook"))) return;
      await request("DELETE", path`webhooks/${webhook.id}`);
      await rows.refresh();
    }
    return session.mayWrite && action("Delete", feedback, remove, ".slight.danger", webhook.id);
  }

  const columns = [
    ["Address", (webhook) => name(webhook.url)],
    ["Is told when", (webhook) => webhook.events.map((event) => h("small", EVENTS[event] ?? event))],
    ["Deliveries", deliveries],
    ["", deleteButton, ".number"],
  ];
  const rows = await list("webhooks", { columns, stacks: true, signal, empty: () => "No webhooks." });
  return page(
    { title: "Webhooks", about: "Tell a ticket system or a deployment when something happens. No message holds personal data." },
    feedback,
    card(null, rows),
    session.mayWrite && h("div.narrow", newWebhook(rows.refresh)),
  );
}
