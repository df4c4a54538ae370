// The path that a run took through a graph, since its input.
import { keepPreviousData, skipToken, useQuery, useQueryClient } from "@tanstack/react-query";
import { branchQuery, type Place } from "../api/history";
import type { Outline, Step, Task } from "../api/types";
import { isPartial } from "../history/steps";
import type { Arrow } from "./layout";

export interface Trail {
  /** How many times each node finished, by path. */
  visits: Map<string, number>;
  /** For each node, those that ran in the step before it. */
  after: Map<string, Set<string>>;
  /** The nodes at which the run stands. */
  stopped: Map<string, Task["status"]>;
  /** Whether there were earlier steps too, so that the counts may be short. */
  isPartial: boolean;
}

export const emptyTrail = (): Trail => ({
  visits: new Map(),
  after: new Map(),
  stopped: new Map(),
  isPartial: false,
});

export const namespaceOf = (outer: string, task: Task) =>
  `${outer && `${outer}|`}${task.node}:${task.id}`;

/** The path of the subgraph whose checkpoints are in a namespace, with a colon after it. */
export const prefixOf = (namespace: string) =>
  namespace && `${namespace.replace(/:[^|]*/g, "").replaceAll("|", ":")}:`;

export function innerOf(outline: Outline | undefined, node: string): Outline | undefined {
  return outline?.nodes.find(({ name }) => name === node)?.inner ?? undefined;
}

export const outlineAt = (root: Outline | undefined, namespace: string) =>
  prefixOf(namespace).split(":").slice(0, -1).reduce(innerOf, root);

export interface Position {
  place: Place;
  checkpoint: string | undefined;
  /** Whether no node is due after it. */
  isEnd: boolean;
}

interface Walk {
  trail: Trail;
  open: ReadonlySet<string>;
  stepsTo: (at: Position) => Promise<Step[]>;
}

async function follow(walk: Walk, at: Position, outline: Outline) {
  const { trail, open } = walk;
  const prefix = prefixOf(at.place.namespace);
  const steps = await walk.stepsTo(at);
  const stopped = steps.at(-1)?.stopped ?? [];
  trail.isPartial ||= isPartial(steps);
  const lastCalls = new Map<string, Task>();
  let previous: string[] = [];

  function reach(node: string) {
    trail.after.set(node, new Set([...(trail.after.get(node) ?? []), ...previous]));
  }
  function finish(names: string[]) {
    const nodes = names.map((name) => prefix + name);
    for (const node of nodes) {
      reach(node);
      trail.visits.set(node, (trail.visits.get(node) ?? 0) + 1);
    }
    if (nodes.length) previous = [...new Set(nodes)];
  }

  // An entrypoint begins with no task for its start.
  const [first] = [...steps.flatMap(({ tasks }) => tasks), ...stopped];
  if (steps[0]?.source === "input" && first?.node !== "__start__") finish(["__start__"]);
  for (const { tasks } of steps) {
    finish(tasks.map(({ node }) => node));
    for (const task of tasks) lastCalls.set(task.node, task);
  }
  for (const task of stopped) {
    reach(prefix + task.node);
    // Of several tasks of one node, a failure is what matters.
    if (task.status !== "finished" && trail.stopped.get(prefix + task.node) !== "failed") {
      trail.stopped.set(prefix + task.node, task.status);
    }
    lastCalls.set(task.node, task);
  }
  if (at.isEnd && steps.length) finish(["__end__"]);

  for (const [node, task] of lastCalls) {
    const inner = innerOf(outline, node);
    if (!inner || !open.has(prefix + node)) continue;
    const place = { ...at.place, namespace: namespaceOf(at.place.namespace, task) };
    await follow(walk, { place, checkpoint: undefined, isEnd: task.status === "finished" }, inner);
  }
}

/** `version` changes whenever the tasks at the position may have. */
export function useTrail(
  at: Position | undefined,
  root: Outline,
  open: ReadonlySet<string>,
  version?: string,
) {
  const client = useQueryClient();
  // The timeline usually wants the same steps, and holds them in the cache.
  const stepsTo = ({ place, checkpoint }: Position) =>
    client.fetchQuery({
      ...branchQuery(place, checkpoint, true, version),
      staleTime: checkpoint ? Infinity : 0,
    });
  async function load(at: Position) {
    const trail = emptyTrail();
    const outline = outlineAt(root, at.place.namespace);
    if (outline) await follow({ trail, open, stepsTo }, at, outline);
    return trail;
  }
  return useQuery({
    queryKey: ["trail", at, [...open], version],
    queryFn: at?.checkpoint ? () => load(at) : skipToken,
    placeholderData: keepPreviousData,
    gcTime: 0,
  }).data;
}

/** A fixed edge is taken whenever its source has run; a router's only if its target ran next. */
export function isTaken({ source, target, conditional }: Arrow, { visits, after }: Trail) {
  return (
    !!after.get(target)?.has(source) || (!conditional && visits.has(source) && after.has(target))
  );
}
