import type { Change } from "../api/types";
import { Some } from "../ui/basics";
import { Value } from "../ui/Value";

export const hasBefore = (change: Change) => change.kind !== "added";
export const hasAfter = (change: Change) => change.kind !== "removed";

export function Changes({ changes }: { changes: Change[] }) {
  if (!changes.length) return <p className="muted">This step left the state as it was.</p>;
  return (
    <div className="changes">
      <Some of={changes} helping={50}>
        {(change, index) => (
          <div key={index} className="change">
            <code>{change.path}</code>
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
