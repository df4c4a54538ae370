// Every view's address lies after the `#`, so the page also works under a proxy's path prefix.
import { useMemo, useSyncExternalStore } from "react";

export type Query = Record<string, string | null | undefined>;

function subscribe(notify: () => void) {
  addEventListener("hashchange", notify);
  return () => removeEventListener("hashchange", notify);
}

export function useRoute(): { view: string; query: Record<string, string> } {
  const hash = useSyncExternalStore(subscribe, () => location.hash);
  return useMemo(() => {
    const [view = "", ...search] = hash.replace(/^#\/?/, "").split("?");
    return { view, query: Object.fromEntries(new URLSearchParams(search.join("?"))) };
  }, [hash]);
}

export function withQuery(path: string, query: Query = {}): string {
  const given = Object.entries(query).filter((entry): entry is [string, string] => !!entry[1]);
  return given.length ? `${path}?${new URLSearchParams(given)}` : path;
}

type View = "run" | "history" | "inbox" | "threads" | "memory";

export const to = (view: View, query?: Query) => withQuery(`#/${view}`, query);

export const go = (address: string) => location.assign(address);
