// Calls to the service. The key travels in a header, and lasts as long as the tab.

const KEY = "unlearnd-key";
const NO_ANSWER = "The service does not answer. Check that it is running, and try again.";

export class ApiError extends Error {
  constructor(status, detail) {
    super(detail);
    this.status = status;
  }

  /** Whether the same request may well succeed in a moment. */
  get passing() {
    return [0, 502, 503, 504].includes(this.status);
  }
}

export const session = {
  caller: null,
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
    sessionStorage.removeItem(KEY);
  },
};

/** A template tag that keeps each value within its segment of a path. */
export function path(parts, ...values) {
  return String.raw(parts, ...values.map(encodeURIComponent));
}

function refusal(status, body) {
  if (status === 401 && session.caller) session.onRefused();
  try {
    return new ApiError(status, JSON.parse(body).detail);
  } catch {
    return new ApiError(status, `The service answered with the status ${status}.`);
  }
}

export async function request(method, url, { query = {}, key = session.key, ...options } = {}) {
  const given = Object.entries(query).filter(([, value]) => (value ?? "") !== "");
  const search = given.length ? `?${new URLSearchParams(given)}` : "";
  const headers = { Authorization: `Bearer ${key}`, ...options.headers };
  let response;
  try {
    response = await fetch(url + search, { ...options, method, headers, cache: "no-store" });
  } catch (error) {
    throw error.name === "AbortError" ? error : new ApiError(0, NO_ANSWER);
  }
  if (!response.ok) throw refusal(response.status, await response.text());
  return response;
}

export async function get(url, query, signal) {
  return (await request("GET", url, { query, signal })).json();
}

/** Null where the thing is gone: a job outlives its model. */
export function getIfThere(url) {
  return get(url).catch((error) => (error.status === 404 ? null : Promise.reject(error)));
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

const uploaded = new WeakMap();

/** The file's id. A form that is corrected and sent again does not upload it twice. */
export async function upload(file, onProgress) {
  if (!uploaded.has(file)) uploaded.set(file, await transfer(file, onProgress));
  return uploaded.get(file);
}

// fetch does not tell how much of a body has gone.
function transfer(file, onProgress) {
  return new Promise((resolve, reject) => {
    const call = new XMLHttpRequest();
    call.open("POST", path`files?name=${file.name}`);
    call.setRequestHeader("Authorization", `Bearer ${session.key}`);
    call.setRequestHeader("Content-Type", "application/octet-stream");
    call.upload.onprogress = (event) => onProgress(`Uploading ${file.name}`, event.loaded / event.total);
    call.onerror = () =>
      reject(new ApiError(0, "The upload broke off. The file may have changed, or be over the size limit."));
    call.onload = () =>
      call.status === 201
        ? resolve(JSON.parse(call.responseText).id)
        : reject(refusal(call.status, call.responseText));
    call.send(file);
  });
}

export function isOpen(thing) {
  return ["preparing", "queued", "running"].includes(thing.status);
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
