// Calls to the service. The key travels in a header, and lasts as long as the tab.

const KEY = "unlearnd-key";
const NO_ANSWER = "The service does not answer. Check that it is running, and try again.";

export class ApiError extends Error {
  constructor(status, detail, problem = {}) {
    super(detail);
    this.status = status;
    this.problem = problem;
  }

  /** Whether the same request may well succeed in a moment. */
  get passing() {
    return [0, 502, 503, 504].includes(this.status);
  }
}

export const session = {
  caller: null,
  /** The names that matched nobody, by their request or job. The service tells them only once. */
  unmatched: new Map(),
  onRefused() {},
  get key() {
    return sessionStorage.getItem(KEY);
  },
  get mayWrite() {
    return this.caller?.role !== "read";
  },
  async open(key) {
    this.caller = await (await request("GET", "whoami", { key })).json();
    sessionStorage.setItem(KEY, key);
  },
  close() {
    this.caller = null;
    this.unmatched.clear();
    sessionStorage.removeItem(KEY);
  },
};

/** A template tag that keeps each value within its segment of a path. */
export function path(parts, ...values) {
  return String.raw(parts, ...values.map(encodeURIComponent));
}

export function refusal(status, body) {
  if (status === 401 && session.caller) session.onRefused();
  try {
    const problem = JSON.parse(body);
    return new ApiError(status, problem.detail, problem);
  } catch {
    return new ApiError(status, `The service answered with the status ${status}.`);
  }
}

export async function request(method, url, { query = {}, key = session.key, ...options } = {}) {
  const given = Object.entries(query)
    .flatMap(([field, values]) => [values].flat().map((value) => [field, value]))
    .filter(([, value]) => (value ?? "") !== "");
  const search = given.length ? `?${new URLSearchParams(given)}` : "";
  const headers = { Authorization: `Bearer ${key}`, ...options.headers };
  let response;
  try {
    response = await fetch(url + search, { ...options, method, headers, cache: "no-store" });
  } catch (error) {
    throw error.name === "AbortError" ? error : new ApiError(0, NO_ANSWER);
  }
  if (!response.ok) throw Object.assign(refusal(response.status, await response.text()), { method, url });
  return response;
}

export async function get(url, query, signal) {
  return (await request("GET", url, { query, signal })).json();
}

/** Null where the thing is gone: a job outlives its model. */
export function getIfThere(url) {
  return get(url).catch((error) => ([404, 410].includes(error.status) ? null : Promise.reject(error)));
}

export async function getAll(url, query = {}) {
  const items = [];
  let cursor = null;
  do {
    const page = await get(url, { ...query, limit: 1000, cursor });
    items.push(...page.items);
    cursor = page.next_cursor;
  } while (cursor);
  return items;
}

// A request whose answer was lost keeps its Idempotency-Key, so that sending it again is safe.
const unanswered = new Map();

export async function post(url, content = {}, signal = undefined) {
  const body = JSON.stringify(content);
  const once = unanswered.get(url + body) ?? crypto.getRandomValues(new Uint32Array(4)).join("-");
  const headers = { "Content-Type": "application/json", "Idempotency-Key": once };
  unanswered.delete(url + body);
  try {
    return await (await request("POST", url, { body, headers, signal })).json();
  } catch (error) {
    if (error.passing) unanswered.set(url + body, once);
    throw error;
  }
}

export async function patch(url, content) {
  const headers = { "Content-Type": "application/json" };
  return (await request("PATCH", url, { body: JSON.stringify(content), headers })).json();
}

export function isOpen(thing) {
  return ["preparing", "queued", "running", "open"].includes(thing.status);
}

export function pause(milliseconds) {
  return new Promise((resolve) => setTimeout(resolve, milliseconds));
}

/** The job once it has ended. Rides out a restart of the service. */
export async function follow(id, signal, onNews) {
  for (;;) {
    try {
      const job = await get(path`jobs/${id}`, { wait: 0.7 }, signal);
      if (!isOpen(job)) return job;
      onNews(job);
    } catch (error) {
      if (!error.passing) throw error;
      onNews(null);
      await pause(1500);
    }
  }
}
