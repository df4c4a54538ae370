import { ArrowUp, MessageSquare } from "lucide-react";
import { type Position, useVersions } from "../api/history";
import { useAction } from "../api/thread";
import type { Schema } from "../api/types";
import { Stop } from "../approvals/Stop";
import { getDraft, setDraft, useDraft } from "../drafts";
import { Editor } from "../forms/Editor";
import { Faults, Form } from "../forms/Form";
import { fieldsOf } from "../forms/schema";
import { isObject, type Json, withKey } from "../json";
import { Activity } from "../run/Activity";
import type { PanelProps } from "../run/panel";
import { SettingsPanel } from "../run/SettingsPanel";
import { Button, Empty, Notice, Problem } from "../ui/basics";
import { count, number } from "../ui/format";
import { MessageActions } from "./MessageActions";
import { messagesIn, usageIn } from "./messages";
import { Transcript } from "./Transcript";

const withoutMessages = (schema: Schema): Schema => ({
  ...schema,
  properties: Object.fromEntries(fieldsOf(schema).filter(([key]) => key !== "messages")),
});

export function Chat(props: PanelProps & { at: Position | undefined }) {
  const { graph, snapshot, scope, launcher, live, at } = props;
  const isRunning = !!snapshot?.active_run;
  const versions = useVersions(isRunning ? undefined : at);
  const messages = messagesIn(live?.values ?? snapshot?.values);
  const usage = usageIn(messages);

  // The other tab edits the same input. There, a person may also have entered messages.
  const [input, setInput] = useDraft<Json | undefined>(`input ${scope}`, {});
  const others = isObject(input) ? withKey(input, "messages", undefined) : input;
  const otherFields = withoutMessages(graph.forms.input);
  const [text, setText] = useDraft(`message ${scope}`, "");
  const send = useAction(async (message: string) => {
    const thread = await props.startTurn({ input: others, message });
    // Only what was sent is cleared. What was typed since then goes along to the thread.
    const now = getDraft<string>(`message ${scope}`) ?? "";
    setText(undefined);
    setDraft(`message thread ${thread}`, now.startsWith(message) ? now.slice(message.length) : now);
  });
  const canSend = !send.isPending && !isRunning && !!text.trim();
  const submit = () => canSend && send.start(text);

  return (
    <>
      <div className="scroll from-end">
        <div className="stack">
          {graph.replaces_chat && (
            <Notice tone="warning" title="messages has no reducer">
              Each write replaces the whole conversation, so a node that returns only its reply
              drops the earlier messages. They stay in the history. To keep them, declare the key as{" "}
              <code>Annotated[list, add_messages]</code>.
            </Notice>
          )}
          {snapshot ? (
            <>
              <Transcript
                saved={messages}
                drafts={live?.drafts.values()}
                footer={(message, index) =>
                  at &&
                  !isRunning && (
                    <MessageActions
                      {...{ message, index, at, graph }}
                      versions={versions?.[index]}
                    />
                  )
                }
              />
              <Stop snapshot={snapshot} launcher={launcher} />
            </>
          ) : (
            <Empty icon={MessageSquare} title="Start a conversation">
              <p>Each step is saved, so you can pause it, rewind it and branch off.</p>
            </Empty>
          )}
        </div>
      </div>
      <footer className="stack">
        {snapshot && <Activity snapshot={snapshot} live={live} />}
        <Problem error={send.error} />
        <div className="extras">
          {fieldsOf(otherFields).length > 0 && (
            <details className="settings" open={!!send.error || undefined}>
              <summary>
                Other input <code>{isObject(others) && Object.keys(others).join(" · ")}</code>
              </summary>
              <Faults value={send.error}>
                <Editor name="Input" schema={otherFields} value={others} onChange={setInput} />
              </Faults>
            </details>
          )}
          <SettingsPanel launcher={launcher} forms={graph.forms} />
        </div>
        <Form className="composer" onSubmit={submit}>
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
              submit();
            }}
          />
          <Button type="submit" look="primary" icon={ArrowUp} title="Send" disabled={!canSend} />
        </Form>
        <small className="spread">
          <span>
            {isRunning && text.trim() && "You can send this when the run has ended."}
            {!isRunning &&
              !!snapshot?.open_calls &&
              !!text.trim() &&
              `Sending closes ${count(snapshot.open_calls, "tool call")} without a result.`}
          </span>
          {usage.input + usage.output > 0 && (
            <span>
              In all: {number(usage.input)} in, {number(usage.output)} out
            </span>
          )}
        </small>
      </footer>
    </>
  );
}
