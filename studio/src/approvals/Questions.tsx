// Why a thread has stopped, and the ways to go on: its questions, a breakpoint or a failure.
import { useIsMutating } from "@tanstack/react-query";
import { Play, RotateCw, X } from "lucide-react";
import { useState } from "react";
import { hasStatus } from "../api/http";
import {
  continueThread,
  type RunRequest,
  type Snapshot,
  useAction,
  wasStartedHere,
} from "../api/thread";
import { same } from "../json";
import { Button, Notice, Problem } from "../ui/basics";
import { Question } from "./Question";

const questionsOf = ({ state, questions }: Snapshot) =>
  state.tasks.flatMap((task) =>
    task.interrupts.map((interrupt) => ({
      interrupt,
      described: questions[interrupt.id],
      node: task.name,
    })),
  );

export function Questions({ snapshot }: { snapshot: Snapshot }) {
  const { state, lastRun, activeRun } = snapshot;
  const resume = useAction((request: RunRequest) => continueThread(snapshot, request));
  const isActing = useIsMutating() > 0;

  // Questions stay mounted through a run, so what was typed outlives a refused answer.
  const [shown, setShown] = useState(() => questionsOf(snapshot));
  const [isOvertaken, setOvertaken] = useState(false);
  const open = questionsOf(snapshot);
  const isOpen = (id: string) => open.some(({ interrupt }) => interrupt.id === id);
  if (!activeRun && !isActing && !same(open, shown)) {
    setOvertaken(!wasStartedHere(lastRun) && shown.some(({ interrupt }) => !isOpen(interrupt.id)));
    setShown(open);
  }

  const isConflict = hasStatus(resume.error, 409);
  const isBusy = resume.isPending || !!activeRun;
  const goOn = (label: string, icon: typeof Play) =>
    state.next.length > 0 && (
      <Button icon={icon} onClick={() => resume.mutate({})}>
        {label}
      </Button>
    );
  function dismiss() {
    setOvertaken(false);
    resume.reset();
  }

  return (
    <>
      {isOvertaken || isConflict ? (
        <Notice
          tone="warning"
          title="Someone else answered first"
          action={<Button look="quiet" icon={X} title="Dismiss" onClick={dismiss} />}
        >
          {isConflict
            ? `Your answer was not used. ${resume.error?.message}`
            : "The thread has moved on."}
        </Notice>
      ) : (
        <Problem error={resume.error} />
      )}
      {!isBusy && lastRun?.error && (
        <Notice
          tone="error"
          title={`The run failed with ${lastRun.error.error}`}
          action={!open.length && goOn("Retry", RotateCw)}
        >
          {lastRun.error.message}
        </Notice>
      )}
      {!isBusy && !lastRun?.error && !open.length && state.next.length > 0 && (
        <Notice
          tone="info"
          title={`Stopped before ${[...new Set(state.next)].join(", ")}`}
          action={goOn("Continue", Play)}
        />
      )}
      {shown.map(({ interrupt, described, node }) => (
        <Question
          key={interrupt.id}
          {...{ interrupt, described, node }}
          isDisabled={isBusy}
          isHidden={!!activeRun}
          onAnswer={(answer) => resume.mutate({ command: { resume: { [interrupt.id]: answer } } })}
        />
      ))}
    </>
  );
}
