// One checkpoint: who made it, what it changed, and the state with each part's author.
import { Columns2, Pencil, Play } from "lucide-react";
import type { ReactNode } from "react";
import { type Place, useBlame, useCheckpoint, useDiff } from "../api/history";
import type { Outline, Snapshot, Step } from "../api/types";
import { Ending } from "../approvals/waits";
import { usageIn } from "../chat/messages";
import { innerOf, namespaceOf } from "../graph/paths";
import { go, type Query, to } from "../route";
import { Button, Loaded, Notice, Problem, Some, Time } from "../ui/basics";
import { duration, number } from "../ui/format";
import { Value } from "../ui/Value";
import { Changes } from "./Changes";
import { lengthOf, namesOf, timed, titleOf } from "./steps";

interface Props {
  snapshot: Snapshot;
  place: Place;
  step: Step;
  /** Of the graph or subgraph that the step belongs to. */
  outline: Outline | undefined;
  address: (change: Query) => string;
}

function Fact({ name, children }: { name: string; children: ReactNode }) {
  return (
    children && (
      <div>
        <dt>{name}</dt>
        <dd>{children}</dd>
      </div>
    )
  );
}

export function StepView({ snapshot, place, step, outline, address }: Props) {
  const state = useCheckpoint(place, step.id);
  const changes = useDiff(place, step.id);
  const blame = useBlame(place, step.id);

  const ran = timed(step.tasks);
  const added = changes.data?.filter(({ kind }) => kind === "added").map(({ after }) => after);
  const { input, output } = usageIn(ran.length && added ? added : []);
  const next = [...new Set(state.data?.next)];
  const isLocked = !!snapshot.active_run;
  const given = state.data?.input;
  const subgraphs = [...step.tasks, ...step.stopped].filter((task) => innerOf(outline, task.node));

  function author([key = "", index, deeper]: string[]) {
    const entry = blame.data?.[key];
    const by = index === undefined ? entry?.author : !deeper && entry?.items?.[Number(index)];
    return (
      by && (
        <a className="author" href={address({ checkpoint: by.checkpoint_id })}>
          {by.label} · {by.step}
        </a>
      )
    );
  }

  return (
    <div className="stack roomy">
      <header className="stack">
        <h2 className="title text">{titleOf(step)}</h2>
        <dl className="facts">
          <Fact name="Step">{`${step.step}`}</Fact>
          <Fact name="Duration">{ran.length > 0 && duration(lengthOf(ran))}</Fact>
          <Fact name="Tokens">
            {input + output > 0 && `${number(input)} in, ${number(output)} out`}
          </Fact>
          <Fact name="Written as">
            {step.source === "update" && (step.edited_as || namesOf(step.tasks))}
          </Fact>
          <Fact name="Next">
            {state.data && (next.join(", ").replace("__start__", "Start") || "End")}
          </Fact>
          <Fact name="Saved">
            <Time at={step.created_at} />
          </Fact>
        </dl>
        <div className="actions">
          {!place.namespace && snapshot.settings && (
            <>
              <Button
                icon={Pencil}
                disabled={isLocked}
                onClick={() => go(address({ mode: "edit" }))}
              >
                {step.source === "input" || given !== undefined ? "Edit input" : "Edit state"}
              </Button>
              <Button
                icon={Play}
                disabled={isLocked || !next.length}
                onClick={() => go(address({ mode: "rerun" }))}
              >
                Run from here
              </Button>
            </>
          )}
          <Button icon={Columns2} onClick={() => go(address({ compare: step.id }))}>
            Compare
          </Button>
        </div>
        <Some of={step.stopped.filter((task) => task.status === "failed")} helping={5}>
          {(task) => (
            <Notice key={task.id} tone="error" title={`Then ${task.node} failed`}>
              {task.error}
            </Notice>
          )}
        </Some>
        <Some of={step.tasks.filter((task) => task.was_handled)} helping={5}>
          {(task) => (
            <Notice key={task.id} tone="warning" title={`${task.node} failed, and its handler ran`}>
              {task.error}
            </Notice>
          )}
        </Some>
        <Some of={step.waits} helping={5}>
          {(wait, index) => (
            <Notice key={index} tone="info">
              <Ending wait={wait} />
            </Notice>
          )}
        </Some>
        <Some of={subgraphs} helping={5}>
          {(task) => (
            <a
              key={task.id}
              className="link"
              href={to("history", {
                thread: place.thread,
                namespace: namespaceOf(place.namespace, task),
              })}
            >
              Steps inside {task.node}
            </a>
          )}
        </Some>
      </header>
      {given === undefined ? (
        <section className="stack" aria-label="Changes">
          <h2>Changes</h2>
          <Loaded query={changes}>{(loaded) => <Changes changes={loaded} />}</Loaded>
        </section>
      ) : (
        <section className="stack" aria-label="Input">
          <h2>Input</h2>
          <Value value={given} />
        </section>
      )}
      <section className="stack" aria-label="State">
        <div className="spread">
          <h2>State</h2>
          <small>written by · step</small>
        </div>
        <Problem error={blame.error} />
        <Loaded query={state}>{({ values }) => <Value value={values} note={author} />}</Loaded>
      </section>
    </div>
  );
}
