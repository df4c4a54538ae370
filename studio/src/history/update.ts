// Turns an edited state into the update that makes it so, whatever reducers the keys have.
import type { Outline } from "../api/types";
import { isObject, type Json, type JsonObject, same } from "../json";

const idOf = (message: Json) => (isObject(message) ? message.id : undefined);
const removal = (id: Json | undefined) => ({ type: "remove", id: id ?? null, content: "" });

/** `add_messages` replaces by id and appends the rest, so untouched messages need not be sent. */
function messagesUpdate(before: Json[], after: Json[]): Json[] {
  const old = new Map(before.map((message) => [idOf(message), message]));
  const wanted = new Set(after.map(idOf));
  const kept = [...old.keys()].filter((id) => wanted.has(id));
  const isInOrder = same(kept, after.slice(0, kept.length).map(idOf));
  if (!isInOrder) return [removal("__remove_all__"), ...after];
  return [
    ...[...old.keys()].filter((id) => !wanted.has(id)).map(removal),
    ...after.filter((message) => !same(message, old.get(idOf(message)))),
  ];
}

export function updateFor(before: Json, after: Json, merges: Outline["merges"]): Json {
  function write(key: string, old: Json | undefined, value: Json): Json {
    if (!Object.hasOwn(merges, key)) return value;
    if (merges[key] === "messages" && Array.isArray(value)) {
      return messagesUpdate(Array.isArray(old) ? old : [], value);
    }
    return { __overwrite__: value };
  }
  if (!isObject(before) || !isObject(after)) return write("__root__", before, after);
  const removed = Object.keys(before).filter((key) => !Object.hasOwn(after, key));
  if (removed.length) {
    throw new Error(
      `An edit cannot remove ${removed.join(", ")} from the state. Give it another value, such as null.`,
    );
  }
  const update: JsonObject = {};
  for (const [key, value] of Object.entries(after)) {
    if (!same(value, before[key])) update[key] = write(key, before[key], value);
  }
  return update;
}
