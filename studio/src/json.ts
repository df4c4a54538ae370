export type Json = null | boolean | number | string | Json[] | JsonObject;
export type JsonObject = { [key: string]: Json };

const MAY_LOSE_ITS_FORM = /(^|[:,[\s])-?(\d{16,}|\d+\.0+|[\d.]+e[-+]?\d+)($|[,\]}\s])/i;

/**
 * `JSON.parse`, but a number that JavaScript would write back differently keeps its text. So `20.0`
 * stays a float for Python, and a long integer keeps its digits.
 */
export function parse(text: string): Json {
  if (!MAY_LOSE_ITS_FORM.test(text)) return JSON.parse(text);
  return JSON.parse(text, (_key, value, context?: { source?: string }) => {
    if (typeof value !== "number" || !context?.source) return value;
    const isFraction = Number.isFinite(value) && !Number.isInteger(value);
    const isPlain = isFraction || (Number.isSafeInteger(value) && `${value}` === context.source);
    return isPlain ? value : JSON.rawJSON(context.source);
  });
}

// Two things that JSON cannot hold are objects with one key: a float that is not finite, and text
// in a field that is not JSON yet. The server knows the first, and is never sent the second.
const FLOAT = "$float";
const UNFINISHED = "$unfinished";
const NOT_FINITE = ["NaN", "Infinity", "-Infinity"];

const isRecord = (value: unknown): value is JsonObject =>
  typeof value === "object" && !!value && !Array.isArray(value) && !JSON.isRawJSON(value);

function tagged(value: unknown, tag: string): string | undefined {
  const text = isRecord(value) && value[tag];
  return typeof text === "string" && Object.keys(value as object).length === 1 ? text : undefined;
}

export const unfinishedText = (value: unknown) => tagged(value, UNFINISHED);

/** Reads a field's text. What is not JSON is kept as it was typed. */
export function fromText(text: string): Json {
  if (NOT_FINITE.includes(text.trim())) return { [FLOAT]: text.trim() };
  try {
    return parse(text);
  } catch {
    return { [UNFINISHED]: text };
  }
}

/** Returns the path of each unfinished text in a value. */
export function unfinishedIn(value: Json | undefined, path: string[] = []): string[][] {
  if (unfinishedText(value) !== undefined) return [path];
  const parts = Array.isArray(value) || isObject(value) ? Object.entries(value) : [];
  return parts.flatMap(([key, part]) => unfinishedIn(part, [...path, key]));
}

export const isNumber = (value: unknown) =>
  typeof value === "number" || JSON.isRawJSON(value) || tagged(value, FLOAT) !== undefined;

export const isObject = (value: unknown): value is JsonObject =>
  isRecord(value) && (tagged(value, FLOAT) ?? unfinishedText(value)) === undefined;

/** The text of a field that holds a value. */
export const pretty = (value: unknown) =>
  tagged(value, FLOAT) ?? unfinishedText(value) ?? JSON.stringify(value, null, 2) ?? "";

export const same = (a: unknown, b: unknown) => a === b || JSON.stringify(a) === JSON.stringify(b);

/** A string as it is, and anything else as compact JSON. */
export const asText = (value: unknown) =>
  typeof value === "string" ? value : (tagged(value, FLOAT) ?? JSON.stringify(value) ?? "");

/** An object's own value for a key, which may be any text, such as `constructor`. */
export const own = (object: JsonObject, key: string) =>
  Object.hasOwn(object, key) ? object[key] : undefined;

/** A copy of an object with a key set, or removed if `value` is undefined. */
export const withKey = (object: JsonObject, key: string, value: Json | undefined): JsonObject =>
  value === undefined
    ? Object.fromEntries(Object.entries(object).filter(([each]) => each !== key))
    : { ...object, [key]: value };
