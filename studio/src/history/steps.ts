import type { Step, Task } from "../api/types";
import { tally } from "../ui/format";

const START = "__start__";

/** The tasks of a step in which a node really ran. */
export const timed = (tasks: Task[]) =>
  tasks.filter((task) => task.duration !== null && task.node !== START);

/** Tasks of one step run together, so it lasts as long as the slowest. */
export const lengthOf = (tasks: Task[]) =>
  tasks.reduce((most, task) => Math.max(most, task.duration ?? 0), 0);

export const namesOf = (tasks: Task[]) => tally(tasks.map(({ node }) => node));

/** Whether a turn's steps stop short of its input: it is too long, or has been pruned. */
export const isPartial = ([first]: Step[]) => !!first && first.source !== "input";

/** Who made a checkpoint. */
export function titleOf({ source, tasks }: Step): string {
  if (source === "input") return "Input";
  if (source === "update") return "Manual edit";
  if (source === "fork") return "Fork";
  return tasks[0]?.node === START ? "Start" : namesOf(tasks) || "Step";
}
