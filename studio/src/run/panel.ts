import type { Graph, Snapshot } from "../api/types";
import type { Json } from "../json";
import type { Launcher } from "./launcher";
import type { Live } from "./live";

/** New input. A chat's `message` is added to it. With `step`, the run stops before each step. */
export interface Turn {
  input: Json | undefined;
  message?: string;
  step?: boolean;
}

/** What the chat and the input form both work with. */
export interface PanelProps {
  graph: Graph;
  /** Absent until the first run has made a thread. */
  snapshot: Snapshot | undefined;
  /** Names the thread, or else the assistant, in the keys of drafts. */
  scope: string;
  launcher: Launcher;
  live: Live | undefined;
  /** Starts a run, and returns its thread's id. */
  startTurn: (turn: Turn) => Promise<string>;
}
