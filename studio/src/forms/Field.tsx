// The form for one value: a control, or the fields of an object, or the items of a list.
import { Plus, X } from "lucide-react";
import { type ReactNode, useId, useState } from "react";
import type { Schema } from "../api/types";
import { asMessage, roleOf } from "../chat/messages";
import { isObject, type Json, type JsonObject, own, withKey } from "../json";
import { Button, Some } from "../ui/basics";
import { absentLabel, Control, type Editing } from "./controls";
import { useFaults } from "./Form";
import { blank, resolve, takesNull, typeOf } from "./schema";

export interface FieldProps extends Editing {
  /** The form's name, and then the keys and indexes down to this value. */
  path: string[];
  label: string;
  schema: Schema;
  root: Schema;
  /** Whether a message shows only its content. The rest of it is then edited in the JSON. */
  foldsMessages?: boolean;
  /** Whether the form's own keys are a state's, which cannot be removed. */
  keepsKeys?: boolean;
  isRequired?: boolean;
  /** Names the button that takes the value away. Without it there is none. */
  removal?: string;
}

// A schema may refer to itself, so below this depth a value is edited as JSON.
const MAX_DEPTH = 6;

export function Field(props: FieldProps) {
  const { path, label, value, onChange, isRequired } = props;
  const id = useId();
  // Where no type is declared, the first value decides, so the control stays while one types.
  const [firstType] = useState(() => typeOf(value));
  const declared = resolve(props.schema, props.root);
  const type = declared.type ?? (declared.properties ? "object" : firstType);
  const schema = { ...declared, type };

  const fits = value == null || typeOf(value) === type;
  const isGroup = fits && path.length <= MAX_DEPTH && (type === "object" || type === "array");
  const isOpen = isGroup && value != null;
  const message = props.foldsMessages ? asMessage(value) : undefined;
  const faults = useFaults(path, !isOpen || !!message).filter(Boolean);
  const notes = (
    <div id={`${id}-notes`} className="notes">
      {faults.map((fault) => (
        <small key={fault} className="invalid">
          {fault}
        </small>
      ))}
      {schema.description && !isGroup && <small>{schema.description}</small>}
    </div>
  );
  if (path.length === 1 && isGroup && type === "object") {
    return (
      <div className="fields">
        <Keys {...props} schema={schema} value={isObject(value) ? value : {}} />
        {notes}
      </div>
    );
  }

  const kind = message ? roleOf(message) : (schema.format ?? declared.type);
  const heading = (name: ReactNode) => (
    <div className="heading">
      {name}
      <small>{kind}</small>
      {isRequired && <small className="required">required</small>}
      <span className="grow" />
      {value !== null && !message && takesNull(props.schema) && (
        <Mini name={`Set ${label} to null`} onClick={() => onChange(null)}>
          null
        </Mini>
      )}
      {value == null && type === "string" && !schema.enum && (
        <Mini name={`Set ${label} to empty text`} onClick={() => onChange("")}>
          empty
        </Mini>
      )}
      {value !== undefined && props.removal && (
        <Mini name={`${props.removal} ${label}`} onClick={() => onChange(undefined)}>
          <X />
        </Mini>
      )}
    </div>
  );
  if (isGroup && !message) {
    return (
      <fieldset className="fields inner" aria-label={label} aria-describedby={`${id}-notes`}>
        {heading(<span>{label}</span>)}
        {Array.isArray(value) ? (
          <Items {...props} schema={schema} value={value} />
        ) : isObject(value) ? (
          <Keys {...props} schema={schema} value={value} />
        ) : (
          <div className="actions">
            <small>{value === null ? "null" : absentLabel(schema)}</small>
            <Button
              icon={Plus}
              look="quiet"
              aria-label={`Fill in ${label}`}
              onClick={() => onChange(blank(schema))}
            >
              Fill in
            </Button>
          </div>
        )}
        {notes}
      </fieldset>
    );
  }
  const editing: Editing = message
    ? {
        value: message.content,
        onChange: (content) => onChange(withKey(value as JsonObject, "content", content ?? "")),
      }
    : { value, onChange };
  return (
    <div className="field">
      {heading(<label htmlFor={id}>{label}</label>)}
      <Control
        {...editing}
        id={id}
        // An item, or a key that is not declared, would vanish if its emptied field unset it.
        isNeeded={props.removal !== "Unset" && path.length > 1 && value !== undefined}
        schema={message ? { type: "string" } : schema}
        aria-required={isRequired}
        aria-invalid={faults.length > 0}
        aria-describedby={`${id}-notes`}
      />
      {notes}
    </div>
  );
}

