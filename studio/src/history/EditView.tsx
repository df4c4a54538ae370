// Branches from a checkpoint: as it is, or with its state or its input edited.
import { useState } from "react";
import type { Place } from "../api/history";
import type { Checkpoint, Graph, Step } from "../api/types";
import { useDraft } from "../drafts";
import { changeBetween } from "../forms/changes";
import { Editor } from "../forms/Editor";
import type { Json } from "../json";
import { go, type Query, to } from "../route";
import { ForkForm } from "./ForkForm";

interface Props {
  place: Place;
  step: Step;
  stored: Checkpoint;
  graph: Graph;
  isEdit: boolean;
  address: (change: Query) => string;
}

export function EditView({ place, step, stored, graph, isEdit, address }: Props) {
  const nodes = graph.outline.nodes.map(({ name }) => name).filter((name) => name !== "__end__");
  const isInput = stored.input !== undefined;
  const [form, before] = isInput
    ? (["input", stored.input] as const)
    : (["state", stored.values] as const);
  const [edited, setEdited] = useDraft<Json | undefined>(`edit ${step.id}`, before);
  const [asNode, setAsNode] = useState("");

  function leave(next: string) {
    setEdited(undefined);
    go(next);
  }
  const edit = isInput ? "Edit the input" : `Edit the state after step ${step.step}`;
  return (
    <ForkForm
      className="stack roomy edit"
      thread={place.thread}
      checkpoint={step.id}
      settings={stored.settings}
      graph={graph}
      change={isEdit && edited !== undefined ? changeBetween(before, edited) : undefined}
      forms={isEdit ? { [form]: edited } : {}}
      asNode={asNode}
      action="Fork and run"
      canSave={isEdit}
      onDone={(checkpoint, hasRun) =>
        leave(hasRun ? to("run", { thread: place.thread }) : address({ checkpoint }))
      }
      onCancel={() => leave(address({}))}
    >
      <header>
        <h2 className="title">{isEdit ? edit : `Run again from step ${step.step}`}</h2>
        <p className="muted">This starts a new branch. The history stays as it was.</p>
      </header>
      {isEdit && (
        <Editor
          name={isInput ? "Input" : "State"}
          schema={graph.forms[form]}
          value={edited}
          onChange={setEdited}
          foldsMessages
          keepsKeys={!isInput}
        />
      )}
      {isEdit && !isInput && (
        <label className="check">
          Go on as if after
          <select value={asNode} onChange={(event) => setAsNode(event.target.value)}>
            <option value="">this step</option>
            {nodes.map((node) => (
              <option key={node}>{node}</option>
            ))}
          </select>
        </label>
      )}
    </ForkForm>
  );
}
