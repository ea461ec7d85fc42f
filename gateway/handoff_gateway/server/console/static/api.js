// Talking to the gateway as its operator. Paths are relative to the folder that holds `/console`.

const TOKEN = "handoff-gateway.token";
const TIMEOUT_MS = 15_000;

/** Kept for this tab only, and never in a cookie, so no other site can act with it. */
export const session = {
  token: () => sessionStorage.getItem(TOKEN),
  begin: (token) => sessionStorage.setItem(TOKEN, token),
  end: () => sessionStorage.removeItem(TOKEN),
  onRejected: () => {},
};

export class ApiError extends Error {
  constructor(code, message) {
    super(message);
    this.code = code;
  }
}

export function queryString(query = {}) {
  const pairs = Object.entries(query).flatMap(([name, value]) =>
    [value]
      .flat()
      .filter(Boolean)
      .map((each) => [name, each]),
  );
  return pairs.length ? `?${new URLSearchParams(pairs)}` : "";
}

export const handoffPath = (id) => `v1/handoffs/${encodeURIComponent(id)}`;
export const boardPath = (key) => `v1/board/${key.split("/").map(encodeURIComponent).join("/")}`;

export async function get(path, query, token) {
  const text = await (await send(path + queryString(query), {}, token)).text();
  return JSON.parse(text, /\d{16}/.test(text) ? keepLongIntegers : undefined);
}

/** A 64-bit id in an agent's data would otherwise be shown rounded. */
function keepLongIntegers(_, value, { source } = {}) {
  const isRounded = !Number.isSafeInteger(value) && /^-?\d+$/.test(source);
  return isRounded ? JSON.rawJSON(source) : value;
}

const withBody =
  (method) =>
  async (path, body = {}) => {
    const headers = { "Content-Type": "application/json" };
    return (await send(path, { method, headers, body: JSON.stringify(body) })).json();
  };
export const [post, put] = [withBody("POST"), withBody("PUT")];
export const remove = (path) => send(path, { method: "DELETE" });

/** Server-sent events, parsed. `EventSource` cannot send the token. */
export async function* events(path, signal) {
  const response = await send(path, { signal, headers: { Accept: "text/event-stream" } });
  const reader = response.body.pipeThrough(new TextDecoderStream()).getReader();
  let unfinished = "";
  try {
    for (let read; !(read = await reader.read()).done;) {
      const lines = (unfinished + read.value).split("\n");
      unfinished = lines.pop();
      for (const line of lines) if (line.startsWith("data:")) yield JSON.parse(line.slice(5));
    }
  } finally {
    reader.cancel().catch(() => {});
  }
}

async function send(path, options, candidate) {
  const headers = { ...options.headers, Authorization: `Bearer ${candidate ?? session.token()}` };
  let response;
  try {
    response = await fetch(path, { signal: AbortSignal.timeout(TIMEOUT_MS), ...options, headers });
  } catch {
    throw new ApiError("unreachable", "The gateway does not answer.");
  }
  if (response.ok) return response;
  if (response.status === 401 && !candidate) session.onRejected();
  const { code, message } = await response.json().catch(() => ({}));
  if (!code) throw new ApiError("unreachable", `A proxy answered with status ${response.status}.`);
  throw new ApiError(code, `${message[0].toUpperCase()}${message.slice(1)}.`);
}
