export type Json = null | boolean | number | string | Json[] | JsonObject;
export type JsonObject = { [key: string]: Json };

/** `JSON.parse`, but an integer too long for a double keeps its digits when shown or sent back. */
export function parse(text: string): Json {
  if (!/\d{16}/.test(text)) return JSON.parse(text);
  return JSON.parse(text, (_key, value, context?: { source?: string }) =>
    context?.source && /^-?\d+$/.test(context.source) && !Number.isSafeInteger(value)
      ? JSON.rawJSON(context.source)
      : value,
  );
}

export function isObject(value: unknown): value is JsonObject {
  return typeof value === "object" && !!value && !Array.isArray(value) && !JSON.isRawJSON?.(value);
}

export const pretty = (value: unknown) => JSON.stringify(value, null, 2) ?? "";

export const same = (a: unknown, b: unknown) => JSON.stringify(a) === JSON.stringify(b);

/** A string as it is, and anything else as compact JSON. */
export const asText = (value: unknown) =>
  typeof value === "string" ? value : (JSON.stringify(value) ?? "");

/** What someone typed: JSON if it is JSON, otherwise a string. */
export function typed(text: string): Json {
  try {
    return parse(text);
  } catch {
    return text;
  }
}
