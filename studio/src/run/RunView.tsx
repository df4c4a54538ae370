// The graph beside its run: a chat for a graph of messages, and a form and the state for any.
import { Play, StepForward } from "lucide-react";
import { type ReactNode, useRef } from "react";
import { useGraph } from "../api/queries";
import { useAction } from "../api/thread";
import type { Settings, Snapshot } from "../api/types";
import { Stop } from "../approvals/Stop";
import { Chat } from "../chat/Chat";
import { useDraft } from "../drafts";
import { Editor } from "../forms/Editor";
import { Form, requireFinished } from "../forms/Form";
import { fieldsOf, initial } from "../forms/schema";
import { GraphView } from "../graph/GraphView";
import { isObject, type Json } from "../json";
import { go, to } from "../route";
import { Button, Problem, Tabs } from "../ui/basics";
import { Value } from "../ui/Value";
import { Activity, RunTokens } from "./Activity";
import { useLauncher } from "./launcher";
import { runningPaths, useLive } from "./live";
import type { PanelProps, Turn } from "./panel";
import { SettingsPanel } from "./SettingsPanel";

interface Props {
  /** The settings of the thread's last run, or else the assistant's own. */
  base: Settings;
  /** Absent until the first run has made a thread. */
  snapshot?: Snapshot;
  tab: string | undefined;
}

export function RunView({ base, snapshot, tab }: Props) {
  const thread = snapshot?.thread.thread_id;
  const scope = thread ? `thread ${thread}` : `assistant ${base.assistant}`;
  const launcher = useLauncher(scope, base);
  const { settings } = launcher;
  const graph = useGraph(settings, snapshot?.checkpoint ? thread : undefined);
  const run = snapshot?.active_run;
  const live = useLive(thread, run?.id);
  const at =
    thread && snapshot.checkpoint
      ? {
          place: { thread, namespace: "" },
          checkpoint: snapshot.checkpoint,
          version: snapshot.version,
        }
      : undefined;

  const canChat = fieldsOf(graph.data?.forms.input).some(([key]) => key === "messages");
  const isChat = canChat && tab !== "state";
  const branch = snapshot?.is_head === false ? snapshot.checkpoint : undefined;
  const here = (tab?: string) =>
    to("run", thread ? { thread, branch, tab } : { assistant: base.assistant, tab });

  async function startTurn(turn: Turn) {
    requireFinished({ input: turn.input });
    const started = await launcher.send<{ thread: string }>("runs", {
      ...turn,
      thread,
      checkpoint: branch,
    });
    go(to("run", { thread: started.thread, tab }));
    return started.thread;
  }
  const shared = { snapshot, scope, launcher, live, startTurn };
  return (
    <div className="split">
      <GraphView
        {...{ graph, at }}
        assistant={settings.assistant}
        running={run ? (runningPaths(live) ?? (run.status === "running" ? "due" : [])) : undefined}
        failed={snapshot?.failure?.nodes[0]}
        breakpoints={{ nodes: settings.before, onChange: (before) => launcher.change({ before }) }}
      />
      <section className="panel" aria-label="Run">
        {canChat && (
          <Tabs
            label="Run"
            tabs={[
              { name: "Chat", href: here(), isCurrent: isChat },
              { name: "Input and state", href: here("state"), isCurrent: !isChat },
            ]}
          />
        )}
        {graph.data ? (
          isChat ? (
            <Chat {...shared} graph={graph.data} at={at} />
          ) : (
            <StatePanel {...shared} graph={graph.data} isChat={canChat} />
          )
        ) : (
          // A factory may need a config before it gives a graph.
          graph.isError && (
            <div className="scroll">
              <SettingsPanel launcher={launcher} forms={undefined} />
            </div>
          )
        )}
      </section>
    </div>
  );
}

function StatePanel(props: PanelProps & { isChat: boolean }) {
  const { snapshot, graph, launcher, live } = props;
  const schema = graph.forms.input;
  const earlier = props.isChat ? undefined : snapshot?.last_input;
  const [input, setInput] = useDraft<Json | undefined>(
    `input ${props.scope}`,
    earlier ?? initial(schema),
  );
  const isStep = useRef(false);
  const start = useAction(() => props.startTurn({ input, step: isStep.current }));
  const submit = (step: boolean) => ({
    type: "submit" as const,
    disabled: start.isPending || !!snapshot?.active_run,
    onClick: () => {
      isStep.current = step;
    },
  });
  return (
    <div className="scroll stack roomy">
      {snapshot && (
        <>
          <Activity snapshot={snapshot} live={live} />
          <Stop snapshot={snapshot} launcher={launcher} />
          <RunTokens snapshot={snapshot} />
        </>
      )}
      <SettingsPanel launcher={launcher} forms={graph.forms} />
      {snapshot && isFilled(snapshot.values) && (
        <Section title="State">
          <Value value={snapshot.values} />
        </Section>
      )}
      <Section title={snapshot ? "Run again on this thread" : "Input"}>
        <Form error={start.error} onSubmit={() => start.start()}>
          <Editor name="Input" schema={schema} value={input} onChange={setInput} foldsMessages />
          <Problem error={start.error} />
          <div className="actions">
            <Button {...submit(false)} look={snapshot ? "plain" : "primary"} icon={Play}>
              Run
            </Button>
            <Button {...submit(true)} icon={StepForward}>
              Run step by step
            </Button>
            <small>Ctrl+Enter</small>
          </div>
        </Form>
      </Section>
    </div>
  );
}

const isFilled = (values: Json) =>
  isObject(values) ? Object.keys(values).length > 0 : values !== null;

function Section({ title, children }: { title: string; children: ReactNode }) {
  return (
    <section className="stack" aria-label={title}>
      <h2>{title}</h2>
      {children}
    </section>
  );
}
