// Calls the service. Paths are relative, so the page also works under a proxy's prefix.

import { askForToken, authorization } from "./token.js";

const FIRST_POLL_MS = 60;
const SLOWEST_POLL_MS = 600;

/** `body` is a FormData, a file, or anything else as JSON. Throws an Error with the service's `code`. */
export async function call(method, path, { body, signal, onUpload } = {}) {
  for (;;) {
    const [headers, sentAt] = [authorization(), performance.now()];
    const { status, response } = await send(method, path, headers, body, signal, onUpload);
    if (status >= 200 && status < 300) return response;
    if (status !== 401) {
      const message = response?.error ?? `the service answered with status ${status}`;
      throw Object.assign(new Error(message[0].toUpperCase() + message.slice(1)), {
        code: response?.code,
      });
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
      await new Promise((resolve) => setTimeout(resolve, Math.min(wait, SLOWEST_POLL_MS)));
      state = await call("GET", address, { signal });
    }
  } finally {
    signal.removeEventListener("abort", cancel);
  }
  return call("GET", `${address}/result`, { signal });
}

/** Deletes without waiting, even as the page closes. What is missed expires by itself. */
export function discard(path) {
  fetch(path, { method: "DELETE", headers: authorization(), keepalive: true }).catch(() => {});
}

// XMLHttpRequest, since fetch does not tell how much of an upload has gone.
function send(method, path, headers, body, signal, onUpload) {
  signal?.throwIfAborted();
  const request = new XMLHttpRequest();
  const abort = () => request.abort();
  signal?.addEventListener("abort", abort);
  return new Promise((resolve, reject) => {
    request.open(method, path);
    request.responseType = "json";
    const isJson = body !== undefined && !(body instanceof FormData || body instanceof Blob);
    const all = {
      ...headers,
      Accept: "application/json",
      ...(isJson && { "Content-Type": "application/json" }),
    };
    for (const [name, value] of Object.entries(all)) request.setRequestHeader(name, value);
    if (onUpload) request.upload.onprogress = (event) => onUpload(event.loaded / event.total);
    request.onload = () => resolve(request);
    request.onabort = () => reject(signal?.reason ?? new DOMException("Cancelled", "AbortError"));
    request.onerror = () =>
      reject(new Error("The service did not answer. Check that it is running."));
    request.send(isJson ? JSON.stringify(body) : body);
  }).finally(() => signal?.removeEventListener("abort", abort));
}
