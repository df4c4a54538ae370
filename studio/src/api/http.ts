import { EventSourceParserStream } from "eventsource-parser/stream";
import { asText, fromText, isObject, parse } from "../json";
import { type Query, withQuery } from "../route";

/** What is wrong with one field. `loc` is the form's name, and then the path inside it. */
export interface Fault {
  loc: (string | number)[];
  msg: string;
}

export class Refusal extends Error {
  constructor(
    readonly status: number,
    message: string,
    readonly faults: Fault[] = [],
    /** Under `dev`, that of the error that keeps the graphs from loading. */
    readonly traceback?: string,
  ) {
    super(message);
  }
}

export const hasStatus = (error: unknown, ...statuses: number[]) =>
  error instanceof Refusal && statuses.includes(error.status);

const CREDENTIALS = "stepgraph.credentials";

/** The headers sent with every request. They are forgotten when the tab closes. */
export const credentials = {
  get: (): Record<string, string> => JSON.parse(sessionStorage.getItem(CREDENTIALS) ?? "{}"),
  exist: () => Object.keys(credentials.get()).length > 0,
  set: (headers: Record<string, string>) =>
    sessionStorage.setItem(CREDENTIALS, JSON.stringify(headers)),
};

// `stepgraph dev` lets a request with this header past a project's own auth, as the studio's user.
const AS_STUDIO_USER = { "x-auth-scheme": "langsmith" };

async function refusalOf(response: Response): Promise<Refusal> {
  const text = await response.text();
  const body = fromText(text);
  const { detail = text, errors, traceback } = isObject(body) ? body : {};
  const message = asText(detail) || `The server answered ${response.status}.`;
  const faults = Array.isArray(errors) ? (errors as unknown as Fault[]) : [];
  return new Refusal(response.status, message, faults, traceback ? asText(traceback) : undefined);
}

// Addresses are relative to the page, so it also works under a prefix.
async function request(address: string, init: RequestInit): Promise<Response> {
  const headers = {
    ...(credentials.exist() ? credentials.get() : AS_STUDIO_USER),
    ...init.headers,
  };
  const response = await fetch(address, { ...init, headers }).catch((cause) => {
    throw new Error("The server cannot be reached. Is it still running?", { cause });
  });
  if (response.ok) return response;
  throw await refusalOf(response);
}

/** The address of one of the studio's own routes. */
export const api = (route: string, query?: Query) => withQuery(`studio/api/${route}`, query);

/** `read` is `JSON.parse` for an answer whose numbers are computed with, and not only shown. */
export async function get<T>(address: string, read: (text: string) => unknown = parse) {
  return read(await (await request(address, {})).text()) as T;
}

export async function post<T>(address: string, body: object): Promise<T> {
  const headers = { "content-type": "application/json" };
  const response = await request(address, { method: "POST", headers, body: JSON.stringify(body) });
  return parse((await response.text()) || "null") as T;
}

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
