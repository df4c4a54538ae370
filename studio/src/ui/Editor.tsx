// A value edited through a form made from its JSON Schema, and as JSON beside it.
import { type ComponentProps, type KeyboardEvent, type ReactNode, useId, useState } from "react";
import type { Schema } from "../api/types";
import { asText, isObject, type Json, parse, pretty, same } from "../json";
import { resolve } from "./schema";

interface Editing {
  value: Json | undefined;
  onChange: (value: Json | undefined) => void;
}

type JsonInputProps = Editing &
  Omit<ComponentProps<"textarea">, keyof Editing> & { isNumber?: boolean };

/** Text that is not yet JSON stays as typed, and keeps its form from being submitted. */
export function JsonInput({ value, onChange, isNumber, ...rest }: JsonInputProps) {
  const [draft, setDraft] = useState<{ text: string; value: Json | undefined; error: string }>();
  const shown = draft && same(draft.value, value) ? draft : { text: pretty(value), error: "" };

  function edit(text: string) {
    try {
      const next = text.trim() ? parse(text) : undefined;
      if (isNumber && next !== undefined && Number.isNaN(Number(text))) throw new TypeError();
      setDraft({ text, value: next, error: "" });
      onChange(next);
    } catch (error) {
      const reason = isNumber ? "Enter a number." : `Not JSON: ${(error as Error).message}`;
      setDraft({ text, value, error: reason });
    }
  }

  return (
    <>
      <textarea
        className="code"
        rows={1}
        spellCheck={false}
        value={shown.text}
        aria-invalid={!!shown.error}
        ref={(input) => input?.setCustomValidity(shown.error)}
        onChange={(event) => edit(event.target.value)}
        {...rest}
      />
      {shown.error && <small className="invalid">{shown.error}</small>}
    </>
  );
}

function Control({
  schema,
  value,
  onChange,
  ...rest
}: Editing & { schema: Schema; id: string; required: boolean }) {
  const choices = schema.enum ?? (schema.type === "boolean" ? [true, false] : undefined);
  if (choices) {
    return (
      <select
        {...rest}
        value={JSON.stringify(value) ?? ""}
        onChange={({ target }) => onChange(target.value ? parse(target.value) : undefined)}
      >
        <option value="">Not set</option>
        {choices.map((choice) => (
          <option key={JSON.stringify(choice)} value={JSON.stringify(choice)}>
            {choiceLabel(choice)}
          </option>
        ))}
      </select>
    );
  }
  if (schema.type === "string") {
    return (
      <textarea
        {...rest}
        rows={1}
        value={asText(value ?? "")}
        onChange={({ target }) => onChange(target.value || undefined)}
      />
    );
  }
  const isNumber = schema.type === "number" || schema.type === "integer";
  const placeholder = isNumber ? "" : schema.type === "array" ? "[ ]" : "JSON";
  return <JsonInput {...rest} {...{ value, onChange, isNumber, placeholder }} />;
}

export const choiceLabel = (choice: Json) =>
  typeof choice === "boolean" ? (choice ? "Yes" : "No") : asText(choice);

interface FieldProps extends Editing {
  name: string;
  schema: Schema;
  root: Schema;
  depth: number;
  required: boolean;
  isStrict: boolean;
}

// A schema may refer to itself, so below this depth an object is edited as JSON.
const MAX_DEPTH = 3;

function Field(props: FieldProps) {
  const { name, root, depth, value, onChange, required } = props;
  const schema = resolve(props.schema, root);
  const id = useId();
  if (!schema.properties || depth >= MAX_DEPTH) {
    return (
      <div className="field">
        <div>
          <label htmlFor={id}>{name}</label>
          <small>{[schema.type, required && "required"].flat().filter(Boolean).join(", ")}</small>
        </div>
        <Control {...{ id, schema, value, onChange, required }} />
        {schema.description && <small>{schema.description}</small>}
      </div>
    );
  }
  const object = isObject(value) ? value : {};
  function change(key: string, next: Json | undefined) {
    const entries = Object.entries({ ...object, [key]: next }).filter(([, v]) => v !== undefined);
    onChange(entries.length || !depth ? (Object.fromEntries(entries) as Json) : undefined);
  }
  const mustBeWhole = props.isStrict && (required || value !== undefined);
  return (
    <fieldset className={depth ? "fields inner" : "fields"}>
      {depth > 0 && <legend>{name}</legend>}
      {Object.entries(schema.properties).map(([key, field]) => (
        <Field
          {...props}
          key={key}
          name={key}
          schema={field}
          depth={depth + 1}
          required={mustBeWhole && !!schema.required?.includes(key) && !acceptsNull(field)}
          value={Object.hasOwn(object, key) ? object[key] : undefined}
          onChange={(next) => change(key, next)}
        />
      ))}
    </fieldset>
  );
}

const acceptsNull = (schema: Schema) => !!schema.anyOf?.some(({ type }) => type === "null");

interface EditorProps extends Editing {
  name: string;
  schema: Schema | null | undefined;
  /** Whether required fields must be filled in. A graph's input may leave out any key. */
  isStrict?: boolean;
  /** Fields to show before the schema's. */
  children?: ReactNode;
}

export function Editor({ name, schema, isStrict = false, children, ...editing }: EditorProps) {
  const id = useId();
  const { type, properties } = resolve(schema ?? {});
  const hasForm = properties ? Object.keys(properties).length > 0 : type && type !== "object";
  return (
    <div className="editor">
      {(children || hasForm) && (
        <div className="fields">
          {children}
          {schema && hasForm && (
            <Field
              {...editing}
              {...{ name, schema, isStrict }}
              root={schema}
              depth={0}
              required={isStrict}
            />
          )}
        </div>
      )}
      <div className="field raw">
        <label htmlFor={id}>{name} as JSON</label>
        <JsonInput id={id} {...editing} />
      </div>
    </div>
  );
}

/** A form that Ctrl+Enter submits from any field. */
export function Form(props: { className?: string; onSubmit: () => void; children: ReactNode }) {
  function shortcut(event: KeyboardEvent<HTMLFormElement>) {
    if (event.key !== "Enter" || !(event.ctrlKey || event.metaKey)) return;
    event.preventDefault();
    event.currentTarget.querySelector<HTMLElement>("[type=submit]")?.click();
  }
  return (
    <form
      className={props.className ?? "stack"}
      onKeyDown={shortcut}
      onSubmit={(event) => {
        event.preventDefault();
        props.onSubmit();
      }}
    >
      {props.children}
    </form>
  );
}
