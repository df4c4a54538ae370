// Under a message: Edit, Regenerate, and the switch between the versions that they made.
import { ChevronLeft, ChevronRight, Pencil, RotateCw } from "lucide-react";
import { useState } from "react";
import { type Place, type Position, useCheckpoint, useOrigin } from "../api/history";
import type { Graph, Versions } from "../api/types";
import { useDraft } from "../drafts";
import { changeBetween } from "../forms/changes";
import { ForkForm } from "../history/ForkForm";
import type { Json } from "../json";
import { go, to } from "../route";
import { Button, Loaded, Notice } from "../ui/basics";
import { blocksOf, type Message, messagesIn, roleOf, textOf, textOfBlock } from "./messages";

interface Props {
  message: Message;
  index: number;
  at: Position;
  graph: Graph;
  versions: Versions | undefined;
}

type Mode = "edit" | "regenerate";

export function MessageActions(props: Props) {
  const { message, at, versions } = props;
  const [mode, setMode] = useState<Mode>();
  if (mode) return <AtOrigin {...props} mode={mode} onClose={() => setMode(undefined)} />;

  const show = (tip: string | undefined) => ({
    look: "quiet" as const,
    disabled: !tip,
    onClick: () => go(to("run", { thread: at.place.thread, branch: tip })),
  });
  return (
    <div className="message-actions">
      {versions && (
        <>
          <Button
            {...show(versions.tips[versions.current - 1])}
            icon={ChevronLeft}
            title="Earlier version"
          />
          <small>
            {versions.current + 1} / {versions.tips.length}
          </small>
          <Button
            {...show(versions.tips[versions.current + 1])}
            icon={ChevronRight}
            title="Later version"
          />
        </>
      )}
      {!!textOf(message) && (
        <Button look="quiet" icon={Pencil} title="Edit message" onClick={() => setMode("edit")} />
      )}
      {roleOf(message) === "assistant" && (
        <Button
          look="quiet"
          icon={RotateCw}
          title="Regenerate"
          onClick={() => setMode("regenerate")}
        />
      )}
    </div>
  );
}

/** An edit branches at the step that added the message, and Regenerate just before that step. */
function AtOrigin(props: Props & { mode: Mode; onClose: () => void }) {
  const { at, mode } = props;
  const origin = useOrigin(at.place, at.checkpoint, props.index);
  return (
    <Loaded query={origin}>
      {({ checkpoint, parent, index }) => {
        const from = mode === "edit" ? checkpoint : parent;
        if (!from)
          return <Notice tone="warning">The step before this message is not stored.</Notice>;
        return <MessageFork {...props} place={at.place} checkpoint={from} index={index} />;
      }}
    </Loaded>
  );
}

/** Content with its text replaced. Blocks of other kinds, such as pictures, stay. */
function reworded(message: Message, text: string): Json {
  if (typeof message.content === "string") return text;
  const blocks = blocksOf(message);
  const first = blocks.findIndex((block) => textOfBlock(block) !== undefined);
  return blocks.flatMap((block, index) =>
    index === first ? [{ type: "text", text }] : textOfBlock(block) === undefined ? [block] : [],
  );
}

function MessageFork(
  props: Props & { mode: Mode; place: Place; checkpoint: string; onClose: () => void },
) {
  const { message, index, place, checkpoint, mode, onClose } = props;
  const state = useCheckpoint(place, checkpoint);
  const [text, setText] = useDraft(`edit ${props.at.checkpoint} ${index}`, textOf(message));
  function done() {
    setText(undefined);
    onClose();
    go(to("run", { thread: place.thread }));
  }
  return (
    <Loaded query={state}>
      {({ values, settings }) => {
        const messages = messagesIn(values);
        const edited = () =>
          messages.with(index, {
            ...(messages[index] as object),
            content: reworded(message, text),
          });
        return (
          <ForkForm
            className="stack message-fork"
            {...{ checkpoint, settings }}
            thread={place.thread}
            graph={props.graph}
            change={
              mode === "edit" ? changeBetween({ messages }, { messages: edited() }) : undefined
            }
            action={mode === "edit" ? "Send edit" : "Regenerate"}
            onDone={done}
            onCancel={onClose}
          >
            {mode === "edit" && (
              <textarea
                // biome-ignore lint/a11y/noAutofocus: it replaces the button that had the focus
                autoFocus
                rows={1}
                dir="auto"
                aria-label="Edited message"
                value={text}
                onChange={({ target }) => setText(target.value)}
              />
            )}
          </ForkForm>
        );
      }}
    </Loaded>
  );
}
