// What was answered on a thread, by whom and when, and which waits ended without an answer.
import type { Answer, RunStatus, Snapshot } from "../api/types";
import { asText } from "../json";
import { Time } from "../ui/basics";
import { clip, count } from "../ui/format";
import { WholeValue } from "../ui/Value";
import { Ending } from "./waits";

const OUTCOMES: Partial<Record<RunStatus, string>> = {
  pending: "queued",
  error: "its run failed",
  timeout: "its run timed out",
  interrupted: "its run was cancelled",
};

function Byline({ answer }: { answer: Answer }) {
  const outcome = OUTCOMES[answer.status];
  return (
    <>
      {answer.by && `by ${answer.by}, `}
      <Time at={answer.at} />
      {outcome && ` (${outcome})`}
    </>
  );
}

const LATEST_WAITS = 3;

/** The history has those before the latest. */
export function EndedWaits({ ended }: { ended: Snapshot["ended_waits"] }) {
  return ended.slice(-LATEST_WAITS).map(({ id, prompt, wait }) => (
    <p key={id} className="ended muted text">
      <Ending wait={wait} />
      {wait.kind === "question" && prompt && `: ${clip(prompt, 160)}`}
    </p>
  ));
}

export function Answers({ answers }: { answers: Answer[] }) {
  const last = answers.at(-1);
  if (!last) return null;
  return (
    <details className="answers">
      <summary>
        {answers.length > 1 ? `${count(answers.length, "answer")}, the last` : "Answered"}{" "}
        <code>{clip(asText(last.value), 40)}</code> <Byline answer={last} />
      </summary>
      <ol aria-label="Answers">
        {answers.map((answer, index) => (
          <li key={index}>
            {answer.prompt && <strong className="text">{answer.prompt}</strong>}
            <WholeValue value={answer.value} />
            <small>
              <Byline answer={answer} />
            </small>
          </li>
        ))}
      </ol>
    </details>
  );
}
