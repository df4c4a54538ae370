// Follows a run's stream. Starting a run and rejoining one after a reload are the same thing:
// the server replays the run's events from the first.
import { useQueryClient } from "@tanstack/react-query";
import { useEffect, useState } from "react";
import { api, events } from "../api/http";
import { POLL_MS } from "../api/queries";
import { asMessage, type Message, withChunk } from "../chat/messages";
import { prefixOf } from "../graph/paths";
import { isObject, type Json } from "../json";

export interface Live {
  run: string;
  /** The root graph's latest values. They are plain JSON, so only the chat shows them. */
  values?: Json;
  /** Messages streamed since the last `values`. */
  drafts: Map<string, Message>;
  /** The running tasks, by their ids. Absent if the run streams no tasks. */
  running?: Map<string, { namespace: string; path: string }>;
  /** What a node last sent to the stream writer. */
  progress?: Json;
}

export const runningPaths = (live: Live | undefined) =>
  live?.running && [...live.running.values()].map(({ path }) => path);

/** Ends one task of a node. Without its id, any will do, because only their number is shown. */
function end({ running }: Live, namespace: string, node: string, id?: string) {
  if (!running) return;
  const path = prefixOf(namespace) + node;
  const [alike = ""] =
    [...running].find(([, task]) => task.namespace === namespace && task.path === path) ?? [];
  if (!id || !running.delete(id)) running.delete(alike);
  // A node that leaves its subgraph with a `Command` reports no end of its own.
  for (const [inner, task] of running) if (id && task.namespace.includes(id)) running.delete(inner);
}

function take(live: Live, mode: string, namespace: string, data: Json) {
  if (mode === "values" && !namespace) {
    if (isObject(data) && "__interrupt__" in data) return;
    live.values = data;
    live.drafts.clear();
  } else if (mode.startsWith("messages") && Array.isArray(data)) {
    const chunk = asMessage(data[0]);
    if (chunk?.id) live.drafts.set(chunk.id, withChunk(live.drafts.get(chunk.id), chunk));
  } else if (mode === "tasks" && isObject(data)) {
    live.running ??= new Map();
    const [id, node] = [`${data.id}`, `${data.name}`];
    if ("triggers" in data) live.running.set(id, { namespace, path: prefixOf(namespace) + node });
    else end(live, namespace, node, id);
  } else if (mode === "updates" && isObject(data)) {
    // A task whose result is reused, from a cache or an earlier run, says only here that it ended.
    const { __metadata__: about, ...results } = data;
    if (!isObject(about) || !about.cached) return;
    for (const node of Object.keys(results)) end(live, namespace, node);
  } else if (mode === "custom") {
    live.progress = data;
  }
}

const REFRESH_MS = 250;
const PAINT_MS = 40;

// After an event of these modes, the thread has stored something new.
const STORED_MODES = ["values", "updates", "tasks", "checkpoints", "debug"];

/** Returns a function that has `action` called soon, once however often it is called meanwhile. */
function throttled(delay: number, signal: AbortSignal, action: () => void) {
  let isDue = false;
  return () => {
    if (isDue) return;
    isDue = true;
    setTimeout(() => {
      isDue = false;
      if (!signal.aborted) action();
    }, delay);
  };
}

export function useLive(thread: string | undefined, run: string | undefined): Live | undefined {
  const client = useQueryClient();
  const [live, setLive] = useState<Live>();

  useEffect(() => {
    if (!thread || !run) return;
    const address = api("threads/runs/stream", { thread, run });
    const stop = new AbortController();
    const current: Live = { run, drafts: new Map() };
    const refresh = (cancelRefetch = true) =>
      client.invalidateQueries({ queryKey: ["thread", thread] }, { cancelRefetch });
    const paint = throttled(PAINT_MS, stop.signal, () => setLive({ ...current }));
    const refreshSoon = throttled(REFRESH_MS, stop.signal, () => refresh(false));
    let lastId: string | undefined;

    async function listen() {
      for await (const { id, event, data } of events(address, lastId, stop.signal)) {
        const [mode = "", ...namespace] = event.split("|");
        lastId = id ?? lastId;
        take(current, mode, namespace.join("|"), data);
        paint();
        if (STORED_MODES.includes(mode)) refreshSoon();
      }
    }

    // Whether the stream ended or broke, the thread says if the run is over, or why it can't.
    void (async () => {
      while (!stop.signal.aborted) {
        await listen().catch(() => {});
        if (stop.signal.aborted) return;
        void client.invalidateQueries({ queryKey: ["threads"] });
        await refresh();
        await new Promise((wake) => setTimeout(wake, POLL_MS));
      }
    })();
    return () => stop.abort();
  }, [client, thread, run]);

  return live?.run === run ? live : undefined;
}
