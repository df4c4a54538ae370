// Any JSON value as a tree. Only what is open is rendered, so its size does not matter.
import { ChevronRight } from "lucide-react";
import { type ReactNode, useState } from "react";
import { asMessage, essentials, roleOf, textOf } from "../chat/messages";
import { asText, isObject, type Json } from "../json";
import { Some } from "./basics";
import { clip, count, number } from "./format";

const TEXT_LIMIT = 4000;

/** Text of any length: the rest of a long one is shown on request. */
export function Text({ children: text }: { children: string }) {
  const [isWhole, setWhole] = useState(false);
  if (isWhole || text.length <= TEXT_LIMIT) return text;
  return (
    <>
      {clip(text, TEXT_LIMIT)}{" "}
      <button type="button" className="link" onClick={() => setWhole(true)}>
        Show all {number(text.length)} characters
      </button>
    </>
  );
}

function entriesOf(value: Json): [string, Json][] {
  if (Array.isArray(value)) return Object.entries(value);
  if (!isObject(value)) return [];
  return Object.entries(asMessage(value) ? essentials(value) : value);
}

function Leaf({ value }: { value: Json }) {
  if (typeof value !== "string") return <span className="literal">{asText(value)}</span>;
  return (
    <span className="string">
      <Text>{value}</Text>
    </span>
  );
}

function Preview({ value, isOpen }: { value: Json; isOpen: boolean }) {
  const message = asMessage(value);
  if (message) {
    const calls = message.tool_calls?.map((call) => `${call.name}(${asText(call.args)})`) ?? [];
    return (
      <span className="preview">
        <span className="tag">{roleOf(message)}</span>{" "}
        {!isOpen && (
          <span className="said">{clip([textOf(message), ...calls].join(" "), 200)}</span>
        )}
      </span>
    );
  }
  if (Array.isArray(value)) return <span className="preview">{count(value.length, "item")}</span>;
  return <span className="preview">{!isOpen && clip(asText(value), 200)}</span>;
}

/** Returns a remark to put beside the value at a path. */
type Note = (path: string[]) => ReactNode;

function Entry(props: { path: string[]; value: Json; depth: number; note?: Note }) {
  const { path, value, depth, note } = props;
  const [choice, setOpen] = useState<boolean>();
  const isOpen = choice ?? (depth > 0 && !asMessage(value));
  const entries = entriesOf(value);
  const name = path.length > 0 && <span className="key">{path.at(-1)}</span>;
  return (
    <div>
      <div className="entry">
        {entries.length ? (
          <button type="button" aria-expanded={isOpen} onClick={() => setOpen(!isOpen)}>
            <ChevronRight />
            {name}
            <Preview value={value} isOpen={isOpen} />
          </button>
        ) : (
          <div className="leaf">
            {name}
            <Leaf value={value} />
          </div>
        )}
        {note?.(path)}
      </div>
      {isOpen && entries.length > 0 && (
        <div className="nested">
          <Entries {...props} depth={depth - 1} />
        </div>
      )}
    </div>
  );
}

function Entries(props: { path: string[]; value: Json; depth: number; note?: Note }) {
  const isConversation = Array.isArray(props.value) && !!asMessage(props.value[0]);
  return (
    <Some of={entriesOf(props.value)} helping={isConversation ? 20 : 50} fromEnd={isConversation}>
      {([key, value]) => <Entry key={key} {...props} path={[...props.path, key]} value={value} />}
    </Some>
  );
}

// Characters that draw nothing, or that reorder the text around them. Line ends and tabs show as
// space, and ordinary words and emoji need the joiners and the two presentation selectors.
const INVISIBLE =
  /((?![\t\n]|\u200c|\u200d|\ufe0e|\ufe0f|\r\n)[\p{Cc}\p{Default_Ignorable_Code_Point}])/u;

const codeOf = (character: string) =>
  `U+${character.codePointAt(0)?.toString(16).toUpperCase().padStart(4, "0")}`;

/** Text with each invisible character replaced by its code. */
function Revealed({ children: text }: { children: string }) {
  return text.split(INVISIBLE).map((part, index) =>
    index % 2 ? (
      <mark key={index} title="An invisible character">
        {codeOf(part)}
      </mark>
    ) : (
      part || null
    ),
  );
}

/** All of a value, with nothing folded, cut or left out: what a reviewer decides about. */
export function WholeValue({ value }: { value: Json }) {
  const entries = Array.isArray(value) || isObject(value) ? Object.entries(value) : [];
  return (
    <div className="value">
      {entries.length ? (
        entries.map(([key, part]) => {
          const hasParts = (Array.isArray(part) || isObject(part)) && Object.keys(part).length > 0;
          return (
            <div key={key} className={hasParts ? "whole" : "whole leaf"}>
              <span className="key">
                <Revealed>{key}</Revealed>
              </span>
              <WholeValue value={part} />
            </div>
          );
        })
      ) : (
        <span className={typeof value === "string" ? "string" : "literal"}>
          <Revealed>{asText(value)}</Revealed>
        </span>
      )}
    </div>
  );
}

export function Value({ value, depth = 1, note }: { value: Json; depth?: number; note?: Note }) {
  const props = { path: [], value, depth, note };
  return (
    <div className="value">
      {asMessage(value) ? (
        <Entry {...props} />
      ) : entriesOf(value).length ? (
        <Entries {...props} />
      ) : (
        <Leaf value={value} />
      )}
    </div>
  );
}
