import { Check, MessageSquare, Pencil, Wrench, X } from "lucide-react";
import { useState } from "react";
import type { Json } from "../json";
import { Button } from "../ui/basics";
import { Editor, Form } from "../ui/Editor";
import { guess } from "../ui/schema";
import { Text, Value } from "../ui/Value";
import type { Action, Decision, Verdict } from "./kinds";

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

/** One call is answered at once. Several are decided one by one, and sent together. */
export function ToolApproval({
  actions,
  onAnswer,
}: {
  actions: Action[];
  onAnswer: (answers: Json[]) => void;
}) {
  const [decisions, setDecisions] = useState<(Decision | undefined)[]>(() =>
    actions.map(() => undefined),
  );
  const isBatch = actions.length > 1;
  const send = (all: typeof decisions) =>
    onAnswer(actions.map((action, index) => action.encode(all[index] as Decision)));
  return (
    <>
      {actions.map((action, index) => (
        <Review
          key={index}
          action={action}
          decision={decisions[index]}
          onDecide={(decision) =>
            isBatch ? setDecisions(decisions.with(index, decision)) : send([decision])
          }
        />
      ))}
      {isBatch && (
        <div className="actions">
          <Button
            look="primary"
            disabled={decisions.includes(undefined)}
            onClick={() => send(decisions)}
          >
            Send decisions
          </Button>
          <small>
            {decisions.filter(Boolean).length} of {actions.length} decided
          </small>
        </div>
      )}
    </>
  );
}

// What LangChain says of a call when given no description, which only repeats the call.
const STOCK_DESCRIPTION = /(^Tool execution requires approval)?\s*Tool: .*\nArgs: .*$/s;

function Review(props: {
  action: Action;
  decision: Decision | undefined;
  onDecide: (decision: Decision | undefined) => void;
}) {
  const { action, decision, onDecide } = props;
  const [verdict, setVerdict] = useState<Verdict>();
  const [args, setArgs] = useState<Json | undefined>(action.args);
  const [message, setMessage] = useState("");
  const description = action.description.replace(STOCK_DESCRIPTION, "");

  function choices() {
    if (decision) {
      return (
        <div className="actions">
          <strong>{VERDICTS[decision.verdict].done}</strong>
          <Button look="quiet" onClick={() => onDecide(undefined)}>
            Change
          </Button>
        </div>
      );
    }
    if (!verdict) {
      return (
        <div className="actions">
          {action.verdicts.map((each) => (
            <Button
              key={each}
              icon={VERDICTS[each].icon}
              look={each === "approve" ? "primary" : "plain"}
              onClick={() => (each === "approve" ? onDecide({ verdict: each }) : setVerdict(each))}
            >
              {VERDICTS[each].name}
            </Button>
          ))}
        </div>
      );
    }
    return (
      <Form
        onSubmit={() =>
          onDecide(
            verdict === "edit" ? { verdict, args } : { verdict, message: message || undefined },
          )
        }
      >
        {verdict === "edit" ? (
          <Editor
            name="Arguments"
            schema={action.schema ?? guess(action.args)}
            value={args}
            onChange={setArgs}
          />
        ) : (
          <label className="field">
            {verdict === "reject" ? "Reason (optional)" : "Response"}
            <textarea
              rows={2}
              required={verdict === "respond"}
              value={message}
              onChange={(event) => setMessage(event.target.value)}
            />
          </label>
        )}
        <div className="actions">
          <Button type="submit" look={verdict === "reject" ? "danger" : "primary"}>
            {VERDICTS[verdict].confirm}
          </Button>
          <Button look="quiet" onClick={() => setVerdict(undefined)}>
            Back
          </Button>
        </div>
      </Form>
    );
  }

  return (
    <section className="stack" aria-label={action.name}>
      {description && (
        <p className="text muted">
          <Text>{description}</Text>
        </p>
      )}
      <div className="call">
        <header>
          <Wrench />
          <code>{action.name}</code>
        </header>
        <Value value={decision?.args ?? action.args} />
      </div>
      {choices()}
    </section>
  );
}
