// Draws checkpoints, newest first, as a tree: each branch keeps a lane until it meets its parent.
import type { Step } from "../api/types";

export interface Lanes {
  /** The lane of the row's own dot. */
  own: number;
  /** Lanes that come down from the row's children. */
  children: number[];
  /** Lanes that pass the row by. */
  passing: number[];
}

export function lanesOf(steps: Step[]): Lanes[] {
  const awaited: (string | null)[] = [];
  return steps.map((step) => {
    const children: number[] = [];
    const passing: number[] = [];
    awaited.forEach((id, lane) => {
      if (id) (id === step.id ? children : passing).push(lane);
    });
    const free = awaited.indexOf(null);
    const own = children[0] ?? (free < 0 ? awaited.length : free);
    for (const lane of children) awaited[lane] = null;
    awaited[own] = step.parent_id;
    return { own, children, passing };
  });
}
