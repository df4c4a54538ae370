import type { Schema } from "../api/types";
import { isNumber, isObject, type Json } from "../json";

/** Follows a reference, and reads an optional value as the value. */
export function resolve(schema: Schema, root: Schema = schema): Schema {
  const { $ref, anyOf, ...own } = schema;
  if ($ref) return { ...root.$defs?.[$ref.replace("#/$defs/", "")], ...own };
  if (Array.isArray(own.type)) {
    const types = own.type.filter((type) => type !== "null");
    return { ...own, type: types.length === 1 ? types[0] : undefined };
  }
  const choices = anyOf?.filter((choice) => choice.type !== "null");
  return choices?.length === 1 && choices[0] ? { ...resolve(choices[0], root), ...own } : schema;
}

/** Whether `null` fits. It does where a schema says nothing of the type. */
export function takesNull(schema: Schema): boolean {
  if (schema.anyOf) return schema.anyOf.some(takesNull);
  if (schema.enum) return schema.enum.includes(null);
  return schema.type ? [schema.type].flat().includes("null") : !schema.$ref && !schema.format;
}

export function fieldsOf(schema: Schema | null | undefined): [string, Schema][] {
  return Object.entries((schema && resolve(schema).properties) ?? {});
}

/** The JSON Schema type of a value. */
export function typeOf(value: Json | undefined): string | undefined {
  if (Array.isArray(value)) return "array";
  if (isObject(value)) return "object";
  if (isNumber(value)) return "number";
  return typeof value === "string" || typeof value === "boolean" ? typeof value : undefined;
}

/** What a form starts with. Only constants are filled in: a field that is not set shows its default. */
export function initial(schema: Schema | null | undefined): Json | undefined {
  if (!schema) return {};
  const { type, properties } = resolve(schema);
  if (!properties) return type === "object" ? {} : undefined;
  return Object.fromEntries(
    fieldsOf(schema).flatMap(([name, { const: only }]) =>
      only === undefined ? [] : [[name, only]],
    ),
  );
}

/** The value that a new item or key starts with. */
export function blank(schema: Schema): Json {
  if (schema.format === "message") return { role: "user", content: "" };
  if (schema.enum?.length) return schema.enum[0] as Json;
  const byType: Record<string, Json> = { integer: 0, number: 0, boolean: false, array: [] };
  return byType[`${schema.type}`] ?? initial(schema) ?? "";
}
