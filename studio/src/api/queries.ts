import { skipToken, useInfiniteQuery, useQuery } from "@tanstack/react-query";
import { useMemo } from "react";
import { get, path, post } from "./http";
import type { Assistant, Finding, Outline, Schemas, Thread } from "./types";

export const POLL_MS = 2000;

export function useAssistants() {
  return useQuery({
    queryKey: ["assistants"],
    queryFn: () =>
      post<Assistant[]>("assistants/search", { limit: 1000, sort_by: "name", sort_order: "asc" }),
  });
}

function useOfAssistant<T>(assistant: string | undefined, address: (id: string) => string) {
  return useQuery({
    queryKey: ["assistant", assistant && address(assistant)],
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
    refetchInterval: ({ state }) => !!isPolled && state.data?.pages.length === 1 && POLL_MS,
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

export function useThreads(filter: object, order: "asc" | "desc", extra: "interrupts" | "opening") {
  return usePages<Thread>({
    key: ["threads", filter, order],
    size: THREADS_PER_PAGE,
    identify: threadId,
    isPolled: true,
    fetch: (offset) =>
      post("threads/search", {
        ...filter,
        offset,
        limit: THREADS_PER_PAGE,
        sort_by: "updated_at",
        sort_order: order,
        ...(extra === "opening"
          ? { select: THREAD_FIELDS, extract: { opening: "values.messages[0].content" } }
          : { select: [...THREAD_FIELDS, extra] }),
      }),
  });
}

export function useThreadCount(filter: object) {
  return useQuery({
    queryKey: ["threads", "count", filter],
    queryFn: () => post<number>("threads/count", filter),
    refetchInterval: POLL_MS,
  });
}
