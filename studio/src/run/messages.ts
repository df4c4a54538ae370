// LangChain's messages, as they look in JSON.
import { isObject, type Json, type JsonObject } from "../json";

export interface ToolCall {
  id?: string | null;
  name: string;
  /** While it is streamed, the JSON text so far. */
  args: Json;
}

export interface Message {
  id?: string | null;
  type?: string;
  role?: string;
  name?: string | null;
  content: Json;
  status?: string;
  tool_call_id?: string;
  tool_calls?: ToolCall[];
  tool_call_chunks?: {
    id: string | null;
    name: string | null;
    args: string | null;
    index: number | null;
  }[];
  usage_metadata?: { input_tokens: number; output_tokens: number } | null;
}

const ROLES = new Map(
  Object.entries({
    human: "user",
    user: "user",
    ai: "assistant",
    assistant: "assistant",
    AIMessageChunk: "assistant",
    tool: "tool",
    function: "tool",
    system: "system",
    developer: "system",
    chat: "other",
  }),
);

export const roleOf = (message: Message) => ROLES.get(message.type ?? message.role ?? "");

/** State holds whatever users put there, so only what has a message's whole shape counts. */
export function asMessage(value: Json | undefined): Message | undefined {
  if (!isObject(value) || !("content" in value)) return undefined;
  const calls = value.tool_calls ?? [];
  const isCall = (call: Json) => isObject(call) && typeof call.name === "string";
  const message = value as unknown as Message;
  return roleOf(message) && Array.isArray(calls) && calls.every(isCall) ? message : undefined;
}

export const blocksOf = ({ content }: Message): Json[] =>
  Array.isArray(content) ? content : content ? [content] : [];

export function textOfBlock(block: Json): string | undefined {
  if (typeof block === "string") return block;
  return isObject(block) && typeof block.text === "string" ? block.text : undefined;
}

export const textOf = (message: Message) => blocksOf(message).map(textOfBlock).join("");

/** A message without the fields that are empty. */
export function essentials(message: JsonObject): JsonObject {
  const isEmpty = (field: Json) => ["null", "{}", "[]"].includes(JSON.stringify(field));
  return Object.fromEntries(Object.entries(message).filter(([, field]) => !isEmpty(field)));
}

/** The message so far, with one more streamed chunk. */
export function withChunk(before: Message | undefined, chunk: Message): Message {
  if (chunk.type !== "AIMessageChunk") return chunk;
  const calls = [...(before?.tool_calls ?? [])];
  const parts = [...(before?.tool_call_chunks ?? [])];
  for (const part of chunk.tool_call_chunks ?? []) {
    const known = part.index === null ? -1 : parts.findIndex(({ index }) => index === part.index);
    const at = known < 0 ? parts.push(part) - 1 : known;
    const { id = part.id, name = "", args = "" } = calls[at] ?? {};
    calls[at] = { id, name: name + (part.name ?? ""), args: `${args}${part.args ?? ""}` };
  }
  const content = (before ? textOf(before) : "") + textOf(chunk);
  return { id: chunk.id, type: "ai", content, tool_calls: calls, tool_call_chunks: parts };
}

/** The tokens that the model messages in some values report. */
export function usageIn(value: Json): { input: number; output: number } {
  const usage = asMessage(value)?.usage_metadata;
  if (usage) return { input: usage.input_tokens, output: usage.output_tokens };
  const total = { input: 0, output: 0 };
  for (const part of Array.isArray(value) || isObject(value) ? Object.values(value) : []) {
    const { input, output } = usageIn(part);
    total.input += input;
    total.output += output;
  }
  return total;
}
