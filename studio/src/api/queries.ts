import { skipToken, useInfiniteQuery, useQuery } from "@tanstack/react-query";
import { useMemo, useState } from "react";
import { get, path, post } from "./http";
import type { Assistant, Finding, ListedThread, Outline, Preview, Schemas, Thread } from "./types";

export const POLL_MS = 2000;
const ASSISTANT_MS = 10_000;

export function useAssistants() {
  return useQuery({
    queryKey: ["assistant", "all"],
    staleTime: ASSISTANT_MS,
    queryFn: () =>
      post<Assistant[]>("assistants/search", { limit: 1000, sort_by: "name", sort_order: "asc" }),
  });
}

export function useAssistantName(assistant: string | undefined) {
  const known = useAssistants().data?.find(({ assistant_id }) => assistant_id === assistant);
  return known?.name ?? assistant;
}

function useOfAssistant<T>(assistant: string | undefined, address: (id: string) => string) {
  return useQuery({
    queryKey: ["assistant", assistant && address(assistant)],
    staleTime: ASSISTANT_MS,
    queryFn: assistant ? () => get<T>(address(assistant)) : skipToken,
  });
}

export const useSchemas = (assistant?: string) =>
  useOfAssistant<Schemas>(assistant, (id) => path`assistants/${id}/schemas`);

export const useOutline = (assistant?: string) =>
  useOfAssistant<Outline>(assistant, (id) => path`studio/api/assistants/${id}/outline`);

export const useFindings = (assistant?: string) =>
  useOfAssistant<Finding[]>(assistant, (id) => path`studio/api/assistants/${id}/check`);

interface Paging<T> {
  key: unknown[];
  size: number;
  fetch: (offset: number, last: T | undefined) => Promise<T[]>;
  identify: (row: T) => string;
  isPolled?: boolean;
}

/** A long list, loaded a page at a time. */
export function usePages<T>({ key, size, fetch, identify, isPolled }: Paging<T>) {
  const query = useInfiniteQuery({
    queryKey: key,
    queryFn: ({ pageParam }) => fetch(pageParam.offset, pageParam.last),
    initialPageParam: { offset: 0, last: undefined as T | undefined },
    getNextPageParam: (page, _pages, { offset }) =>
      page.length < size ? undefined : { offset: offset + size, last: page.at(-1) },
    // A refresh asks again for every loaded page, so a list that was scrolled far is left alone.
    refetchInterval: ({ state }) => !!isPolled && (state.data?.pages.length ?? 1) === 1 && POLL_MS,
    refetchOnWindowFocus: false,
    gcTime: 0,
  });
  // Rows inserted meanwhile shift the pages, so one may come twice.
  const rows = useMemo(
    () => [...new Map(query.data?.pages.flat().map((row) => [identify(row), row])).values()],
    [query.data, identify],
  );
  return { query, rows, identify };
}

export type Pages<T> = ReturnType<typeof usePages<T>>;

export const THREAD_FIELDS = ["thread_id", "status", "updated_at", "metadata"];

const THREADS_PER_PAGE = 100;
const threadId = (thread: Thread) => thread.thread_id;

export const fetchPreviews = (ids: string[]) =>
  post<Record<string, Preview>>("studio/api/threads/previews", { ids });

// A search by state makes the server read every thread, so it is not repeated unasked.
const isCheap = (filter: object) => !("values" in filter);

export function useThreads(filter: object, order: "asc" | "desc") {
  // A preview costs a read of the state, so it is asked for again only if its thread has changed.
  const [known] = useState(() => new Map<string, ListedThread>());
  async function withPreviews(threads: Thread[]): Promise<ListedThread[]> {
    const changed = threads.filter(({ thread_id, updated_at, status }) => {
      const old = known.get(thread_id);
      return old?.updated_at !== updated_at || old.status !== status;
    });
    const previews = changed.length ? await fetchPreviews(changed.map(threadId)) : {};
    for (const each of changed) known.set(each.thread_id, { ...each, ...previews[each.thread_id] });
    return threads.map((each) => ({ ...known.get(each.thread_id), ...each }));
  }
  return usePages<ListedThread>({
    key: ["threads", filter, order],
    size: THREADS_PER_PAGE,
    identify: threadId,
    isPolled: isCheap(filter),
    fetch: (offset) =>
      post<Thread[]>("threads/search", {
        ...filter,
        offset,
        limit: THREADS_PER_PAGE,
        sort_by: "updated_at",
        sort_order: order,
        select: THREAD_FIELDS,
      }).then(withPreviews),
  });
}

export function useThreadCount(filter: object) {
  return useQuery({
    queryKey: ["threads", "count", filter],
    queryFn: isCheap(filter) ? () => post<number>("threads/count", filter) : skipToken,
    refetchInterval: POLL_MS,
  });
}
