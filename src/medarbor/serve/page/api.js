// Calls to the service. The token lives here, and only until the page is reloaded.

let token = "";

export function useToken(text) {
  token = text;
}

export class SignInNeeded extends Error {}

/** `place` is where in the request the fault lies, and `at` a moment at which the patient can be asked about. */
class Refusal extends Error {
  constructor({ detail, cause, place, at }, status) {
    super(place?.[0] === "visits" && place.length > 1 ? `Visit ${place[1] + 1}: ${cause}` : cause ?? detail);
    this.at = at;
    this.isAboutRecord = status === 422;
  }
}

export async function call(path, body) {
  const headers = token ? { Authorization: `Bearer ${token}` } : {};
  const isFile = body instanceof Blob;
  if (body) headers["Content-Type"] = isFile ? "application/octet-stream" : "application/json";
  const request = { method: body ? "POST" : "GET", headers, body: isFile ? body : JSON.stringify(body) };
  const response = await fetch(path, request).catch(() => {
    throw new Error("The service did not answer. Check that it is still running.");
  });
  const answer = await response.json().catch(() => ({ detail: `The service answered with ${response.status}.` }));
  if (response.ok) return answer;
  if (response.status === 401) throw new SignInNeeded(token ? answer.detail : "");
  throw new Refusal(answer, response.status);
}
