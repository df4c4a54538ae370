import { CircleStop } from "lucide-react";
import { api, post } from "../api/http";
import { useAction } from "../api/thread";
import type { Snapshot } from "../api/types";
import { asText } from "../json";
import { Button, Problem, Spinner } from "../ui/basics";
import { clip, number } from "../ui/format";
import { type Live, runningPaths } from "./live";

export function RunTokens({ snapshot }: { snapshot: Snapshot | undefined }) {
  const { input_tokens: input = 0, output_tokens: output = 0 } = snapshot?.usage ?? {};
  if (snapshot?.active_run || !(input + output)) return null;
  return (
    <small>
      Last run's tokens: {number(input)} in, {number(output)} out
    </small>
  );
}

/** What the thread's run is doing, while it has one. */
export function Activity({ snapshot, live }: { snapshot: Snapshot; live: Live | undefined }) {
  const run = snapshot.active_run;
  const cancel = useAction(() =>
    post(api("threads/runs/cancel"), { thread: snapshot.thread.thread_id, run: run?.id }),
  );
  if (!run) return null;
  const paths = [...new Set(runningPaths(live) ?? (run.status === "running" ? snapshot.next : []))];
  const nodes = paths
    .filter((path) => !paths.some((each) => each.startsWith(`${path}:`)))
    .join(", ");
  return (
    <>
      <div className="activity" role="status">
        <Spinner />
        <span className="grow clipped">
          {run.status === "pending" && !nodes ? "Queued" : "Running"} <code>{nodes}</code>{" "}
          {live?.progress !== undefined && <small>{clip(asText(live.progress), 200)}</small>}
        </span>
        <Button icon={CircleStop} disabled={cancel.isPending} onClick={() => cancel.start()}>
          Cancel
        </Button>
      </div>
      <Problem error={cancel.error} />
    </>
  );
}
