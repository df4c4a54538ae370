import {
  keepPreviousData,
  skipToken,
  type UseInfiniteQueryResult,
  useInfiniteQuery,
  useQuery,
  useQueryClient,
} from "@tanstack/react-query";
import { useMemo } from "react";
import { isObject } from "../json";
import { api, get, hasStatus, post } from "./http";
import type { Assistant, Finding, Graph, ListedThread, Preview, Settings } from "./types";

export const POLL_MS = 2000;
const ASSISTANT_MS = 10_000;

/** Polled on every view, so it tells when the server is away or the credentials are revoked. */
export function useSession() {
  return useQuery({
    queryKey: ["session"],
    queryFn: () => get<{ user: string | null }>(api("session")),
    refetchInterval: ({ state }) => !hasStatus(state.error, 401, 403) && POLL_MS,
  });
}

export function useAssistants(): Assistant[] | undefined {
  const { data, isError } = useQuery({
    queryKey: ["assistant", "all"],
    staleTime: ASSISTANT_MS,
    queryFn: () => get<Assistant[]>(api("assistants")),
  });
  // Threads and the inbox work without them.
  return data ?? (isError ? [] : undefined);
}

/** Finds an assistant by its id, or a graph's own assistant by the graph's name. */
export function useAssistant(id: string | undefined) {
  const all = useAssistants() ?? [];
  return (
    all.find((each) => each.assistant_id === id) ??
    all.find((each) => each.graph_id === id && each.name === id)
  );
}

/** The graph of a thread, or else the one that a factory makes with these settings. */
export function useGraph(settings: Settings | null | undefined, thread?: string) {
  return useQuery({
    queryKey: ["assistant", "graph", settings?.assistant, thread],
    placeholderData: keepPreviousData,
    staleTime: ASSISTANT_MS,
    queryFn: settings
      ? () => post<Graph>(api("assistants/graph"), { settings: wellFormed(settings), thread })
      : skipToken,
  });
}

// A half-typed config must not take the graph off the page.
function wellFormed({ assistant, config, context }: Settings) {
  const configurable = isObject(config) && isObject(config.configurable) && config.configurable;
  return {
    assistant,
    config: configurable ? { configurable } : {},
    context: isObject(context) ? context : {},
  };
}

export function useFindings(assistant: string | undefined) {
  return useQuery({
    queryKey: ["assistant", "findings", assistant],
    staleTime: ASSISTANT_MS,
    queryFn: assistant
      ? () => get<Finding[]>(api("assistants/findings", { assistant }))
      : skipToken,
  });
}

/** Some rows of a list, and the cursor of those after them. */
export interface Slice<T, Cursor> {
  rows: T[];
  next: Cursor | null;
}

interface Paging<T, Cursor> {
  key: unknown[];
  fetch: (cursor: Cursor | undefined) => Promise<Slice<T, Cursor>>;
  identify: (row: T) => string;
  isPolled?: boolean;
}

/** A long list, loaded a page at a time. */
export function usePages<T, Cursor = number>({
  key,
  fetch,
  identify,
  isPolled,
}: Paging<T, Cursor>) {
  const query = useInfiniteQuery({
    queryKey: key,
    queryFn: ({ pageParam }) => fetch((pageParam as Cursor | null) ?? undefined),
    initialPageParam: null as Cursor | null,
    getNextPageParam: (page) => page.next,
    // A refresh asks again for every loaded page, so a longer list is refreshed less often.
    refetchInterval: ({ state }) =>
      !!isPolled && POLL_MS * Math.sqrt(state.data?.pages.length || 1),
    refetchOnWindowFocus: false,
  });
  // Rows inserted meanwhile shift the pages, so one may come twice.
  const rows = useMemo(() => {
    const all = query.data?.pages.flatMap((page) => page.rows);
    return [...new Map(all?.map((row) => [identify(row), row])).values()];
  }, [query.data, identify]);
  return { query, rows, identify };
}

export type Pages<T> = Pick<ReturnType<typeof usePages<T, unknown>>, "rows" | "identify"> & {
  query: UseInfiniteQueryResult;
};

const threadId = (thread: ListedThread) => thread.thread_id;

export function useThreads(status: string | undefined, text = "") {
  const client = useQueryClient();
  const key = ["threads", status, text];

  // A preview costs a read of the state, so it is asked for again only if its thread has changed.
  async function withPreviews({ rows, next }: Slice<ListedThread, number>) {
    const loaded = client.getQueryData<{ pages: Slice<ListedThread, number>[] }>(key)?.pages ?? [];
    const known = new Map(loaded.flatMap((page) => page.rows.map((row) => [threadId(row), row])));
    const changed = rows.filter((row) => known.get(threadId(row))?.version !== row.version);
    const ids = changed.map(threadId);
    const previews = ids.length ? await post<Preview[]>(api("threads/previews"), { ids }) : [];
    for (const [index, row] of changed.entries()) {
      known.set(threadId(row), { ...row, preview: previews[index] });
    }
    return { rows: rows.map((row) => known.get(threadId(row)) ?? row), next };
  }
  return usePages<ListedThread>({
    key,
    identify: threadId,
    // A search by state makes the server read every thread, so it is not repeated unasked.
    isPolled: !text.includes("state."),
    fetch: (cursor) =>
      post<Slice<ListedThread, number>>(api("threads/search"), { status, text, cursor }).then(
        withPreviews,
      ),
  });
}

export function useThreadCount(status: string | undefined) {
  return useQuery({
    queryKey: ["threads", "count", status],
    queryFn: () => post<number>(api("threads/count"), { status }),
    refetchInterval: ({ state }) => !hasStatus(state.error, 403, 404) && POLL_MS,
  }).data;
}
