import { CirclePause } from "lucide-react";
import { useState } from "react";
import type { Described, Interrupt, Schema } from "../api/types";
import type { Json } from "../json";
import { Button } from "../ui/basics";
import { Editor, Form, JsonInput } from "../ui/Editor";
import { initial } from "../ui/schema";
import { Text, Value } from "../ui/Value";
import { kindOf, type Option, promptOf } from "./kinds";
import { ToolApproval } from "./ToolApproval";

interface Answering {
  onAnswer: (answer: Json) => void;
}

export function Question(
  props: Answering & {
    interrupt: Interrupt;
    described: Described | undefined;
    node: string;
    isDisabled: boolean;
    isHidden: boolean;
  },
) {
  const { interrupt, onAnswer } = props;
  const kind = kindOf(interrupt, props.described);
  const { prompt, details } = promptOf(props.described, kind);
  return (
    <fieldset
      className="question stack"
      aria-label={`Question from ${props.node}`}
      disabled={props.isDisabled}
      hidden={props.isHidden}
    >
      <header>
        <CirclePause />
        Waiting in <code>{props.node}</code>
      </header>
      {prompt && (
        <h3 className="text" dir="auto">
          <Text>{prompt}</Text>
        </h3>
      )}
      {details !== undefined && <Value value={details} />}
      {kind.kind === "tools" && (
        <ToolApproval
          actions={kind.actions}
          onAnswer={(answers) => onAnswer(kind.encode(answers))}
        />
      )}
      {kind.kind === "options" && <Options options={kind.options} onAnswer={onAnswer} />}
      {kind.kind === "form" && <AnswerForm schema={kind.schema} onAnswer={onAnswer} />}
      {kind.kind === "free" && <FreeAnswer onAnswer={onAnswer} />}
    </fieldset>
  );
}

function Options({ options, onAnswer }: Answering & { options: Option[] }) {
  return (
    <div className={options.some(({ description }) => description) ? "options" : "actions"}>
      {options.map(({ answer, label, description }, index) => (
        <Button key={index} onClick={() => onAnswer(answer)}>
          {label}
          {description && <small>{description}</small>}
        </Button>
      ))}
    </div>
  );
}

function AnswerForm({ schema, onAnswer }: Answering & { schema: Schema }) {
  const [value, setValue] = useState(() => initial(schema));
  return (
    <Form onSubmit={() => onAnswer(value ?? null)}>
      <Editor name="Answer" schema={schema} value={value} onChange={setValue} isStrict />
      <div className="actions">
        <Button type="submit" look="primary">
          Send answer
        </Button>
      </div>
    </Form>
  );
}

function FreeAnswer({ onAnswer }: Answering) {
  const [isJson, setIsJson] = useState(false);
  const [text, setText] = useState("");
  const [value, setValue] = useState<Json>();
  const shared = { "aria-label": "Answer", rows: 2, required: true };
  return (
    <Form onSubmit={() => onAnswer(isJson ? (value ?? null) : text)}>
      {isJson ? (
        <JsonInput
          {...shared}
          placeholder='true, 42, {"key": "value"}'
          value={value}
          onChange={setValue}
        />
      ) : (
        <textarea
          {...shared}
          placeholder="Your answer"
          value={text}
          onChange={(event) => setText(event.target.value)}
        />
      )}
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
