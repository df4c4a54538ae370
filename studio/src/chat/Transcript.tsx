import { Wrench } from "lucide-react";
import type { ReactNode } from "react";
import { asText, type Json } from "../json";
import { Some } from "../ui/basics";
import { number } from "../ui/format";
import { Value, WholeValue } from "../ui/Value";
import { Content } from "./Content";
import { asMessage, type Message, roleOf, type ToolCall } from "./messages";

function tokensOf(usage: NonNullable<Message["usage_metadata"]>) {
  const part = (amount: number | undefined, name: string) =>
    amount ? ` (${number(amount)} ${name})` : "";
  const input = `${number(usage.input_tokens)} in${part(usage.input_token_details?.cache_read, "cached")}`;
  const output = `${number(usage.output_tokens)} out${part(usage.output_token_details?.reasoning, "reasoning")}`;
  return `Tokens: ${input}, ${output}`;
}

function Call({ call, result }: { call: ToolCall; result: Message | undefined }) {
  return (
    <div className="call">
      <header>
        <Wrench />
        <code>{call.name}</code>
      </header>
      <WholeValue value={call.args} />
      {result && (
        <footer className={result.status === "error" ? "failed" : undefined}>
          <Content message={result} />
        </footer>
      )}
    </div>
  );
}

function Entry(props: { value: Json; results: Map<unknown, Message>; children: ReactNode }) {
  const { value, results } = props;
  const message = asMessage(value);
  if (!message) return <Value value={value} />;
  const role = roleOf(message);
  const usage = message.usage_metadata;
  return (
    <article className={`message ${role}`} aria-label={`Message from ${role}`}>
      {role !== "user" && (
        <header>
          <span>{asText(message.name ?? role)}</span>
          {usage && <small>{tokensOf(usage)}</small>}
        </header>
      )}
      <Content message={message} />
      {message.tool_calls?.map((call, index) => (
        <Call key={index} call={call} result={results.get(call.id)} />
      ))}
      {message.invalid_tool_calls?.map((call, index) => (
        <Value key={index} value={{ "invalid tool call": call }} />
      ))}
      {props.children}
    </article>
  );
}

/** A conversation, with each tool's result under its call. */
export function Transcript(props: {
  saved: Json[];
  drafts?: Iterable<Message>;
  helping?: number;
  /** Returns what to put under the message at an index. */
  footer?: (message: Message, index: number) => ReactNode;
}) {
  const savedIds = new Set(props.saved.map((value) => asMessage(value)?.id));
  const drafts = [...(props.drafts ?? [])].filter(({ id }) => !savedIds.has(id));
  const all = [...props.saved, ...(drafts as unknown as Json[])];
  // An id may be used again in a later turn, so a result belongs to the latest call with its id.
  const openCalls = new Map<unknown, Map<unknown, Message>>();
  const entries = all.flatMap((value, index) => {
    const message = asMessage(value);
    const resultsOfCaller = message?.tool_call_id && openCalls.get(message.tool_call_id);
    if (resultsOfCaller) {
      resultsOfCaller.set(message.tool_call_id, message);
      openCalls.delete(message.tool_call_id);
      return [];
    }
    const results = new Map<unknown, Message>();
    for (const call of message?.tool_calls ?? []) openCalls.set(call.id, results);
    return [{ value, results, message, index }];
  });
  return (
    <div className="transcript" role="log" aria-label="Conversation">
      <Some of={entries} helping={props.helping ?? 60} fromEnd>
        {({ message, index, ...entry }) => (
          <Entry key={index} {...entry}>
            {message && props.footer?.(message, index)}
          </Entry>
        )}
      </Some>
    </div>
  );
}
