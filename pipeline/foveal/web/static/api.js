// Requests to the JSON API.

// Returns a query string without the parameters that are empty, zero or undefined.
export const encodeParameters = (parameters) =>
  new URLSearchParams(Object.entries(parameters).filter(([, value]) => value)).toString();

// Requests /api/`path` and returns the parsed body. `options` are passed to `fetch`.
// A failure rejects with an Error that has the server's message and the HTTP `status`.
export async function fetchJson(path, parameters = {}, options = {}) {
  const response = await fetch(`/api/${path}?${encodeParameters(parameters)}`, options).catch(() => {
    throw new Error("the server is unreachable");
  });
  const body = await response.json().catch(() => ({}));
  if (response.ok) return body;
  throw Object.assign(new Error(body.error ?? response.statusText), { status: response.status });
}
