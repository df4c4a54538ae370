import { ArrowUp, Wrench } from "lucide-react";
import { useState } from "react";
import { asText, isObject, type Json } from "../json";
import { Button, Some } from "../ui/basics";
import { Form } from "../ui/Editor";
import { count } from "../ui/format";
import { Text, Value } from "../ui/Value";
import { asMessage, blocksOf, type Message, roleOf, type ToolCall, textOfBlock } from "./messages";

export function messagesIn(values: Json | undefined): Json[] {
  const messages = isObject(values) ? values.messages : values;
  return Array.isArray(messages) ? messages : [];
}

// Providers repeat a message's tool calls among its blocks.
const CALL_BLOCKS = ["tool_use", "tool_call", "function_call"];

function Content({ message }: { message: Message }) {
  return blocksOf(message).map((block, index) => {
    const text = textOfBlock(block);
    if (text === undefined) {
      const isCall = isObject(block) && CALL_BLOCKS.includes(asText(block.type));
      return !isCall && <Value key={index} value={block} depth={0} />;
    }
    return (
      <p key={index} className="text" dir="auto">
        <Text>{text}</Text>
      </p>
    );
  });
}

function Call({ call, result }: { call: ToolCall; result: Message | undefined }) {
  return (
    <div className="call">
      <header>
        <Wrench />
        <code>{call.name}</code>
      </header>
      <Value value={call.args} />
      {result && (
        <footer className={result.status === "error" ? "failed" : undefined}>
          <Content message={result} />
        </footer>
      )}
    </div>
  );
}

function Entry({ value, results }: { value: Json; results: Map<unknown, Message> }) {
  const message = asMessage(value);
  if (!message) return <Value value={value} />;
  const role = roleOf(message);
  const usage = message.usage_metadata;
  return (
    <article className={`message ${role}`} aria-label={`Message from ${role}`}>
      {role !== "user" && (
        <header>
          <span>{asText(message.name ?? role)}</span>
          {usage && <small>{count(usage.input_tokens + usage.output_tokens, "token")}</small>}
        </header>
      )}
      <Content message={message} />
      {message.tool_calls?.map((call, index) => (
        <Call key={index} call={call} result={results.get(call.id)} />
      ))}
    </article>
  );
}

/** A conversation, with each tool's result under its call. */
export function Transcript(props: { saved: Json[]; drafts?: Iterable<Message>; helping?: number }) {
  const savedIds = new Set(props.saved.map((value) => asMessage(value)?.id));
  const drafts = [...(props.drafts ?? [])].filter(({ id }) => !savedIds.has(id));
  const all = [...props.saved, ...(drafts as unknown as Json[])];
  // An id may be used again in a later turn, so a result belongs to the latest call with its id.
  const openCalls = new Map<unknown, Map<unknown, Message>>();
  const entries = all.flatMap((value) => {
    const message = asMessage(value);
    const resultsOfCaller = message?.tool_call_id && openCalls.get(message.tool_call_id);
    if (resultsOfCaller) {
      resultsOfCaller.set(message.tool_call_id, message);
      openCalls.delete(message.tool_call_id);
      return [];
    }
    const results = new Map<unknown, Message>();
    for (const call of message?.tool_calls ?? []) openCalls.set(call.id, results);
    return [{ value, results }];
  });
  return (
    <div className="transcript" role="log" aria-label="Conversation">
      <Some of={entries} helping={props.helping ?? 60} fromEnd>
        {(entry, index) => <Entry key={index} {...entry} />}
      </Some>
    </div>
  );
}

/** `onSend` calls `clear` once the server has the message, so a refused one is not lost. */
export function Composer(props: {
  isDisabled: boolean;
  onSend: (text: string, clear: () => void) => void;
}) {
  const [text, setText] = useState("");
  const canSend = !props.isDisabled && !!text.trim();
  function send() {
    if (canSend) props.onSend(text, () => setText((now) => (now === text ? "" : now)));
  }
  return (
    <Form className="composer" onSubmit={send}>
      <textarea
        // biome-ignore lint/a11y/noAutofocus: typing a message is what this view is opened for
        autoFocus
        rows={1}
        aria-label="Message"
        placeholder="Send a message"
        value={text}
        onChange={(event) => setText(event.target.value)}
        onKeyDown={(event) => {
          if (event.key !== "Enter" || event.shiftKey || event.nativeEvent.isComposing) return;
          event.preventDefault();
          event.stopPropagation();
          send();
        }}
      />
      <Button type="submit" look="primary" icon={ArrowUp} title="Send" disabled={!canSend} />
    </Form>
  );
}
