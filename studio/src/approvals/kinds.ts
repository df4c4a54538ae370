// Reads what an interrupt asks for, and so how it can be answered.
import type { Interrupt, Schema } from "../api/types";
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

function asOption(option: Json): Option | undefined {
  if (Array.isArray(option)) return undefined;
  if (!isObject(option)) return { answer: option, label: choiceLabel(option) };
  if (option.id === undefined) return undefined;
  const description = option.description ? asText(option.description) : undefined;
  return { answer: option.id, label: asText(option.label ?? option.id), description };
}

export function kindOf(interrupt: Interrupt): Kind {
  const tools = toolsIn(interrupt);
  if (tools) return tools;
  const { value, response_schema } = interrupt;
  const schema = response_schema && resolve(response_schema);
  // A button sends one option, which a schema for an object or a list would refuse.
  const offered =
    isObject(value) && !schema?.properties && schema?.type !== "array" && value.options;
  const choices = offered || schema?.enum || (schema?.type === "boolean" && [true, false]);
  const options = Array.isArray(choices) ? choices.map(asOption) : [];
  if (options.length && options.every((option) => !!option)) return { kind: "options", options };
  return response_schema ? { kind: "form", schema: response_schema } : { kind: "free" };
}

const PROMPT_KEYS = ["question", "prompt", "message", "title", "description"];

/** Splits an interrupt's value into the sentence it asks, if it has one, and the rest. */
export function promptOf(value: Json, kind: Kind): { prompt?: string; details?: Json } {
  if (kind.kind === "tools")
    return { prompt: `Run ${tally(kind.actions.map(({ name }) => name))}?` };
  if (typeof value === "string") return { prompt: value };
  if (!isObject(value)) return { details: value ?? undefined };
  const key = PROMPT_KEYS.find((each) => typeof value[each] === "string");
  const rest = Object.entries(value).filter(
    ([name]) => name !== key && !(name === "options" && kind.kind === "options"),
  );
  return {
    prompt: key && asText(value[key]),
    details: rest.length ? Object.fromEntries(rest) : undefined,
  };
}
