import { keepPreviousData, skipToken, useQuery } from "@tanstack/react-query";
import { useEffect } from "react";
import type { Query } from "../route";
import { api, get } from "./http";
import { POLL_MS, usePages } from "./queries";
import type { Blame, Change, Checkpoint, Step, Trail, Versions } from "./types";

/** A thread's own checkpoints, or those of one call of a subgraph. */
export interface Place {
  thread: string;
  namespace: string;
}

const address = (place: Place, what: string, query: Query) =>
  api(`threads/${what}`, { ...place, ...query });

const STEPS_PER_PAGE = 100;
const stepId = (step: Step) => step.id;

/** `version` changes whenever the thread has. */
export function useSteps(place: Place, version: string) {
  const pages = usePages<Step, string>({
    key: ["steps", place],
    identify: stepId,
    async fetch(before) {
      const query = { before, limit: `${STEPS_PER_PAGE}` };
      const rows = await get<Step[]>(address(place, "steps", query), JSON.parse);
      return { rows, next: rows[STEPS_PER_PAGE - 1]?.id ?? null };
    },
  });
  const { refetch } = pages.query;
  // biome-ignore lint/correctness/useExhaustiveDependencies: a new version is the reason to reload
  useEffect(() => void refetch({ cancelRefetch: false }), [refetch, version]);
  return pages;
}

const briefly = { placeholderData: keepPreviousData, gcTime: 0 };

/** A checkpoint and its ancestors, oldest first; with `turn`, since the input. */
export function useBranch(place: Place, checkpoint: string, turn: boolean, version?: string) {
  return useQuery({
    ...briefly,
    queryKey: ["branch", place, checkpoint, turn, version],
    queryFn: () =>
      get<Step[]>(address(place, "branch", { checkpoint, turn: `${turn}` }), JSON.parse),
  });
}

/** A checkpoint, and a text that changes whenever its tasks may have. */
export interface Position {
  place: Place;
  checkpoint: string;
  version: string;
}

/** The path to a position, also inside the subgraphs that are `open`. */
export function useTrail(at: Position | undefined, open: ReadonlySet<string>, isRunning: boolean) {
  const opened = [...open].join("\n");
  return useQuery({
    ...briefly,
    queryKey: ["thread", at?.place.thread, "trail", at, opened],
    // A run may stream nothing when a task ends, or when a subgraph takes a step.
    refetchInterval: isRunning && POLL_MS,
    queryFn: at
      ? () => get<Trail>(address(at.place, "trail", { checkpoint: at.checkpoint, opened }))
      : skipToken,
  }).data;
}

/** The versions of each message that has several, by its index. */
export function useVersions(at: Position | undefined) {
  return useQuery({
    gcTime: 0,
    queryKey: ["versions", at],
    queryFn: at
      ? () =>
          get<Record<number, Versions>>(
            address(at.place, "versions", { checkpoint: at.checkpoint }),
          )
      : skipToken,
  }).data;
}

// History never changes, so nothing below is asked for twice while it is in the cache.
function usePast<T>(place: Place, what: string, query: Query, enabled = true) {
  return useQuery({
    enabled,
    staleTime: Infinity,
    gcTime: 30_000,
    queryKey: [what, place, query],
    queryFn: () => get<T>(address(place, what, query)),
  });
}

export const useCheckpoint = (place: Place, checkpoint: string) =>
  usePast<Checkpoint>(place, "checkpoint", { checkpoint });

export const useExists = (place: Place, checkpoint: string | undefined) =>
  usePast<Checkpoint>(place, "checkpoint", { checkpoint }, !!checkpoint).isSuccess;

/** Without `before`, what a step changed; `null` if the step before it is not stored. */
export const useDiff = (place: Place, after: string, before?: string) =>
  usePast<Change[] | null>(place, "diff", { before, after });

export const useBlame = (place: Place, checkpoint: string) =>
  usePast<Blame>(place, "blame", { checkpoint });

/** The step that added a message: its checkpoint, the one before, and the message's index there. */
export const useOrigin = (place: Place, checkpoint: string, index: number) =>
  usePast<{ checkpoint: string; parent: string | null; index: number }>(place, "origin", {
    checkpoint,
    index: `${index}`,
  });
