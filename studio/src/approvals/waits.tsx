// What a thread waits for besides an answer, and how such a wait ended.
import type { Wait } from "../api/types";
import { Time, useHasPassed } from "../ui/basics";

/** When a wait will end by itself, if it will. */
export function Deadline({ wait }: { wait: Wait | null | undefined }) {
  return wait?.due && <Due at={wait.due} verb={wait.kind === "sleep" ? "Wakes" : "Times out"} />;
}

function Due({ at, verb }: { at: string; verb: string }) {
  const hasPassed = useHasPassed(at);
  return (
    <span className="deadline">
      {hasPassed ? "Was due" : verb} <Time at={at} />
    </span>
  );
}

function endingOf({ kind, outcome, event }: Wait) {
  if (outcome === "event") return `The event ${event} arrived`;
  if (kind === "sleep") return outcome === "answered" ? "Woken early" : "The sleep ended";
  if (outcome === "answered") return "Answered";
  return event ? `The wait for ${event} timed out` : "Timed out";
}

export function Ending({ wait }: { wait: Wait }) {
  return (
    <>
      {endingOf(wait)} {wait.ended_at && <Time at={wait.ended_at} />}
    </>
  );
}
