// A node's path is the names from the root graph down, joined by colons. A namespace says the same
// of one call of a subgraph, with the id of each calling task.
import type { Outline, Task } from "../api/types";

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

/** A path as people read it. */
export const nameOf = (path: string) =>
  path
    .split(":")
    .map((name) => (name === "__start__" ? "Start" : name))
    .join(" › ");
