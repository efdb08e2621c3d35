// Calls the service. Paths are relative, so the page also works under a proxy's prefix.

import { askForToken, authorization } from "./token.js";

const FIRST_POLL_MS = 60;
const SLOWEST_POLL_MS = 600;
// A job outlives a lost answer, and even a restart of the service.
const RETRY_WAITS_MS = [200, 500, 1000, 2000, 4000, 8000];
// No answer at all, a busy service, and a proxy that cannot reach it.
const PASSING_STATUSES = [0, 429, 502, 503, 504];

/**
 * `body` is a FormData, a file, or anything else as JSON. Throws an Error with the `status`, and the
 * service's `code` and other fields. The code is `file_changed` if a file must be chosen again.
 * With `asFile`, it gives the answer's `content` as a Blob, and its `header(name)`.
 */
export async function call(method, path, { body, signal, onUpload, asFile, accept } = {}) {
  for (;;) {
    const headers = { ...authorization(), Accept: accept ?? "application/json" };
    const sentAt = performance.now();
    const request = await send(method, path, headers, body, signal, onUpload, asFile);
    const { status, response: content } = request;
    if (status >= 200 && status < 300)
      return asFile ? { content, header: (name) => request.getResponseHeader(name) } : content;
    const response = asFile ? await new Response(content).json().catch(() => null) : content;
    if (status === 0) {
      // A browser reports a file that it cannot read as a failure of the network.
      await Promise.all(filesIn(body).map(checkUnchanged));
      throw failure("The service did not answer. Check that it is running.", { status });
    }
    if (status !== 401) {
      const { error = `the service answered with status ${status}`, ...fields } = response ?? {};
      throw failure(asSentence(error), { ...fields, status });
    }
    // Another request may have asked for the token meanwhile.
    if (headers.Authorization === authorization().Authorization) await askForToken(sentAt);
  }
}

/** Has the service do a request as a job, and gives the result. The signal cancels the job too. */
export async function job(path, body, { signal, onProgress }) {
  // Not aborted midway, which could leave a job running whose id nobody knows.
  let state = await call("POST", `${path}?job=true`, { body });
  const address = `jobs/${state.id}`;
  const cancel = () => discard(address);
  if (signal.aborted) cancel();
  signal.addEventListener("abort", cancel);
  try {
    for (let wait = FIRST_POLL_MS; ["queued", "running"].includes(state.state); wait *= 1.3) {
      onProgress(state.progress || null);
      await pause(Math.min(wait, SLOWEST_POLL_MS));
      state = await getPatiently(address, signal, onProgress);
    }
  } finally {
    signal.removeEventListener("abort", cancel);
  }
  return getPatiently(`${address}/result`, signal, onProgress);
}

/** Deletes without waiting, even as the page closes. What is missed expires by itself. */
export function discard(path) {
  fetch(path, { method: "DELETE", headers: authorization(), keepalive: true }).catch(() => {});
}

/** A browser refuses to read a file that was saved again, moved or deleted after it was chosen. */
export async function checkUnchanged(file) {
  try {
    // An empty slice is given without a look at the disk.
    await (file.size ? file.slice(0, 1) : file).arrayBuffer();
  } catch {
    const message = `${file.name} has changed or moved since you chose it: choose it again.`;
    throw failure(message, { code: "file_changed" });
  }
}

function filesIn(body) {
  return (body instanceof FormData ? [...body.values()] : [body]).filter((v) => v instanceof File);
}

function failure(message, fields) {
  return Object.assign(new Error(message), fields);
}

/** A message may start with the name of a file or a model, which keeps its case. */
function asSentence(message) {
  const startsWithName = /^(\S*[^a-z\s:]|[^:]*\.\w+:)/.test(message);
  return startsWithName ? message : message[0].toUpperCase() + message.slice(1);
}

function pause(ms) {
  return new Promise((resolve) => setTimeout(resolve, ms));
}

async function getPatiently(path, signal, onProgress) {
  for (const wait of RETRY_WAITS_MS) {
    try {
      return await call("GET", path, { signal });
    } catch (error) {
      if (!PASSING_STATUSES.includes(error.status)) throw error;
    }
    onProgress(null, "Waiting for the service");
    await pause(wait);
  }
  return call("GET", path, { signal });
}

// XMLHttpRequest, since fetch does not tell how much of an upload has gone.
function send(method, path, headers, body, signal, onUpload, asFile) {
  signal?.throwIfAborted();
  const request = new XMLHttpRequest();
  const abort = () => request.abort();
  signal?.addEventListener("abort", abort);
  return new Promise((resolve, reject) => {
    request.open(method, path);
    request.responseType = asFile ? "blob" : "json";
    const isJson = body !== undefined && !(body instanceof FormData || body instanceof Blob);
    const all = {
      ...headers,
      Prefer: "error-details",
      ...(isJson && { "Content-Type": "application/json" }),
    };
    for (const [name, value] of Object.entries(all)) request.setRequestHeader(name, value);
    if (onUpload) request.upload.onprogress = (event) => onUpload(event.loaded / event.total);
    request.onload = request.onerror = () => resolve(request);
    request.onabort = () => reject(signal?.reason ?? new DOMException("Cancelled", "AbortError"));
    request.send(isJson ? JSON.stringify(body) : body);
  }).finally(() => signal?.removeEventListener("abort", abort));
}
