import { EventSourceParserStream } from "eventsource-parser/stream";
import { asText, isObject, type Json, parse, typed } from "../json";

export class HttpError extends Error {
  constructor(
    readonly status: number,
    message: string,
  ) {
    super(message);
  }
}

export const hasStatus = (error: unknown, ...statuses: number[]) =>
  error instanceof HttpError && statuses.includes(error.status);

const CREDENTIALS = "stepgraph.credentials";

/** The headers sent with every request. They are forgotten when the tab closes. */
export const credentials = {
  get: (): Record<string, string> => JSON.parse(sessionStorage.getItem(CREDENTIALS) ?? "{}"),
  exist: () => Object.keys(credentials.get()).length > 0,
  set: (headers: Record<string, string>) =>
    sessionStorage.setItem(CREDENTIALS, JSON.stringify(headers)),
};

/** Tags an address, and escapes what is put into it. */
export const path = (parts: TemplateStringsArray, ...values: string[]) =>
  String.raw(parts, ...values.map(encodeURIComponent));

function explain(body: Json): string {
  return asText(isObject(body) ? (body.detail ?? body) : body);
}

// Addresses are relative: the page is at `studio`, beside `threads` and `assistants`.
async function request(address: string, init: RequestInit): Promise<Response> {
  const headers = { ...credentials.get(), ...init.headers };
  const response = await fetch(address, { ...init, headers }).catch((cause) => {
    throw new Error("The server cannot be reached. Is it still running?", { cause });
  });
  if (response.ok) return response;
  const reason = explain(typed(await response.text()));
  throw new HttpError(response.status, reason || `The server answered ${response.status}.`);
}

export async function call<T>(method: string, address: string, body?: object): Promise<T> {
  const payload = body && {
    body: JSON.stringify(body),
    headers: { "content-type": "application/json" },
  };
  const response = await request(address, { method, ...payload });
  return parse((await response.text()) || "null") as T;
}

export const get = <T>(address: string) => call<T>("GET", address);

export const post = <T>(address: string, body: object = {}) => call<T>("POST", address, body);

/** Yields server-sent events. `EventSource` will not do: it cannot send credentials' headers. */
export async function* events(address: string, after: string | undefined, signal: AbortSignal) {
  const headers: HeadersInit = after ? { "last-event-id": after } : {};
  const { body } = await request(address, { signal, headers });
  if (!body) return;
  const reader = body
    .pipeThrough(new TextDecoderStream())
    .pipeThrough(new EventSourceParserStream())
    .getReader();
  for (let next = await reader.read(); !next.done; next = await reader.read()) {
    const { id, event = "", data } = next.value;
    yield { id, event, data: parse(data || "null") };
  }
}
