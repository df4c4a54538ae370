import { CirclePause, Clock } from "lucide-react";
import { useEffect, useState } from "react";
import { useAction } from "../api/thread";
import type { Question } from "../api/types";
import { useDraft } from "../drafts";
import { choiceLabel } from "../forms/controls";
import { Editor } from "../forms/Editor";
import { Form, requireFinished } from "../forms/Form";
import { initial } from "../forms/schema";
import { nameOf } from "../graph/paths";
import { fromText, type Json } from "../json";
import { Button, Problem } from "../ui/basics";
import { moment } from "../ui/format";
import { WholeValue } from "../ui/Value";
import type { Answering } from "./answering";
import { ToolApproval } from "./ToolApproval";
import { Deadline } from "./waits";

// A question that appears right after an answer may lie under a second click, or a held key, that
// was meant for the first. So it takes no answer until this long after that one.
const GUARD_MS = 700;
let lastAnswerAt = -Infinity;

function useIsGuarded() {
  const [until] = useState(lastAnswerAt + GUARD_MS);
  const [isGuarded, setGuarded] = useState(until > performance.now());
  useEffect(() => {
    const timer = setTimeout(() => setGuarded(false), Math.max(until - performance.now(), 0));
    return () => clearTimeout(timer);
  }, [until]);
  return isGuarded;
}

export function QuestionCard(props: {
  question: Question;
  send: (answer: object) => Promise<void>;
}) {
  const { question } = props;
  const { wait } = question;
  const isGuarded = useIsGuarded();
  const answer = useAction(async (make: () => object) => {
    lastAnswerAt = performance.now();
    await props.send(make());
  });
  const Controls = controlsFor(question);
  const prompt = promptOf(question);
  return (
    <fieldset
      className="question stack"
      aria-label={`Question from ${question.node}`}
      disabled={isGuarded || answer.isPending}
    >
      <header>
        {wait?.kind === "sleep" ? <Clock /> : <CirclePause />}
        Waiting in <code>{nameOf(question.node)}</code>
        <span className="grow" />
        <Deadline wait={wait} />
      </header>
      {prompt && (
        <h3 className="text" dir="auto">
          {prompt}
        </h3>
      )}
      {question.details !== null && <WholeValue value={question.details} />}
      <Controls question={question} error={answer.error} onAnswer={answer.start} />
      <Problem error={answer.error} />
    </fieldset>
  );
}

/** The server's sentences for a sleep and for unconfirmed work are meant for other clients. */
export function promptOf({ prompt, wait }: Pick<Question, "prompt" | "wait">) {
  if (wait?.kind === "sleep" && wait.due) return `Sleeping until ${moment(wait.due)}`;
  if (wait?.kind !== "unconfirmed") return prompt;
  return "This started and left no result. It may or may not have had its effect.";
}

function controlsFor({ calls, choices, schema, wait }: Question) {
  if (wait?.kind === "sleep") return WakeNow;
  if (wait?.kind === "event") return Payload;
  if (wait?.kind === "unconfirmed") return AgainOrResult;
  if (calls.length) return ToolApproval;
  if (choices.length) return Choices;
  if (schema.type === "boolean") return YesOrNo;
  return Object.keys(schema).length ? AnswerForm : FreeAnswer;
}

function Choices({ question: { choices }, onAnswer }: Answering) {
  return (
    <div className={choices.some(({ description }) => description) ? "options" : "actions"}>
      {choices.map(({ name, label, description }, choice) => (
        <Button key={choice} onClick={() => onAnswer(() => ({ choice }))}>
          {label || choiceLabel(name)}
          {description && <small>{description}</small>}
        </Button>
      ))}
    </div>
  );
}

function YesOrNo({ onAnswer }: Answering) {
  return (
    <div className="actions">
      {[true, false].map((value) => (
        <Button key={`${value}`} onClick={() => onAnswer(() => ({ value }))}>
          {choiceLabel(value)}
        </Button>
      ))}
    </div>
  );
}

function finished(value: Json | undefined) {
  if (value === undefined) throw new Error("Enter an answer.");
  requireFinished({ answer: value });
  return { value };
}

function WakeNow({ onAnswer }: Answering) {
  return (
    <div className="actions">
      <Button onClick={() => onAnswer(() => ({ value: null }))}>Wake now</Button>
    </div>
  );
}

/** It ends this wait alone, as an answer. An event would be kept for the next wait if it came late. */
function Payload({ question: { id }, error, onAnswer }: Answering) {
  const [value, setValue] = useDraft<Json | undefined>(`answer ${id}`, null);
  return (
    <Form error={error} onSubmit={() => onAnswer(() => finished(value))}>
      <Editor name="Payload" at="answer" schema={{}} value={value} onChange={setValue} />
      <div className="actions">
        <Button type="submit">Go on with this payload</Button>
      </div>
    </Form>
  );
}

function AgainOrResult({ question: { id }, error, onAnswer }: Answering) {
  const [result, setResult] = useDraft<Json | undefined>(`answer ${id}`, undefined);
  return (
    <Form
      error={error}
      onSubmit={() => onAnswer(() => ({ value: { result: finished(result).value } }))}
    >
      <Editor name="Result" schema={{}} value={result} onChange={setResult} />
      <div className="actions">
        <Button type="submit">Go on with this result</Button>
        <Button look="danger" onClick={() => onAnswer(() => ({ value: "run_again" }))}>
          Run it again
        </Button>
      </div>
    </Form>
  );
}

function AnswerForm({ question: { id, schema }, error, onAnswer }: Answering) {
  const [value, setValue] = useDraft(`answer ${id}`, initial(schema));
  return (
    <Form error={error} onSubmit={() => onAnswer(() => finished(value))}>
      <Editor name="Answer" schema={schema} value={value} onChange={setValue} />
      <div className="actions">
        <Button type="submit" look="primary">
          Send answer
        </Button>
      </div>
    </Form>
  );
}

function FreeAnswer({ question: { id }, onAnswer }: Answering) {
  const [isJson, setIsJson] = useDraft(`is json ${id}`, false);
  const [text, setText] = useDraft(`answer ${id}`, "");
  return (
    <Form
      onSubmit={() => onAnswer(() => finished(text ? (isJson ? fromText(text) : text) : undefined))}
    >
      <textarea
        className={isJson ? "code" : undefined}
        aria-label="Answer"
        rows={2}
        placeholder={isJson ? 'true, 42, "", {"key": "value"}' : "Your answer"}
        value={text}
        onChange={(event) => setText(event.target.value)}
      />
      <div className="actions">
        <Button type="submit" look="primary">
          Send answer
        </Button>
        <label className="check">
          <input type="checkbox" checked={isJson} onChange={() => setIsJson(!isJson)} />
          As JSON
        </label>
      </div>
    </Form>
  );
}
