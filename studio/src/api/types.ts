// The parts of the server's answers that the page reads.
import type { Json, JsonObject } from "../json";

export interface Assistant {
  assistant_id: string;
  graph_id: string;
  name: string;
}

export interface Schema {
  $ref?: string;
  $defs?: Record<string, Schema>;
  type?: string | string[];
  title?: string;
  description?: string;
  default?: Json;
  const?: Json;
  enum?: Json[];
  anyOf?: Schema[];
  oneOf?: Schema[];
  properties?: Record<string, Schema>;
  required?: string[];
}

export interface Schemas {
  input_schema: Schema | null;
  context_schema: Schema | null;
}

export interface Interrupt {
  id: string;
  value: Json;
  response_schema?: Schema | null;
}

/** An interrupt's value, as the server splits it. */
export interface Described {
  prompt: string | null;
  details: Json;
  choices: { name: Json; answer: Json; label: string; description: string }[];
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
  /** The open questions, by interrupt id. */
  questions: Record<string, Described>;
}

export type ListedThread = Thread & Partial<Preview>;

export interface Run {
  run_id: string;
  assistant_id: string;
  status: "pending" | "running" | "error" | "success" | "timeout" | "interrupted";
  kwargs?: { input?: Json; config?: JsonObject | null; context?: JsonObject | null };
  error?: { error: string; message: string } | null;
}

export interface State {
  values: Json;
  next: string[];
  checkpoint: { checkpoint_id: string | null } | null;
  tasks: { id: string; name: string; error: string | null; interrupts: Interrupt[] }[];
}

export interface Item {
  namespace: string[];
  key: string;
  value: Json;
  updated_at: string;
  score?: number | null;
}

export interface Outline {
  nodes: { name: string; inner: Outline | null }[];
  edges: { source: string; target: string; label: string | null; conditional: boolean }[];
  /** How each state key that has a reducer takes a write. */
  merges: Record<string, "messages" | "reducer">;
}

export interface Finding {
  kind: string;
  message: string;
  fix: string;
  location: string | null;
  /** Paths of nodes: a subgraph's node is `outer:inner`. */
  nodes: string[];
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
  /** The tasks whose writes made it. */
  tasks: Task[];
  /** The tasks that began from it, if any of them has not finished. */
  stopped: Task[];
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
