// One thread as it stands, and what can be done to it.
import { skipToken, useMutation, useQuery, useQueryClient } from "@tanstack/react-query";
import { type Json, same } from "../json";
import { call, get, HttpError, path, post } from "./http";
import { fetchPreviews, POLL_MS, THREAD_FIELDS } from "./queries";
import type { Described, Run, State, Thread } from "./types";

export interface Snapshot {
  id: string;
  thread: Thread;
  state: State;
  questions: Record<string, Described>;
  assistant: string | undefined;
  lastRun: Run | undefined;
  activeRun: Run | undefined;
}

async function fetchSnapshot(id: string, known: Snapshot | undefined): Promise<Snapshot> {
  const [thread] = await post<Thread[]>("threads/search", { ids: [id], select: THREAD_FIELDS });
  if (!thread) throw new HttpError(404, `There is no thread ${id}.`);
  if (known && !known.activeRun && thread.status !== "busy" && same(thread, known.thread)) {
    return known;
  }
  // The runs come first, so that a run seen to have ended has all its steps in the state.
  const runs = await get<Run[]>(path`threads/${id}/runs?limit=100`);
  const state = await get<State>(path`threads/${id}/state`);
  const preview = (await fetchPreviews([id]))[id];
  // A thread that the library or the command line made has no runs, and names no graph.
  const named = runs[0]?.assistant_id ?? thread.metadata.assistant_id ?? preview?.graph;
  return {
    id,
    thread,
    state,
    questions: preview?.questions ?? {},
    assistant: typeof named === "string" ? named : undefined,
    lastRun: runs[0],
    activeRun:
      runs.find((run) => run.status === "running") ??
      runs.findLast((run) => run.status === "pending"),
  };
}

export function useSnapshot(id: string | undefined) {
  return useQuery({
    queryKey: ["thread", id],
    queryFn: id
      ? ({ client, queryKey }) => fetchSnapshot(id, client.getQueryData(queryKey))
      : skipToken,
    refetchInterval: POLL_MS,
    gcTime: 0,
  });
}

/** Runs `change`, and stays pending until the page shows what came of it. */
export function useAction<Argument = void, Result = unknown>(
  change: (argument: Argument) => Promise<Result>,
) {
  const client = useQueryClient();
  return useMutation({
    mutationFn: change,
    onSettled: () => {
      void client.invalidateQueries({ queryKey: ["threads"] });
      return client.invalidateQueries({ queryKey: ["thread"] });
    },
  });
}

export interface RunRequest {
  input?: Json;
  context?: Json;
  command?: { resume: Record<string, Json> };
  checkpoint_id?: string;
}

const ownRuns = new Set<string>();

export const wasStartedHere = (run: Run | undefined) => !!run && ownRuns.has(run.run_id);

async function createRun(thread: string, assistant: string | undefined, request: object) {
  const run = await post<Run>(path`threads/${thread}/runs`, {
    assistant_id: assistant,
    stream_mode: ["values", "messages-tuple", "tasks", "custom"],
    stream_subgraphs: true,
    stream_resumable: true,
    multitask_strategy: "reject",
    ...request,
  });
  ownRuns.add(run.run_id);
}

/** Starts a run on a new thread, and returns the thread's id. */
export async function startThread(assistant: string, request: RunRequest): Promise<string> {
  const { thread_id } = await post<Thread>("threads");
  try {
    await createRun(thread_id, assistant, request);
  } catch (refusal) {
    await call("DELETE", path`threads/${thread_id}`);
    throw refusal;
  }
  return thread_id;
}

/** Starts a run with the configuration and context of the one before it. */
export function continueThread({ id, assistant, lastRun }: Snapshot, request: RunRequest) {
  const { config, context } = lastRun?.kwargs ?? {};
  return createRun(id, assistant, { config, context, ...request });
}

export const cancelRun = (thread: string, run: string) =>
  post(path`threads/${thread}/runs/${run}/cancel?wait=true`);

/** Saves an edit as a child of a checkpoint, and returns the child's id. */
export async function editState(thread: string, parent: string, values: Json, asNode?: string) {
  const body = { values, checkpoint_id: parent, as_node: asNode };
  const child = await post<{ checkpoint_id: string }>(
    path`studio/api/threads/${thread}/fork`,
    body,
  );
  return child.checkpoint_id;
}
