// Edits a checkpoint's state into a new branch, and runs on from it.
import { Play } from "lucide-react";
import { useRef, useState } from "react";
import { continueThread, editState, type Snapshot, useAction } from "../api/thread";
import type { Outline, Step } from "../api/types";
import { isObject, type Json } from "../json";
import { go, type Query, to } from "../route";
import { messagesIn } from "../run/Chat";
import { Button, Problem } from "../ui/basics";
import { Editor, Form } from "../ui/Editor";
import { guess } from "../ui/schema";
import { MessageFields } from "./MessageFields";
import { updateFor } from "./update";

interface Props {
  snapshot: Snapshot;
  step: Step;
  values: Json;
  outline: Outline;
  address: (change: Query) => string;
}

export function EditView({ snapshot, step, values, outline, address }: Props) {
  const nodes = outline.nodes.map(({ name }) => name).filter((name) => name !== "__end__");
  const [edited, setEdited] = useState<Json | undefined>(values);
  const [asNode, setAsNode] = useState("");
  const shouldRun = useRef(true);

  const save = useAction(async () => {
    const update = updateFor(values, edited ?? {}, outline.merges);
    const checkpoint = await editState(snapshot.id, step.id, update, asNode || undefined);
    if (!shouldRun.current) return go(address({ checkpoint }));
    await continueThread(snapshot, { checkpoint_id: checkpoint });
    go(to("run", { thread: snapshot.id }));
  });
  const submit = (runs: boolean) => ({
    type: "submit" as const,
    disabled: save.isPending,
    onClick: () => {
      shouldRun.current = runs;
    },
  });

  // Lists and objects are edited in the JSON, which has the room for them.
  const simple = Object.entries(isObject(values) ? values : {}).filter(
    ([, value]) => typeof value !== "object",
  );
  return (
    <Form className="stack roomy edit" onSubmit={() => save.mutate()}>
      <header>
        <h2 className="title">Edit the state after step {step.step}</h2>
        <p className="muted">The edit starts a new branch. The history stays as it was.</p>
      </header>
      <Editor
        name="State"
        schema={guess(Object.fromEntries(simple))}
        value={edited}
        onChange={setEdited}
      >
        {messagesIn(values).length > 0 && <MessageFields state={edited} onChange={setEdited} />}
      </Editor>
      <Problem error={save.error} />
      <div className="actions">
        <Button {...submit(true)} look="primary" icon={Play}>
          Fork and run
        </Button>
        <Button {...submit(false)}>Fork only</Button>
        <a className="button quiet" href={address({})}>
          Cancel
        </a>
        <label className="check last">
          Go on as if after
          <select value={asNode} onChange={(event) => setAsNode(event.target.value)}>
            <option value="">this step</option>
            {nodes.map((node) => (
              <option key={node}>{node}</option>
            ))}
          </select>
        </label>
      </div>
    </Form>
  );
}
