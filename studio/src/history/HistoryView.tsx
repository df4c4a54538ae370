// Time travel: the tree of checkpoints, and beside it the one that is selected.
import { ArrowLeft } from "lucide-react";
import { type Place, useBranch, useCheckpoint, useExists, useSteps } from "../api/history";
import { useGraph } from "../api/queries";
import type { Snapshot, Step } from "../api/types";
import { GraphView } from "../graph/GraphView";
import { outlineAt, prefixOf } from "../graph/paths";
import { type Query, to } from "../route";
import { Loaded } from "../ui/basics";
import { Compare } from "./Compare";
import { EditView } from "./EditView";
import { StepView } from "./StepView";
import { Timeline } from "./Timeline";
import { Tree } from "./Tree";

export function HistoryView({
  snapshot,
  query,
}: {
  snapshot: Snapshot;
  query: Record<string, string>;
}) {
  const { namespace = "", compare, mode } = query;
  const place = { thread: snapshot.thread.thread_id, namespace };
  const pages = useSteps(place, snapshot.version);
  const checkpoint = query.checkpoint ?? pages.rows[0]?.id;
  const address = (change: Query) => to("history", { ...place, checkpoint, ...change });
  const exists = useExists(place, query.checkpoint);
  const outer = namespace.split("|").slice(0, -1).join("|");
  return (
    <div className="master history">
      <div className="tree">
        {namespace && (
          <a
            className="back"
            href={to("history", { thread: snapshot.thread.thread_id, namespace: outer })}
          >
            <ArrowLeft /> Leave <code className="clipped">{prefixOf(namespace).slice(0, -1)}</code>
          </a>
        )}
        <Tree
          pages={pages}
          selected={checkpoint}
          seeks={exists}
          compared={compare}
          href={({ id }) => address({ checkpoint: id, compare })}
        />
      </div>
      {checkpoint &&
        (compare ? (
          <div className="scroll">
            <Compare place={place} left={compare} right={checkpoint} address={address} />
          </div>
        ) : (
          <Selected {...{ snapshot, place, checkpoint, address }} listed={pages.rows} mode={mode} />
        ))}
    </div>
  );
}

/** The last listed step of the turn that a step is in, along its newest branch. */
function endOfTurn(listed: Step[], id: string): string {
  const newestChild = new Map(listed.toReversed().map((step) => [step.parent_id, step]));
  let end = id;
  // Stay well inside the ancestors that the server returns, so that the step is among them.
  for (let distance = 0; distance < 100; distance++) {
    const child = newestChild.get(end);
    if (!child || child.source === "input") break;
    end = child.id;
  }
  return end;
}

interface Props {
  snapshot: Snapshot;
  place: Place;
  checkpoint: string;
  listed: Step[];
  /** `edit` or `rerun` while a fork is being prepared. */
  mode: string | undefined;
  address: (change: Query) => string;
}

function Selected({ snapshot, place, checkpoint, listed, mode, address }: Props) {
  const { version, settings } = snapshot;
  const graph = useGraph(settings, place.thread);
  const state = useCheckpoint(place, checkpoint);
  const turn = useBranch(place, endOfTurn(listed, checkpoint), true, version);
  const step = [...listed, ...(turn.data ?? [])].find(({ id }) => id === checkpoint);
  if (!step) return <Loaded query={turn}>{() => null}</Loaded>;

  const shared = { place, step, address };
  if (mode) {
    return (
      <div className="scroll">
        <Loaded query={state}>
          {(stored) => (
            <Loaded query={graph}>
              {(loaded) => (
                <EditView
                  key={step.id}
                  {...shared}
                  stored={stored}
                  graph={loaded}
                  isEdit={mode === "edit"}
                />
              )}
            </Loaded>
          )}
        </Loaded>
      </div>
    );
  }
  return (
    <div className="step-view">
      <section className="scroll" aria-label="Checkpoint">
        <StepView
          key={step.id}
          {...shared}
          snapshot={snapshot}
          outline={outlineAt(graph.data?.outline, place.namespace)}
        />
      </section>
      <GraphView
        graph={graph}
        assistant={settings?.assistant}
        at={{ place, checkpoint, version }}
      />
      <Timeline
        steps={turn.data ?? []}
        selected={checkpoint}
        href={({ id }) => address({ checkpoint: id })}
      />
    </div>
  );
}
