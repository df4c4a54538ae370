// A value edited through a form made from its JSON Schema, and as JSON beside it.
import { useId } from "react";
import type { Schema } from "../api/types";
import { unfinishedText } from "../json";
import { type Editing, JsonInput } from "./controls";
import { Field, type FieldProps } from "./Field";
import { resolve, typeOf } from "./schema";

interface Props extends Editing, Pick<FieldProps, "foldsMessages" | "keepsKeys"> {
  name: string;
  /** Where the server says that this form's faults are. By default, at its name in lower case. */
  at?: string;
  schema: Schema | null | undefined;
}

export function Editor({ name, at = name.toLowerCase(), schema, ...rest }: Props) {
  const id = useId();
  const root = schema ?? {};
  const { value, onChange } = rest;
  const { type, properties } = resolve(root);
  const hasForm = !!(type ?? properties) || ["object", "array"].includes(`${typeOf(value)}`);
  // Fields cannot show JSON that is half typed, and a change in one would discard it.
  const isHalfTyped =
    unfinishedText(value) !== undefined && !["number", "integer"].includes(`${type}`);
  return (
    <div className="editor">
      {hasForm && (
        <fieldset disabled={isHalfTyped}>
          <Field
            {...rest}
            value={isHalfTyped ? undefined : value}
            label={name}
            path={[at]}
            schema={root}
            root={root}
          />
        </fieldset>
      )}
      <div className="field raw">
        <label htmlFor={id}>{name} as JSON</label>
        <JsonInput id={id} value={value} onChange={onChange} isNeeded />
      </div>
    </div>
  );
}
