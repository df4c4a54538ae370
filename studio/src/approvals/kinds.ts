// Reads what an interrupt asks for, and so how it can be answered.
import type { Described, Interrupt, Schema } from "../api/types";
import { asText, isObject, type Json, type JsonObject } from "../json";
import { choiceLabel } from "../ui/Editor";
import { tally } from "../ui/format";
import { resolve } from "../ui/schema";

export interface Option {
  answer: Json;
  label: string;
  description?: string;
}

export type Verdict = "approve" | "edit" | "reject" | "respond";

export interface Decision {
  verdict: Verdict;
  args?: Json;
  message?: string;
}

export interface Action {
  name: string;
  args: Json;
  description: string;
  schema?: Schema;
  verdicts: Verdict[];
  encode: (decision: Decision) => Json;
}

export type Kind =
  | { kind: "tools"; actions: Action[]; encode: (answers: Json[]) => Json }
  | { kind: "options"; options: Option[] }
  | { kind: "form"; schema: Schema }
  | { kind: "free" };

const VERDICTS: Verdict[] = ["approve", "edit", "reject", "respond"];
const objects = (value: Json | undefined) => (Array.isArray(value) ? value.filter(isObject) : []);
const first = (answers: Json[]) => answers[0] ?? null;

/** A tool call held by LangChain's `HumanInTheLoopMiddleware`. */
function heldCall(call: JsonObject, allowed: Json | undefined, schema?: Schema): Action {
  const name = asText(call.name);
  return {
    name,
    args: call.args ?? {},
    description: asText(call.description ?? ""),
    schema,
    verdicts: VERDICTS.filter((verdict) => !Array.isArray(allowed) || allowed.includes(verdict)),
    encode: ({ verdict: type, args = {}, message }): Json =>
      type === "edit"
        ? { type, edited_action: { name, args } }
        : message
          ? { type, message }
          : { type },
  };
}

function batchOfCalls(request: JsonObject): Action[] {
  return objects(request.action_requests).map((call) => {
    const review = objects(request.review_configs).find((each) => each.action_name === call.name);
    return heldCall(call, review?.allowed_decisions, review?.args_schema as Schema | undefined);
  });
}

/** One call on its own: the response schema has a branch for each decision allowed. */
function singleCall(call: JsonObject, root: Schema | null | undefined): Action {
  if (!root) return heldCall(call, undefined);
  const field = (schema: Schema | undefined, name: string) =>
    schema?.properties?.[name] && resolve(schema.properties[name], root);
  const branches = (root.oneOf ?? root.anyOf ?? [root]).map((branch) => resolve(branch, root));
  const allowed = branches.map((branch) => field(branch, "type")?.const ?? null);
  const args = field(field(branches[allowed.indexOf("edit")], "edited_action"), "args");
  return heldCall(call, allowed, args && { ...args, $defs: root.$defs });
}

const INBOX_NAMES = {
  approve: ["allow_accept", "accept"],
  edit: ["allow_edit", "edit"],
  reject: ["allow_ignore", "ignore"],
  respond: ["allow_respond", "response"],
} as const;

/** A `HumanInterrupt`, as `stepgraph.prebuilt.interrupt` defines it. */
function inboxAction(value: Json): Action | undefined {
  if (!isObject(value)) return undefined;
  const { action_request: request, config, description } = value;
  if (!isObject(request) || !isObject(config)) return undefined;
  const action = asText(request.action);
  return {
    name: action,
    args: request.args ?? {},
    description: asText(description ?? ""),
    verdicts: VERDICTS.filter((verdict) => config[INBOX_NAMES[verdict][0]]),
    encode: ({ verdict, args = {}, message = null }) => ({
      type: INBOX_NAMES[verdict][1],
      args: verdict === "edit" ? { action, args } : message,
    }),
  };
}

function toolsIn({ value, response_schema }: Interrupt): Kind | undefined {
  const tools = (actions: (Action | undefined)[], encode: (answers: Json[]) => Json) =>
    actions.length && actions.every((action) => action?.verdicts.length)
      ? { kind: "tools" as const, actions: actions as Action[], encode }
      : undefined;
  if (Array.isArray(value)) return tools(value.map(inboxAction), (answers) => answers);
  if (!isObject(value)) return undefined;
  if (value.type === "tool_approval") return tools([singleCall(value, response_schema)], first);
  return (
    tools(batchOfCalls(value), (decisions) => ({ decisions })) ?? tools([inboxAction(value)], first)
  );
}

export function kindOf(interrupt: Interrupt, described: Described | undefined): Kind {
  const tools = toolsIn(interrupt);
  if (tools) return tools;
  const schema = interrupt.response_schema;
  const options: Option[] =
    schema?.type === "boolean" && !described?.choices.length
      ? [true, false].map((answer) => ({ answer, label: choiceLabel(answer) }))
      : (described?.choices ?? []).map((each) => ({
          ...each,
          label: each.label || choiceLabel(each.name),
        }));
  if (options.length) return { kind: "options", options };
  return schema ? { kind: "form", schema } : { kind: "free" };
}

/** The sentence that a question asks, if it has one, and the rest of its value. */
export function promptOf(
  described: Described | undefined,
  kind: Kind,
): { prompt?: string; details?: Json } {
  if (kind.kind === "tools")
    return { prompt: `Run ${tally(kind.actions.map(({ name }) => name))}?` };
  return { prompt: described?.prompt ?? undefined, details: described?.details ?? undefined };
}
