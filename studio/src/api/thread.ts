// One thread as it stands, and acting on it.
import { skipToken, useMutation, useQuery, useQueryClient } from "@tanstack/react-query";
import { useRef } from "react";
import { api, get } from "./http";
import { POLL_MS } from "./queries";
import type { Snapshot } from "./types";

/** `branch` is the last checkpoint of an earlier branch to show. */
export function useSnapshot(thread: string | undefined, branch?: string) {
  return useQuery({
    queryKey: ["thread", thread, branch],
    queryFn: thread
      ? async ({ client, queryKey }) => {
          const known = client.getQueryData<Snapshot>(queryKey);
          const query = { thread, branch, known: known?.version };
          return (await get<Snapshot | null>(api("threads/view", query))) ?? (known as Snapshot);
        }
      : skipToken,
    placeholderData: (before) => (before?.thread.thread_id === thread ? before : undefined),
    refetchInterval: POLL_MS,
    gcTime: 0,
  });
}

/**
 * An action stays pending until the page shows what came of it. Meanwhile it cannot be started
 * again, even by a second click that comes before the next render.
 */
export function useAction<Argument = void>(change: (argument: Argument) => Promise<unknown>) {
  const client = useQueryClient();
  const isUnderWay = useRef(false);
  const { mutate, isPending, error, reset } = useMutation({
    mutationFn: change,
    async onSettled() {
      void client.invalidateQueries({ queryKey: ["threads"] });
      await client.invalidateQueries({ queryKey: ["thread"] });
      isUnderWay.current = false;
    },
  });
  function start(argument: Argument) {
    if (isUnderWay.current) return;
    isUnderWay.current = true;
    mutate(argument);
  }
  return { start, isPending, error, reset };
}
