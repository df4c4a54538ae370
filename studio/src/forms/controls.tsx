// The inputs for one value. Each tells apart a value that is not set, null, and an empty one.
import { type ComponentProps, useState } from "react";
import type { Schema } from "../api/types";
import {
  asText,
  fromText,
  isNumber,
  type Json,
  parse,
  pretty,
  same,
  unfinishedText,
} from "../json";
import { clip } from "../ui/format";

export interface Editing {
  /** `undefined` is a value that is not set. */
  value: Json | undefined;
  onChange: (value: Json | undefined) => void;
}

export const choiceLabel = (choice: Json) =>
  typeof choice === "boolean" ? (choice ? "Yes" : "No") : asText(choice);

/** A value as JSON, so that text can be told from a number, and empty text from none. */
export const literal = (value: Json) => (isNumber(value) ? asText(value) : JSON.stringify(value));

export const absentLabel = ({ default: given }: Schema) =>
  given === undefined ? "Not set" : `Not set, so ${clip(literal(given), 80)}`;

type JsonInputProps = Editing &
  Omit<ComponentProps<"textarea">, keyof Editing> & {
    wantsNumber?: boolean;
    /** Whether blank text is an unfinished value, rather than none. */
    isNeeded?: boolean;
  };

/** Text that is not JSON yet becomes part of the value, which keeps it from being sent. */
export function JsonInput({ value, onChange, wantsNumber, isNeeded, ...rest }: JsonInputProps) {
  const [typed, setTyped] = useState<{ text: string; value: Json | undefined }>();
  const unfinished = unfinishedText(value);

  function edit(text: string) {
    const next = text.trim() || isNeeded ? fromText(text) : undefined;
    setTyped({ text, value: next });
    onChange(next);
  }
  function problem(text: string) {
    if (wantsNumber) return "Enter a number.";
    if (!text.trim()) return "Enter a value. An object with no keys is {}.";
    try {
      JSON.parse(text);
    } catch (error) {
      return `Not JSON: ${(error as Error).message}`;
    }
  }
  return (
    <>
      <textarea
        className="code"
        rows={1}
        spellCheck={false}
        value={typed && same(typed.value, value) ? typed.text : pretty(value)}
        onChange={(event) => edit(event.target.value)}
        {...rest}
        aria-invalid={unfinished !== undefined || rest["aria-invalid"]}
      />
      {unfinished !== undefined && <small className="invalid">{problem(unfinished)}</small>}
    </>
  );
}

type ControlProps = Editing &
  Pick<ComponentProps<"textarea">, "id" | "aria-required" | "aria-invalid" | "aria-describedby"> & {
    schema: Schema;
    isNeeded: boolean;
  };

export function Control({ schema, value, onChange, isNeeded, ...rest }: ControlProps) {
  const choices = schema.enum ?? (schema.type === "boolean" ? [true, false] : undefined);
  if (choices) {
    const isListed = value === undefined || choices.some((choice) => same(choice, value));
    return (
      <select
        {...rest}
        value={JSON.stringify(value) ?? ""}
        onChange={({ target }) => onChange(target.value ? parse(target.value) : undefined)}
      >
        {!isNeeded && <option value="">{absentLabel(schema)}</option>}
        {(isListed ? choices : [...choices, value]).map((choice) => (
          <option key={JSON.stringify(choice)} value={JSON.stringify(choice)}>
            {choiceLabel(choice)}
          </option>
        ))}
      </select>
    );
  }
  if (schema.type === "string" && (value == null || typeof value === "string")) {
    return (
      <textarea
        {...rest}
        rows={1}
        dir="auto"
        placeholder={
          value === undefined ? absentLabel(schema) : value === null ? "null" : "Empty text"
        }
        value={value ?? ""}
        onChange={({ target }) => onChange(target.value)}
      />
    );
  }
  const wantsNumber = schema.type === "number" || schema.type === "integer";
  return (
    <JsonInput
      {...rest}
      {...{ value, onChange, wantsNumber, isNeeded }}
      placeholder={absentLabel(schema)}
    />
  );
}
