import type { Schema } from "../api/types";
import type { Json } from "../json";

/** Follows a reference, and reads an optional value as the value. */
export function resolve(schema: Schema, root: Schema = schema): Schema {
  const { $ref, anyOf, ...own } = schema;
  if ($ref) return { ...root.$defs?.[$ref.replace("#/$defs/", "")], ...own };
  const choices = anyOf?.filter((choice) => choice.type !== "null");
  return choices?.length === 1 && choices[0] ? { ...resolve(choices[0], root), ...own } : schema;
}

export function fieldsOf(schema: Schema | null | undefined): [string, Schema][] {
  return Object.entries((schema && resolve(schema).properties) ?? {});
}

/** The value that a form starts with: the defaults and constants of its fields. */
export function initial(schema: Schema | null | undefined): Json | undefined {
  if (!schema) return {};
  const { type, properties, default: given } = resolve(schema);
  if (!properties) return given ?? (type === "object" ? {} : undefined);
  return Object.fromEntries(
    fieldsOf(schema).flatMap(([name, field]) => {
      const value = field.const ?? field.default;
      return value === undefined || value === null ? [] : [[name, value]];
    }),
  );
}

/** A schema for a value that came without one. */
export function guess(value: Json): Schema {
  if (value === null || Array.isArray(value)) return {};
  if (typeof value !== "object") return { type: typeof value };
  if (JSON.isRawJSON?.(value)) return { type: "integer" };
  const fields = Object.entries(value).map(([name, field]) => [name, guess(field)]);
  return fields.length ? { type: "object", properties: Object.fromEntries(fields) } : {};
}