function Mini(props: { name: string; onClick: () => void; children: ReactNode }) {
  return (
    <button
      type="button"
      className="mini"
      aria-label={props.name}
      title={props.name}
      onClick={props.onClick}
    >
      {props.children}
    </button>
  );
}

function Keys(props: Omit<FieldProps, "value"> & { value: JsonObject }) {
  const { schema, path, value, onChange } = props;
  const { properties = {}, additionalProperties: more } = schema;
  const others = typeof more === "object" ? more : {};
  const takesMore = !!more || !schema.properties;
  return (
    <>
      <Some of={Object.keys({ ...properties, ...value })} helping={50}>
        {(key) => {
          const isDeclared = Object.hasOwn(properties, key);
          const isFixed = props.keepsKeys && path.length === 1 && isDeclared;
          return (
            <Field
              {...props}
              key={key}
              path={[...path, key]}
              label={key}
              schema={(isDeclared && properties[key]) || others}
              isRequired={schema.required?.includes(key)}
              removal={isFixed ? undefined : isDeclared ? "Unset" : "Remove"}
              value={own(value, key)}
              onChange={(next) => onChange(withKey(value, key, next))}
            />
          );
        }}
      </Some>
      {takesMore && (
        <NewKey
          label={props.label}
          onAdd={(key) =>
            onChange(withKey(value, key, own(value, key) ?? blank(resolve(others, props.root))))
          }
        />
      )}
    </>
  );
}

function NewKey({ label, onAdd }: { label: string; onAdd: (key: string) => void }) {
  const [key, setKey] = useState("");
  function add() {
    if (key.trim()) onAdd(key.trim());
    setKey("");
  }
  return (
    <input
      className="new-key"
      aria-label={`New key in ${label}`}
      placeholder="Add a key, then press Enter"
      value={key}
      onChange={({ target }) => setKey(target.value)}
      onBlur={add}
      onKeyDown={(event) => {
        if (event.key !== "Enter" || event.nativeEvent.isComposing) return;
        event.preventDefault();
        event.stopPropagation();
        add();
      }}
    />
  );
}

function Items(props: Omit<FieldProps, "value"> & { value: Json[] }) {
  const { path, label, value, onChange } = props;
  const schema = props.schema.items ?? {};
  const isConversation = !!props.foldsMessages && !!asMessage(value[0]);
  const declared = resolve(schema, props.root);
  const like = isConversation ? { format: "message" } : { type: typeOf(value[0]) };
  return (
    <>
      <Some of={value} helping={isConversation ? 6 : 50} fromEnd={isConversation}>
        {(item, index) => (
          <Field
            {...props}
            key={`${index} of ${value.length}`}
            path={[...path, `${index}`]}
            label={`${label}[${index}]`}
            schema={schema}
            isRequired={false}
            removal="Remove"
            value={item}
            onChange={(next) =>
              onChange(next === undefined ? value.toSpliced(index, 1) : value.with(index, next))
            }
          />
        )}
      </Some>
      <div className="actions">
        {!value.length && <small>Empty list</small>}
        <Button
          icon={Plus}
          look="quiet"
          aria-label={`Add to ${label}`}
          onClick={() => onChange([...value, blank({ ...like, ...declared })])}
        >
          Add
        </Button>
      </div>
    </>
  );
}
