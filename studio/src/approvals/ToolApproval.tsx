import { Check, MessageSquare, Pencil, Wrench, X } from "lucide-react";
import { useEffect, useRef } from "react";
import type { ToolCall, Verdict } from "../api/types";
import { useDraft } from "../drafts";
import { changeBetween } from "../forms/changes";
import { literal } from "../forms/controls";
import { Editor } from "../forms/Editor";
import { Form } from "../forms/Form";
import { fieldsOf } from "../forms/schema";
import { isObject, type Json, unfinishedIn } from "../json";
import { Button } from "../ui/basics";
import { WholeValue } from "../ui/Value";
import type { Answering } from "./answering";

/** A reviewer's work on one call. `verdict` without `isDecided` is a form that is open. */
interface Review {
  verdict?: Verdict;
  isDecided?: boolean;
  args: Json;
  message: string;
}

const VERDICTS = {
  approve: { icon: Check, name: "Approve", confirm: "Approve", done: "Approved" },
  edit: {
    icon: Pencil,
    name: "Edit",
    confirm: "Approve with changes",
    done: "Approved with changes",
  },
  reject: { icon: X, name: "Reject", confirm: "Reject the call", done: "Rejected" },
  respond: {
    icon: MessageSquare,
    name: "Respond",
    confirm: "Send as the result",
    done: "Responded",
  },
};

// The server's name for the form of a call's arguments.
const formOf = (index: number) => `call ${index + 1}`;

/** One call is answered at once. Several are decided one by one, and sent together. */
export function ToolApproval({ question: { id, version, calls }, error, onAnswer }: Answering) {
  const untouched = calls.map(({ args }) => ({ args, message: "" }));
  const [reviews, setReviews] = useDraft<Review[]>(`reviews ${id} ${version}`, untouched);
  const isBatch = calls.length > 1;
  const decided = reviews.filter(({ isDecided }) => isDecided).length;

  const send = (all: Review[]) =>
    onAnswer(() => ({
      reviews: all.map(({ verdict, args, message }, index) => {
        if (verdict === "approve") return { verdict };
        if (verdict !== "edit") return { verdict, message };
        return { verdict, change: changeBetween(calls[index]?.args, args) };
      }),
    }));
  return (
    <>
      {calls.map((call, index) => (
        <CallReview
          key={index}
          {...{ call, error }}
          form={formOf(index)}
          review={reviews[index] as Review}
          onChange={(review) =>
            review.isDecided && !isBatch ? send([review]) : setReviews(reviews.with(index, review))
          }
        />
      ))}
      {isBatch && (
        <div className="actions">
          <Button look="primary" disabled={decided < calls.length} onClick={() => send(reviews)}>
            Send decisions
          </Button>
          <small>
            {decided} of {calls.length} decided
          </small>
        </div>
      )}
    </>
  );
}

interface Props {
  call: ToolCall;
  form: string;
  review: Review;
  error: Error | null;
  onChange: (review: Review) => void;
}

/** A verdict's button replaces itself, so the focus is handed to what takes its place. */
function useFocusAfter({ verdict, isDecided = false }: Review) {
  const card = useRef<HTMLElement>(null);
  const before = useRef({ verdict, isDecided });
  useEffect(() => {
    const was = before.current;
    before.current = { verdict, isDecided };
    if (was.verdict === verdict && was.isDecided === isDecided) return;
    const target = verdict
      ? isDecided
        ? "button"
        : "textarea:enabled, select:enabled"
      : `[name=${was.verdict}]`;
    card.current?.querySelector<HTMLElement>(target)?.focus();
  }, [verdict, isDecided]);
  return card;
}

function CallReview(props: Props) {
  const { call, review } = props;
  const card = useFocusAfter(review);
  // The card always shows the arguments that the tool would get.
  const args = review.verdict === "edit" ? review.args : call.args;
  const isHalfTyped = review.verdict === "edit" && unfinishedIn(args).length > 0;
  const defaults = fieldsOf(call.schema).filter(
    ([key, field]) => field.default !== undefined && isObject(args) && !Object.hasOwn(args, key),
  );
  return (
    <section ref={card} className="stack" aria-label={call.name}>
      {call.description && <p className="text muted">{call.description}</p>}
      <div className="call">
        <header>
          <Wrench />
          <code>{call.name}</code>
        </header>
        {!isHalfTyped && <WholeValue value={args} />}
        {defaults.map(([key, field]) => (
          <div key={key} className="value muted">
            {key} is not set, so {literal(field.default as Json)}
          </div>
        ))}
      </div>
      <Verdicts {...props} />
    </section>
  );
}

function Verdicts({ call, form, review, error, onChange }: Props) {
  const { verdict, isDecided, args, message } = review;
  const change = (changes: Partial<Review>) => onChange({ ...review, ...changes });
  if (!verdict) {
    return (
      <div className="actions">
        {call.verdicts.map((each) => (
          <Button
            key={each}
            name={each}
            icon={VERDICTS[each].icon}
            look={each === "approve" ? "primary" : "plain"}
            onClick={() => change({ verdict: each, isDecided: each === "approve" })}
          >
            {VERDICTS[each].name}
          </Button>
        ))}
      </div>
    );
  }
  if (isDecided) {
    const reopened = { isDecided: false, verdict: verdict === "approve" ? undefined : verdict };
    return (
      <div className="actions">
        <strong>{VERDICTS[verdict].done}</strong>
        {verdict !== "edit" && verdict !== "approve" && <span className="text">{message}</span>}
        <Button look="quiet" onClick={() => change(reopened)}>
          Change
        </Button>
      </div>
    );
  }
  const isFinished = verdict !== "edit" || !unfinishedIn(args).length;
  return (
    <Form error={error} onSubmit={() => change({ isDecided: true })}>
      {verdict === "edit" ? (
        <Editor
          name="Arguments"
          at={form}
          schema={call.schema}
          value={args}
          onChange={(next = {}) => change({ args: next })}
        />
      ) : (
        <label className="field">
          {verdict === "reject" ? "Reason (optional)" : "Response"}
          <textarea
            rows={2}
            required={verdict === "respond"}
            value={message}
            onChange={(event) => change({ message: event.target.value })}
          />
        </label>
      )}
      <div className="actions">
        <Button
          type="submit"
          look={verdict === "reject" ? "danger" : "primary"}
          disabled={!isFinished}
        >
          {VERDICTS[verdict].confirm}
        </Button>
        <Button look="quiet" onClick={() => change({ verdict: undefined })}>
          Back
        </Button>
      </div>
    </Form>
  );
}
