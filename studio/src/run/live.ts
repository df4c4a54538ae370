// Follows a run's stream. Starting a run and rejoining one after a reload are the same thing:
// the server replays the run's events from the first.
import { useQueryClient } from "@tanstack/react-query";
import { useEffect, useState } from "react";
import { events, path } from "../api/http";
import { POLL_MS } from "../api/queries";
import { isObject, type Json } from "../json";
import { asMessage, type Message, withChunk } from "./messages";

export interface Live {
  run: string;
  values?: Json;
  /** Messages streamed since the last `values`. */
  drafts: Map<string, Message>;
  /** The path of each running task's node, by the task's id. */
  running: Map<string, string>;
  /** The paths of the nodes that have started, and for each those that ran just before it. */
  started: Map<string, Set<string>>;
  /** What a node last sent to the stream writer. */
  progress?: Json;
}

class Follower {
  readonly live: Live;
  /** For each call of a graph, the nodes of its last step and of the one under way. */
  private readonly steps = new Map<string, { last: string[]; now: string[]; hasResult: boolean }>();

  constructor(run: string) {
    this.live = { run, drafts: new Map(), running: new Map(), started: new Map() };
  }

  take(event: string, data: Json) {
    const [mode, ...namespace] = event.split("|");
    if (mode === "values" && !namespace.length) {
      if (isObject(data) && "__interrupt__" in data) return;
      this.live.values = data;
      this.live.drafts.clear();
    } else if (mode === "messages" && Array.isArray(data)) {
      const chunk = asMessage(data[0]);
      if (chunk?.id)
        this.live.drafts.set(chunk.id, withChunk(this.live.drafts.get(chunk.id), chunk));
    } else if (mode === "tasks" && isObject(data)) {
      this.task(namespace, `${data.id}`, `${data.name}`, "triggers" in data);
    } else if (mode === "custom") {
      this.live.progress = data;
    }
  }

  private task(namespace: string[], id: string, name: string, isStart: boolean) {
    const prefix = namespace.map((part) => `${part.split(":")[0]}:`).join("");
    const call = namespace.join("|");
    let step = this.steps.get(call) ?? { last: [], now: [`${prefix}__start__`], hasResult: true };
    if (isStart) {
      if (step.hasResult) step = { last: step.now, now: [], hasResult: false };
      const node = prefix + name;
      if (!step.now.includes(node)) step.now.push(node);
      this.live.running.set(id, node);
      this.live.started.set(node, new Set([...(this.live.started.get(node) ?? []), ...step.last]));
    } else {
      step.hasResult = true;
      this.live.running.delete(id);
    }
    this.steps.set(call, step);
  }
}

const PAINT_MS = 40;

export function useLive(thread: string | undefined, run: string | undefined): Live | undefined {
  const client = useQueryClient();
  const [live, setLive] = useState<Live>();

  useEffect(() => {
    if (!thread || !run) return;
    const address = path`threads/${thread}/runs/${run}/stream`;
    const stop = new AbortController();
    const follower = new Follower(run);
    const refresh = () => client.invalidateQueries({ queryKey: ["thread", thread] });
    let lastId: string | undefined;
    let isPaintDue = false;

    function paint() {
      isPaintDue = false;
      if (!stop.signal.aborted) setLive({ ...follower.live });
    }

    async function listen() {
      for await (const { id, event, data } of events(address, lastId, stop.signal)) {
        const hadValues = follower.live.values !== undefined;
        lastId = id ?? lastId;
        follower.take(event, data);
        if (!isPaintDue) setTimeout(paint, PAINT_MS);
        isPaintDue = true;
        if (!hadValues && event === "values") void refresh(); // The input has been saved.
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
