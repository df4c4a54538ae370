import type { Change } from "../api/types";
import { Some } from "../ui/basics";
import { Value } from "../ui/Value";

export const hasBefore = (change: Change) => change.kind !== "added";
export const hasAfter = (change: Change) => change.kind !== "removed";

/** A state that has no keys, and an entrypoint's result, are stored under names of the engine's. */
export const pathOf = ({ path }: Change) =>
  path.replace(/^__root__/, "state").replace(/^__end__/, "result");

export function Changes({ changes }: { changes: Change[] | null }) {
  if (!changes) return <p className="muted">The step before this one is not stored.</p>;
  if (!changes.length) return <p className="muted">This step left the state as it was.</p>;
  return (
    <div className="changes">
      <Some of={changes} helping={50}>
        {(change, index) => (
          <div key={index} className="change">
            <code>{pathOf(change)}</code>
            {hasBefore(change) && (
              <del>
                <Value value={change.before} />
              </del>
            )}
            {hasAfter(change) && (
              <ins>
                <Value value={change.after} />
              </ins>
            )}
          </div>
        )}
      </Some>
    </div>
  );
}
