// A table over one of the API's lists: it pages, and keeps itself up to date.

import { get, isOpen, pause } from "./api.js";
import { fill, h, table } from "./dom.js";
import { action, feedbackArea } from "./forms.js";

const PAGE = 50;
const BUSY_PAUSE = 1000;
const IDLE_PAUSE = 10_000;

async function newest(url, query, wanted, keep) {
  const items = [];
  let cursor = null;
  do {
    const page = await get(url, { ...query, cursor, limit: Math.min(1000, wanted - items.length) });
    items.push(...(await keep(page.items)));
    cursor = page.next_cursor;
  } while (cursor && items.length < wanted);
  return { items, hasMore: cursor !== null };
}

/** The element's `refresh()` reads the list again, with what `query()` gives by then. `keep` filters a page. */
export async function list(url, { query = () => ({}), keep = (items) => items, columns, empty, stacks, onChange, signal }) {
  const rows = h("div");
  const feedback = feedbackArea();
  const showMore = action("Show more", feedback, () => {
    wanted += PAGE;
    return refresh();
  });
  const footer = h("div", showMore);
  let wanted = PAGE;
  let shown = null;
  let latest = 0;

  async function refresh() {
    const turn = ++latest;
    const { items, hasMore } = await newest(url, query(), wanted, keep);
    if (turn !== latest) return;
    footer.hidden = !hasMore;
    if (JSON.stringify(items) === JSON.stringify(shown)) return;
    const isNews = shown !== null;
    shown = items;
    keepingFocus(rows, items.length ? table(columns, items, { stacks }) : h("p.empty", empty()));
    if (isNews) await onChange?.();
  }

  await refresh();
  const outOfDate = watch(refresh, () => shown.some(isOpen), signal);
  return Object.assign(h("div.stack", outOfDate, rows, feedback, footer), { refresh });
}

/** Calls `refresh` until the reader leaves, more often while `isBusy()`. The element says when it fails. */
export function watch(refresh, isBusy, signal) {
  const feedback = feedbackArea();
  async function again() {
    await pause(isBusy() ? BUSY_PAUSE : IDLE_PAUSE);
    if (signal.aborted) return;
    if (!document.hidden) {
      await refresh().then(
        () => fill(feedback),
        (error) => fill(feedback, h("small", `This may be out of date. ${error.message}`)),
      );
    }
    again();
  }
  again();
  return feedback;
}

/** Replaces the holder's content, and gives the focus back to the same link or button. */
export function keepingFocus(holder, content) {
  const identity = (control) => control.getAttribute("href") ?? control.dataset.key;
  const focused = holder.contains(document.activeElement) && identity(document.activeElement);
  fill(holder, content);
  if (!focused) return;
  const controls = [...holder.querySelectorAll("a, button")];
  controls.find((control) => identity(control) === focused)?.focus({ preventScroll: true });
}
