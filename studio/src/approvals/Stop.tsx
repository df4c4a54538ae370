// Why a thread has stopped, and the ways to go on: its questions, a breakpoint or a failure.
import { Play, RotateCw, StepForward, X } from "lucide-react";
import { useState } from "react";
import { hasStatus } from "../api/http";
import { useAction } from "../api/thread";
import type { Failure, Snapshot } from "../api/types";
import { nameOf } from "../graph/paths";
import { to } from "../route";
import { type Launcher, tab } from "../run/launcher";
import { Button, Notice, Problem, Traceback } from "../ui/basics";
import { tally } from "../ui/format";
import { Answers, EndedWaits } from "./Answers";
import { QuestionCard } from "./QuestionCard";

interface Props {
  snapshot: Snapshot;
  launcher: Launcher;
}

export function Stop({ snapshot, launcher }: Props) {
  const { thread, checkpoint, questions, next, failure } = snapshot;
  const goOn = useAction((step: boolean) =>
    launcher.send("runs/continue", { thread: thread.thread_id, checkpoint, step }),
  );
  if (!snapshot.is_head) {
    const newest = (
      <a className="button plain" href={to("run", { thread: thread.thread_id })}>
        Show the newest
      </a>
    );
    return (
      <Notice tone="info" title="This is an earlier branch" action={newest}>
        What you send continues it.
      </Notice>
    );
  }

  const canGoOn = !snapshot.active_run && next.length > 0 && (!questions.length || !!failure);
  const buttons = (label: string, icon: typeof Play) =>
    canGoOn && (
      <div className="actions">
        <Button icon={StepForward} disabled={goOn.isPending} onClick={() => goOn.start(true)}>
          Step
        </Button>
        <Button icon={icon} disabled={goOn.isPending} onClick={() => goOn.start(false)}>
          {label}
        </Button>
      </div>
    );
  return (
    <>
      <Answers answers={snapshot.answers} />
      <EndedWaits ended={snapshot.ended_waits} />
      {failure ? (
        <>
          <Notice tone="error" title={titleOf(failure)} action={buttons("Retry", RotateCw)}>
            {failure.message}
          </Notice>
          <Traceback text={failure.traceback} />
        </>
      ) : (
        canGoOn && (
          <Notice
            tone="info"
            title={`Stopped before ${tally(next.map(nameOf))}`}
            action={buttons("Continue", Play)}
          />
        )
      )}
      <Problem error={goOn.error} />
      <Questions snapshot={snapshot} launcher={launcher} />
    </>
  );
}

function titleOf({ nodes, error }: Failure) {
  const who = nodes.length ? nodes.map(nameOf).join(", ") : "The run";
  return error ? `${who} failed with ${error}` : `${who} failed`;
}

function Questions({ snapshot, launcher }: Props) {
  const { questions, answers } = snapshot;
  // The questions that have been on the screen, and the last one whose answer came too late.
  const [seen, setSeen] = useState<string[]>([]);
  const [late, setLate] = useState<{ id: string; error: Error }>();
  const open = questions.map(({ id }) => id);
  if (open.some((id) => !seen.includes(id))) setSeen([...new Set([...seen, ...open])]);

  const rival = seen
    .filter((id) => !open.includes(id))
    .map((id) => answers.findLast(({ question }) => question === id))
    .findLast((answer) => answer && answer.tab !== tab);
  function dismiss() {
    setSeen(open);
    setLate(undefined);
  }
  async function send(id: string, answer: object) {
    dismiss();
    const body = {
      ...answer,
      thread: snapshot.thread.thread_id,
      question: id,
      step: snapshot.was_step,
    };
    await launcher.send("runs/answer", body).catch((error) => {
      if (hasStatus(error, 409)) setLate({ id, error });
      throw error;
    });
  }
  const close = <Button look="quiet" icon={X} title="Dismiss" onClick={dismiss} />;
  return (
    <>
      {rival ? (
        <Notice tone="warning" title="Someone else answered first" action={close}>
          {late?.id === rival.question && "Your answer was not used."}
        </Notice>
      ) : (
        late &&
        !open.includes(late.id) && (
          <Notice tone="warning" title="Your answer was not used" action={close}>
            {late.error.message}
          </Notice>
        )
      )}
      {questions.map((question) => (
        <QuestionCard
          key={question.id}
          question={question}
          send={(answer) => send(question.id, { ...answer, version: question.version })}
        />
      ))}
    </>
  );
}
