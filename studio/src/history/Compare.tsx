// Two checkpoints side by side: the steps since they parted, and where their states differ.
import { Columns2 } from "lucide-react";
import { type Place, useBranch, useDiff } from "../api/history";
import type { Step } from "../api/types";
import type { Query } from "../route";
import { Empty, Loaded, Problem, Some, Time } from "../ui/basics";
import { Value } from "../ui/Value";
import { hasAfter, hasBefore, pathOf } from "./Changes";
import { titleOf } from "./steps";

interface Props {
  place: Place;
  left: string;
  right: string;
  address: (change: Query) => string;
}

export function Compare(props: Props) {
  const close = (
    <a className="button plain" href={props.address({})}>
      Stop comparing
    </a>
  );
  if (props.left === props.right) {
    return (
      <Empty icon={Columns2} title="Pick another checkpoint">
        <p>Choose one in the tree, on any branch, to see the two side by side.</p>
        {close}
      </Empty>
    );
  }
  return (
    <div className="stack roomy">
      <header className="spread">
        <h2 className="title">Side by side</h2>
        {close}
      </header>
      <Sides {...props} />
    </div>
  );
}

function Sides({ place, left, right, address }: Props) {
  const changes = useDiff(place, right, left);
  const branches = [useBranch(place, left, false), useBranch(place, right, false)];
  const [leftSteps = [], rightSteps = []] = branches.map(({ data }) => data);
  const onLeft = new Set(leftSteps.map(({ id }) => id));
  const fork = rightSteps.findLast(({ id }) => onLeft.has(id));

  function side(steps: Step[], name: string) {
    const tip = steps.at(-1);
    return (
      <section className="stack" aria-label={name}>
        {tip && (
          <div>
            <h3>
              Step {tip.step}: {titleOf(tip)}
            </h3>
            <small>
              <Time at={tip.created_at} />
            </small>
          </div>
        )}
        <div className="chips">
          <Some
            of={steps.slice(fork ? steps.findIndex(({ id }) => id === fork.id) + 1 : 0)}
            helping={12}
            fromEnd
          >
            {(step) => (
              <a key={step.id} className="tag" href={address({ checkpoint: step.id })}>
                {titleOf(step)}
              </a>
            )}
          </Some>
        </div>
      </section>
    );
  }

  return (
    <>
      <Problem error={branches.find(({ error }) => error)?.error ?? null} />
      {fork && (
        <p className="muted">
          They share their history up to step {fork.step} ({titleOf(fork)}).
        </p>
      )}
      <div className="sides">
        {side(leftSteps, "Left branch")}
        {side(rightSteps, "Right branch")}
      </div>
      <Loaded query={changes}>
        {(loaded) => (
          <section className="changes" aria-label="Differences">
            {!loaded?.length && <p className="muted">The two states are the same.</p>}
            <Some of={loaded ?? []} helping={50}>
              {(change, index) => (
                <div key={index} className="change sides">
                  <code>{pathOf(change)}</code>
                  <div className="left">{hasBefore(change) && <Value value={change.before} />}</div>
                  <div className="right">{hasAfter(change) && <Value value={change.after} />}</div>
                </div>
              )}
            </Some>
          </section>
        )}
      </Loaded>
    </>
  );
}
