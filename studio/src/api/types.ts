// The parts of the server's answers that the page reads.
import type { Json, JsonObject } from "../json";

export interface Assistant {
  assistant_id: string;
  graph_id: string;
  name: string;
  config: JsonObject;
  context: JsonObject;
}

export interface Schema {
  $ref?: string;
  $defs?: Record<string, Schema>;
  type?: string | string[];
  format?: string;
  description?: string;
  default?: Json;
  const?: Json;
  enum?: Json[];
  anyOf?: Schema[];
  items?: Schema;
  properties?: Record<string, Schema>;
  additionalProperties?: Schema | boolean;
  required?: string[];
}

export interface Outline {
  /** `stops` says that the graph was compiled with a breakpoint before the node. */
  nodes: { name: string; inner: Outline | null; stops: boolean }[];
  edges: { source: string; target: string; label: string | null; conditional: boolean }[];
}

export interface Graph {
  outline: Outline;
  forms: { input: Schema; state: Schema; context: Schema | null };
  /** Whether `messages` has no reducer. */
  replaces_chat: boolean;
}

export interface Finding {
  kind: string;
  message: string;
  fix: string;
  location: string | null;
  /** Paths of nodes: a subgraph's node is `outer:inner`. */
  nodes: string[];
}

export type Breakpoints = "*" | string[];

/** What a run is started with, besides its input. */
export interface Settings {
  assistant: string;
  /** The run that they were taken from. */
  run?: string | null;
  config: Json;
  context: Json;
  before: Breakpoints;
  after: Breakpoints;
}

export type Verdict = "approve" | "edit" | "reject" | "respond";

export interface ToolCall {
  name: string;
  args: Json;
  description: string;
  verdicts: Verdict[];
  schema: Schema | null;
}

/** What else than an answer ends a pause. `unconfirmed` is at-most-once work with no result. */
export interface Wait {
  kind: "question" | "sleep" | "event" | "unconfirmed";
  due: string | null;
  event: string | null;
  outcome: "answered" | "timed_out" | "event" | null;
  ended_at: string | null;
}

export interface Question {
  id: string;
  /** Changes when a node that runs again asks something else under the same id. */
  version: string;
  /** The path of the innermost node that asks. */
  node: string;
  prompt: string | null;
  details: Json;
  choices: { name: Json; label: string; description: string }[];
  schema: Schema;
  calls: ToolCall[];
  wait: Wait | null;
}

export type RunStatus = "pending" | "running" | "error" | "success" | "timeout" | "interrupted";

export interface Answer {
  question: string;
  prompt: string | null;
  value: Json;
  by: string | null;
  tab: string | null;
  at: string;
  /** That of the run that took it. */
  status: RunStatus;
}

export type ThreadStatus = "idle" | "busy" | "interrupted" | "error";

export interface Thread {
  thread_id: string;
  status: ThreadStatus;
  updated_at: string;
  metadata: JsonObject;
}

/** What only a thread's state can tell. */
export interface Preview {
  graph: string | null;
  summary: string;
  questions: Omit<Question, "node">[];
  next: string[];
}

export type ListedThread = Thread & { version: string; preview?: Preview | null };

export interface Failure {
  nodes: string[];
  error: string | null;
  message: string;
  traceback?: string;
}

/** One thread as it stands, or at the end of an earlier branch. */
export interface Snapshot {
  thread: Thread;
  /** Changes whenever the thread or one of its runs has. */
  version: string;
  is_head: boolean;
  checkpoint: string | null;
  values: Json;
  /** The paths of the nodes that run next. */
  next: string[];
  /** How many tool calls at the end of the conversation have no result. */
  open_calls: number;
  questions: Question[];
  answers: Answer[];
  /** The waits since the last input that a deadline or an event ended. */
  ended_waits: { id: string; prompt: string | null; wait: Wait }[];
  failure: Failure | null;
  active_run: { id: string; status: RunStatus } | null;
  last_input: Json;
  /** What the last run's model calls used, whether or not their replies are in the state. */
  usage: { input_tokens: number; output_tokens: number } | null;
  was_step: boolean;
  settings: Settings | null;
}

export interface Checkpoint {
  values: Json;
  next: string[];
  /** At an input's checkpoint, the input that it has yet to take. */
  input?: Json;
  settings: Settings | null;
}

/** The path since the last input. Nodes go by their paths. */
export interface Trail {
  visits: Record<string, number>;
  arrows: [string, string][];
  stopped: Record<string, Task["status"]>;
  due: string[];
  is_partial: boolean;
}

/** The versions of a message: the newest checkpoint of each, and which of them is shown. */
export interface Versions {
  tips: string[];
  current: number;
}

export interface Item {
  namespace: string[];
  key: string;
  value: Json;
  updated_at: string;
  score?: number | null;
}

export interface Task {
  id: string;
  node: string;
  status: "finished" | "paused" | "failed" | "cancelled";
  /** Whether it failed and its error handler ran in its place. */
  was_handled: boolean;
  /** In seconds. */
  duration: number | null;
  error: string | null;
}

/** A checkpoint without its values. */
export interface Step {
  id: string;
  parent_id: string | null;
  created_at: string;
  step: number | null;
  source: string;
  /** The node that an edit was written as, if one was chosen. */
  edited_as: string | null;
  /** The tasks whose writes made it. */
  tasks: Task[];
  /** The tasks that began from it, if any of them has not finished. */
  stopped: Task[];
  /** The waits that ended while the thread stood here. */
  waits: Wait[];
}

export interface Change {
  path: string;
  kind: "added" | "removed" | "changed";
  before: Json;
  after: Json;
}

export interface Author {
  checkpoint_id: string;
  step: number | null;
  label: string;
}

export type Blame = Record<string, { author: Author | null; items: (Author | null)[] | null }>;
