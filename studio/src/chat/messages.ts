// LangChain's messages, as they look in JSON.
import { asText, isObject, type Json, type JsonObject } from "../json";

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
  invalid_tool_calls?: Json[];
  additional_kwargs?: { reasoning_content?: Json };
  usage_metadata?: {
    input_tokens: number;
    output_tokens: number;
    input_token_details?: { cache_read?: number };
    output_token_details?: { reasoning?: number };
  } | null;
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
  const isText = isObject(block) && reasoningOf(block) === undefined;
  return isText && typeof block.text === "string" ? block.text : undefined;
}

/** The text of a block of reasoning, as LangChain, Anthropic or OpenAI writes it. */
export function reasoningOf(block: Json): string | undefined {
  if (!isObject(block) || !["thinking", "reasoning"].includes(asText(block.type))) return undefined;
  const summary = Array.isArray(block.summary) ? block.summary.map(textOfBlock).join("\n\n") : "";
  return asText(block.thinking ?? block.reasoning ?? block.text ?? summary);
}

export function messagesIn(values: Json | undefined): Json[] {
  const messages = isObject(values) ? values.messages : values;
  return Array.isArray(messages) ? messages : [];
}

/** A message's blocks, with the reasoning that some providers put beside them. */
export function allBlocksOf(message: Message): Json[] {
  const reasoning = message.additional_kwargs?.reasoning_content;
  return reasoning ? [{ type: "reasoning", reasoning }, ...blocksOf(message)] : blocksOf(message);
}

/** Joins streamed text, and streamed reasoning, to the block of the same kind before it. */
function joinBlocks(before: Json[], more: Json[]): Json[] {
  const blocks = [...before];
  for (const block of more) {
    const last = blocks.at(-1) ?? null;
    const [text, reasoning] = [textOfBlock(block), reasoningOf(block)];
    if (text !== undefined) {
      const start = textOfBlock(last);
      blocks.splice(start === undefined ? blocks.length : -1, 1, (start ?? "") + text);
    } else if (reasoning !== undefined) {
      const start = reasoningOf(last);
      const joined = { type: "reasoning", reasoning: (start ?? "") + reasoning };
      blocks.splice(start === undefined ? blocks.length : -1, 1, joined);
    }
  }
  return blocks;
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
  const content = joinBlocks(before ? blocksOf(before) : [], allBlocksOf(chunk));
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
