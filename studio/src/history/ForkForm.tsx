// Says which nodes a fork will run and with what settings, and starts it only if that still holds.
import { keepPreviousData, useQuery } from "@tanstack/react-query";
import { Play } from "lucide-react";
import { type ReactNode, useEffect, useRef, useState } from "react";
import { useAction } from "../api/thread";
import type { Graph, Settings } from "../api/types";
import type { Change } from "../forms/changes";
import { Form, requireFinished } from "../forms/Form";
import { type Json, same } from "../json";
import { keepSettings, useLauncher } from "../run/launcher";
import { SettingsPanel } from "../run/SettingsPanel";
import { Button, Notice, Problem } from "../ui/basics";
import { tally } from "../ui/format";

interface Props {
  className: string;
  thread: string;
  checkpoint: string;
  graph: Graph;
  /** Those of the run that made the checkpoint. */
  settings: Settings | null;
  change: Change | undefined;
  /** The edited values by their forms' names, which must be finished. */
  forms?: Record<string, Json | undefined>;
  asNode?: string;
  /** The name of the button that runs the fork. */
  action: string;
  /** Whether to offer saving the branch without running it. */
  canSave?: boolean;
  onDone: (checkpoint: string, hasRun: boolean) => void;
  onCancel: () => void;
  children?: ReactNode;
}

// A forecast calls the graph's routers, so it waits for a pause in the typing.
const PAUSE_MS = 400;

function useSettled(text: string) {
  const [settled, setSettled] = useState(text);
  useEffect(() => {
    const timer = setTimeout(() => setSettled(text), PAUSE_MS);
    return () => clearTimeout(timer);
  }, [text]);
  return settled;
}

export function ForkForm(props: Props) {
  if (props.settings) return <Fork {...props} base={props.settings} />;
  return <Notice tone="warning">None of this server's assistants can run this thread.</Notice>;
}

function Fork(props: Props & { base: Settings }) {
  const { thread, checkpoint, change } = props;
  const launcher = useLauncher(`fork ${checkpoint}`, props.base);
  const forget = () => keepSettings(`fork ${checkpoint}`, props.base);
  const body = { thread, checkpoint, change, as_node: props.asNode || undefined };
  async function foresee() {
    requireFinished(props.forms ?? {});
    return launcher.send<string[]>("forecast", body);
  }
  const forecast = useQuery({
    queryKey: ["forecast", useSettled(JSON.stringify([body, launcher.settings]))],
    queryFn: foresee,
    placeholderData: keepPreviousData,
    refetchOnWindowFocus: false,
    gcTime: 0,
  });

  const shouldRun = useRef(true);
  const fork = useAction(async () => {
    const shown = forecast.data;
    // Not through the query, whose key may move on meanwhile and leave it with old data.
    const nodes = await foresee();
    if (shouldRun.current && !same(nodes, shown)) {
      await forecast.refetch();
      throw new Error("The nodes that will run have changed. Check them, and confirm again.");
    }
    const expected = shouldRun.current ? nodes : undefined;
    const made = await launcher.send<{ checkpoint: string; has_run: boolean }>("runs/fork", {
      ...body,
      expected,
    });
    if (expected?.length && !made.has_run) {
      throw new Error(
        "A router chose other nodes this time. The branch is saved, and has not run.",
      );
    }
    // No run has recorded the settings, so they wait on the thread for its next one.
    if (!made.has_run && launcher.settings !== props.base)
      keepSettings(`thread ${thread}`, props.base, launcher.settings);
    forget();
    props.onDone(made.checkpoint, made.has_run);
  });
  function cancel() {
    forget();
    props.onCancel();
  }
  // With no edit, only a run makes a branch.
  const isEdited = !!change || !!props.asNode;
  const submit = (runs: boolean) => ({
    type: "submit" as const,
    disabled:
      fork.isPending || forecast.isLoading || (!isEdited && (!runs || forecast.data?.length === 0)),
    onClick: () => {
      shouldRun.current = runs;
    },
  });

  const nodes = forecast.data;
  const error = forecast.error ?? fork.error;
  return (
    <Form className={props.className} error={error} onSubmit={() => fork.start()}>
      {props.children}
      <footer className="stack">
        <section className="forecast stack" aria-label="What will run">
          <p role="status">
            {forecast.error ? (
              "Nothing can run yet."
            ) : !nodes ? (
              "Finding what will run…"
            ) : nodes.length ? (
              <>
                Runs next: <strong>{tally(nodes)}</strong>
              </>
            ) : (
              "No node runs after this. The branch ends here."
            )}
          </p>
          <SettingsPanel launcher={launcher} forms={props.graph.forms} />
        </section>
        <Problem error={error} />
        <div className="actions">
          <Button {...submit(true)} look="primary" icon={Play}>
            {props.action}
          </Button>
          {props.canSave && <Button {...submit(false)}>Fork only</Button>}
          <Button look="quiet" onClick={cancel}>
            Cancel
          </Button>
        </div>
      </footer>
    </Form>
  );
}
