// An edit as the changes made. The server applies them to the stored value, so whatever was left
// alone keeps its Python type, which its JSON does not tell.
import { isObject, type Json, own, same } from "../json";

export interface Change {
  /** What replaces the value. */
  value?: Json;
  /** For an object, the change to each key. `null` removes the key. */
  fields?: Record<string, Change | null>;
  /** For a list, all of its new items in order. */
  items?: Change[];
  /** For such an item, the index that it had. */
  source?: number;
}

/** Returns `undefined` if the two are the same. */
export function changeBetween(before: Json | undefined, after: Json): Change | undefined {
  if (same(before, after)) return undefined;
  if (Array.isArray(before) && Array.isArray(after)) return { items: itemChanges(before, after) };
  if (!isObject(before) || !isObject(after)) return { value: after };
  const fields = Object.keys({ ...before, ...after }).flatMap((key) => {
    const value = own(after, key);
    const change = value === undefined ? null : changeBetween(own(before, key), value);
    return change === undefined ? [] : [[key, change]];
  });
  return fields.length ? { fields: Object.fromEntries(fields) } : undefined;
}

/** Pairs each item with the one that it was: an equal one, one with its id, or one in its place. */
function itemChanges(before: Json[], after: Json[]): Change[] {
  const sources: (number | undefined)[] = after.map(() => undefined);
  const unused = new Set(before.keys());

  function pair(identify: (item: Json, index: number) => string | undefined) {
    const candidates = Map.groupBy(unused, (index) => identify(before[index] as Json, index));
    for (const [index, item] of after.entries()) {
      const identity = sources[index] === undefined ? identify(item, index) : undefined;
      const source = identity === undefined ? undefined : candidates.get(identity)?.shift();
      if (source === undefined) continue;
      sources[index] = source;
      unused.delete(source);
    }
  }
  const idOf = (item: Json) => (isObject(item) && item.id ? JSON.stringify(item.id) : undefined);
  // Items of different types may look alike. So those before and after what was added or removed
  // are paired by their place first.
  function pairRun(from: number, step: number, shift: number) {
    for (let at = from; at in after && sources[at] === undefined; at += step) {
      if (!unused.has(at + shift) || !same(before[at + shift], after[at])) return;
      sources[at] = at + shift;
      unused.delete(at + shift);
    }
  }
  pairRun(0, 1, 0);
  pairRun(after.length - 1, -1, before.length - after.length);
  if (before.length === after.length) pair((item, index) => `${index} ${JSON.stringify(item)}`);
  pair((item) => JSON.stringify(item));
  pair(idOf);
  pair((item) => (idOf(item) ? undefined : "any other, in order"));

  return after.map((item, index) => {
    const source = sources[index];
    return source === undefined
      ? { value: item }
      : { source, ...changeBetween(before[source], item) };
  });
}
