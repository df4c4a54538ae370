// The graph beside its run: a chat for a graph of messages, and a form and the state for any.
import { MessageSquare, Play } from "lucide-react";
import { type ReactNode, useState } from "react";
import { useSchemas } from "../api/queries";
import {
  continueThread,
  type RunRequest,
  type Snapshot,
  startThread,
  useAction,
} from "../api/thread";
import type { Schemas } from "../api/types";
import { Questions } from "../approvals/Questions";
import { GraphView } from "../graph/GraphView";
import { isObject, type Json } from "../json";
import { go, to } from "../route";
import { Button, Empty, Loaded, Problem, Tabs } from "../ui/basics";
import { Editor, Form } from "../ui/Editor";
import { fieldsOf, initial } from "../ui/schema";
import { Value } from "../ui/Value";
import { Activity } from "./Activity";
import { Composer, messagesIn, Transcript } from "./Chat";
import { type Live, useLive } from "./live";

interface Props {
  assistant: string | undefined;
  /** Absent until the first run has made a thread. */
  snapshot?: Snapshot;
  tab: string | undefined;
}

export function RunView(props: Props) {
  const { assistant, snapshot } = props;
  const live = useLive(snapshot?.id, snapshot?.activeRun?.run_id);
  const schemas = useSchemas(assistant);
  const at = snapshot && {
    place: { thread: snapshot.id, namespace: "" },
    checkpoint: snapshot.state.checkpoint?.checkpoint_id ?? undefined,
    isEnd: !snapshot.state.next.length && !snapshot.activeRun,
  };
  return (
    <div className="split">
      <GraphView assistant={assistant} at={at} version={snapshot?.thread.updated_at} live={live} />
      <section className="panel" aria-label="Run">
        {assistant ? (
          <Loaded query={schemas}>
            {(loaded) => <Panel {...props} assistant={assistant} schemas={loaded} live={live} />}
          </Loaded>
        ) : (
          <div className="scroll stack">
            <Value value={snapshot?.state.values ?? {}} />
          </div>
        )}
      </section>
    </div>
  );
}

function Panel(props: Props & { assistant: string; schemas: Schemas; live: Live | undefined }) {
  const { assistant, snapshot, schemas, live, tab } = props;
  const canChat = fieldsOf(schemas.input_schema).some(([key]) => key === "messages");
  const isChat = canChat && tab !== "state";
  const here = (tab?: string) =>
    to("run", snapshot ? { thread: snapshot.id, tab } : { assistant, tab });

  const [input, setInput] = useState<Json | undefined>(
    () => (canChat ? undefined : snapshot?.lastRun?.kwargs?.input) ?? initial(schemas.input_schema),
  );
  const [context, setContext] = useState<Json | undefined>(
    () => snapshot?.lastRun?.kwargs?.context ?? initial(schemas.context_schema),
  );
  const hasContext = fieldsOf(schemas.context_schema).length > 0;
  const start = useAction(async (input: Json) => {
    const request: RunRequest = hasContext ? { input, context } : { input };
    if (snapshot) return continueThread(snapshot, request);
    go(to("run", { thread: await startThread(assistant, request), tab }));
  });
  const isBusy = start.isPending || !!snapshot?.activeRun;

  const values = live?.values ?? snapshot?.state.values;
  const contextEditor = hasContext && (
    <details>
      <summary>Context</summary>
      <Editor
        name="Context"
        schema={schemas.context_schema}
        value={context}
        onChange={setContext}
      />
    </details>
  );
  const questions = snapshot && <Questions snapshot={snapshot} />;
  const activity = snapshot && <Activity snapshot={snapshot} live={live} />;
  return (
    <>
      {canChat && (
        <Tabs
          label="Run"
          tabs={[
            { name: "Chat", href: here(), isCurrent: isChat },
            { name: "Input and state", href: here("state"), isCurrent: !isChat },
          ]}
        />
      )}
      {isChat ? (
        <>
          <div className="scroll from-end">
            <div className="stack">
              {snapshot ? (
                <Transcript saved={messagesIn(values)} drafts={live?.drafts.values()} />
              ) : (
                <Empty icon={MessageSquare} title="Start a conversation">
                  <p>Each step is saved, so you can pause it, rewind it and branch off.</p>
                </Empty>
              )}
              {questions}
            </div>
          </div>
          <footer className="stack">
            {activity}
            <Problem error={start.error} />
            {contextEditor}
            <Composer
              isDisabled={isBusy}
              onSend={(content, onSuccess) =>
                start.mutate({ messages: [{ type: "human", content }] }, { onSuccess })
              }
            />
          </footer>
        </>
      ) : (
        <div className="scroll stack roomy">
          {activity}
          {questions}
          {isFilled(values) && (
            <Section title="State">
              <Value value={values} />
            </Section>
          )}
          <Section title={snapshot ? "Run again on this thread" : "Input"}>
            <Form onSubmit={() => start.mutate(input ?? {})}>
              <Editor
                name="Input"
                schema={schemas.input_schema}
                value={input}
                onChange={setInput}
              />
              {contextEditor}
              <Problem error={start.error} />
              <div className="actions">
                <Button
                  type="submit"
                  look={snapshot ? "plain" : "primary"}
                  icon={Play}
                  disabled={isBusy}
                >
                  Run
                </Button>
                <small>Ctrl+Enter</small>
              </div>
            </Form>
          </Section>
        </div>
      )}
    </>
  );
}

const isFilled = (values: Json | undefined): values is Json =>
  isObject(values) ? Object.keys(values).length > 0 : values !== undefined && values !== null;

function Section({ title, children }: { title: string; children: ReactNode }) {
  return (
    <section className="stack" aria-label={title}>
      <h2>{title}</h2>
      {children}
    </section>
  );
}
