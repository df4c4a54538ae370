import { keepPreviousData, useQuery } from "@tanstack/react-query";
import { useEffect } from "react";
import { type Query, withQuery } from "../route";
import { get, path, post } from "./http";
import { usePages } from "./queries";
import type { Blame, Change, State, Step } from "./types";

/** A thread's own checkpoints, or those of one call of a subgraph. */
export interface Place {
  thread: string;
  namespace: string;
}

const address = ({ thread, namespace }: Place, what: string, query: Query) =>
  withQuery(path`studio/api/threads/${thread}/${what}`, { namespace, ...query });

const STEPS_PER_PAGE = 100;
const stepId = (step: Step) => step.id;

/** `version` changes whenever the thread has. */
export function useSteps(place: Place, version: string) {
  const pages = usePages<Step>({
    key: ["steps", place],
    size: STEPS_PER_PAGE,
    identify: stepId,
    fetch: (_offset, last) =>
      get(address(place, "steps", { before: last?.id, limit: `${STEPS_PER_PAGE}` })),
  });
  const { refetch } = pages.query;
  // biome-ignore lint/correctness/useExhaustiveDependencies: a new version is the reason to reload
  useEffect(() => void refetch({ cancelRefetch: false }), [refetch, version]);
  return pages;
}

/** A checkpoint (or the latest) and its ancestors, oldest first; with `turn`, since the input. */
export const branchQuery = (
  place: Place,
  checkpoint: string | undefined,
  turn: boolean,
  version?: string,
) => ({
  queryKey: ["branch", place, checkpoint, turn, version],
  queryFn: () => get<Step[]>(address(place, "branch", { checkpoint, turn: `${turn}` })),
  gcTime: 0,
});

export function useBranch(place: Place, checkpoint: string, turn: boolean, version?: string) {
  return useQuery({
    ...branchQuery(place, checkpoint, turn, version),
    placeholderData: keepPreviousData,
  });
}

// History never changes, so nothing below is asked for twice while it is in the cache.
const forever = { staleTime: Infinity, gcTime: 30_000 };

export function useStateAt(place: Place, checkpoint: string) {
  return useQuery({
    ...forever,
    queryKey: ["state", place, checkpoint],
    queryFn: () =>
      post<State>(path`threads/${place.thread}/state/checkpoint`, {
        checkpoint: { checkpoint_id: checkpoint, checkpoint_ns: place.namespace },
      }),
  });
}

/** Without `before`, what a step changed; `null` if the step before it is not stored. */
export function useDiff(place: Place, after: string, before?: string) {
  return useQuery({
    ...forever,
    queryKey: ["diff", place, before, after],
    queryFn: () => get<Change[] | null>(address(place, "diff", { before, after })),
  });
}

export function useBlame(place: Place, checkpoint: string) {
  return useQuery({
    ...forever,
    queryKey: ["blame", place, checkpoint],
    queryFn: () => get<Blame>(address(place, "blame", { checkpoint })),
  });
}
