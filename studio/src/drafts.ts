// What has been typed and not yet sent. It outlives its view and a reload, but not the tab.
import { useSyncExternalStore } from "react";
import { parse } from "./json";

const STORED = "stepgraph.drafts";

const drafts = new Map(Object.entries(parse(sessionStorage.getItem(STORED) ?? "{}") as object));
const listeners = new Set<() => void>();

addEventListener("pagehide", () => {
  sessionStorage.setItem(STORED, JSON.stringify(Object.fromEntries(drafts)));
});

function subscribe(notify: () => void) {
  listeners.add(notify);
  return () => void listeners.delete(notify);
}

export const getDraft = <T>(key: string) => drafts.get(key) as T | undefined;

/** `undefined` discards the draft. */
export function setDraft(key: string, value: unknown) {
  if (value === undefined) drafts.delete(key);
  else drafts.set(key, value);
  for (const notify of listeners) notify();
}

export const forgetDrafts = () => drafts.clear();

/** Like `useState`, shared by all who use the same key. */
export function useDraft<T>(key: string, initial: T): [T, (value: T | undefined) => void] {
  const draft = useSyncExternalStore(subscribe, () => getDraft<T>(key));
  return [draft === undefined ? initial : draft, (value) => setDraft(key, value)];
}
