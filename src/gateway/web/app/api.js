// Requests to the gateway, with this device's token. There is no cookie, so no other site can act in our name.

const TOKEN = "token";
/** Over two of the gateway's heartbeats. */
const SILENCE_MS = 40_000;
const LONGEST_PAUSE_MS = 10_000;

/** The gateway has said no, and would again. */
export class Refusal extends Error {}

export const isPaired = () => localStorage.getItem(TOKEN) !== null;

/** @param {string} code @param {string} name */
export async function pair(code, name) {
  localStorage.setItem(TOKEN, (await post("/pair", { code, name })).token);
}

/** @param {string} path @param {RequestInit & {headers?: Record<string, string>}} [options] */
export async function request(path, options = {}) {
  const token = localStorage.getItem(TOKEN);
  const headers = { ...options.headers, ...(token && { authorization: `Bearer ${token}` }) };
  const response = await fetch(path, { ...options, headers }).catch((cause) => {
    throw new Error("steadyclaw cannot be reached.", { cause });
  });
  if (response.ok) return response;
  if (response.status === 401 && token && token === localStorage.getItem(TOKEN)) {
    localStorage.clear();
    location.reload();
  }
  const answer = await response.json().catch(() => undefined);
  const message = answer?.error?.message ?? `The answer was ${response.status}.`;
  throw response.status < 500 && response.status !== 408 ? new Refusal(message) : new Error(message);
}

/** @param {string} path @param {Record<string, unknown>} query Its undefined values are left out. */
export function withQuery(path, query) {
  const given = Object.entries(query).filter(([, value]) => value !== undefined);
  return `${path}?${new URLSearchParams(given.map(([name, value]) => [name, String(value)]))}`;
}

/** @param {string} path @param {Record<string, unknown>} [query] */
export async function get(path, query = {}) {
  return (await request(withQuery(path, query), { signal: AbortSignal.timeout(SILENCE_MS) })).json();
}

/** @param {string} path @param {unknown} [body] */
export async function post(path, body = {}) {
  const [headers, signal] = [{ "content-type": "application/json" }, AbortSignal.timeout(SILENCE_MS)];
  return (await request(path, { method: "POST", headers, signal, body: JSON.stringify(body) })).json();
}

/**
 * Tries until it works or is refused.
 * @template T
 * @param {() => Promise<T>} attempt
 */
export async function persist(attempt) {
  for (let failures = 0; ; failures++) {
    try {
      return await attempt();
    } catch (error) {
      if (error instanceof Refusal) throw error;
      await pause(failures);
    }
  }
}

/**
 * Hands on a stream's events until `signal`, and connects again whenever it ends. A hidden tab lets go, since a browser
 * opens only six connections to a site.
 * @param {string} path
 * @param {AbortSignal} signal
 * @param {(event: any) => void} onEvent
 * @param {(trouble: Error) => void} [onTrouble]
 */
export async function follow(path, signal, onEvent, onTrouble) {
  for (let failures = 0; !signal.aborted; failures++) {
    const attempt = new AbortController();
    const hangUp = () => attempt.abort();
    signal.addEventListener("abort", hangUp, { signal: attempt.signal });
    document.addEventListener("visibilitychange", hangUp, { signal: attempt.signal });
    try {
      if (!document.hidden) {
        for await (const event of events(path, attempt)) {
          failures = 0;
          onEvent(event);
        }
      }
    } catch (error) {
      if (!signal.aborted && !document.hidden && error instanceof Error) onTrouble?.(error);
    }
    hangUp();
    await pause(failures);
  }
}

/** @param {string} path @param {AbortController} attempt */
async function* events(path, attempt) {
  const watch = () => setTimeout(() => attempt.abort(), SILENCE_MS);
  let [watchdog, unread] = [watch(), ""];
  const { body } = await request(path, { signal: attempt.signal });
  const reader = body?.pipeThrough(new TextDecoderStream()).getReader();
  for (let piece = await reader?.read(); piece && !piece.done; piece = await reader?.read()) {
    clearTimeout(watchdog);
    watchdog = watch();
    const lines = (unread + piece.value).split("\n");
    unread = lines.pop() ?? "";
    yield* lines.filter((line) => line.startsWith("data:")).map((line) => JSON.parse(line.slice("data:".length)));
  }
}

/** Longer after each failure, and cut short when the network or the tab comes back. @param {number} failures */
async function pause(failures) {
  const over = new AbortController();
  await new Promise((resolve) => {
    setTimeout(resolve, Math.min(250 * 2 ** failures, LONGEST_PAUSE_MS));
    addEventListener("online", resolve, { signal: over.signal });
    document.addEventListener("visibilitychange", resolve, { signal: over.signal });
  });
  over.abort();
}
