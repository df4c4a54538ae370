import { createContext, type KeyboardEvent, type ReactNode, use } from "react";
import { Refusal } from "../api/http";
import { type Json, unfinishedIn } from "../json";

/** The error whose faults the fields below show. */
export const Faults = createContext<Error | null>(null);

/** What the server found wrong at a path, and with `isWhole` also inside it. */
export function useFaults(path: string[], isWhole: boolean): string[] {
  const error = use(Faults);
  return (error instanceof Refusal ? error.faults : [])
    .filter(({ loc }) => path.every((part, index) => part === `${loc[index]}`))
    .filter(({ loc }) => isWhole || loc.length === path.length)
    .map(({ loc, msg }) => [loc.slice(path.length).join("."), msg].filter(Boolean).join(": "));
}

/** Throws unless every field of these forms, given by their names, holds a finished value. */
export function requireFinished(forms: Record<string, Json | undefined>) {
  const paths = Object.entries(forms).flatMap(([name, value]) => unfinishedIn(value, [name]));
  if (!paths.length) return;
  const names = paths.map((path) => path.join(".")).join(", ");
  const faults = paths.map((loc) => ({ loc, msg: "" }));
  throw new Refusal(422, `Nothing was sent. Correct ${names} first.`, faults);
}

/** A form that Ctrl+Enter submits from any field. */
export function Form(props: {
  className?: string;
  error?: Error | null;
  onSubmit: () => void;
  children: ReactNode;
}) {
  function shortcut(event: KeyboardEvent<HTMLFormElement>) {
    if (event.key !== "Enter" || !(event.ctrlKey || event.metaKey)) return;
    event.preventDefault();
    if (!event.repeat) event.currentTarget.querySelector<HTMLElement>("[type=submit]")?.click();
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
      <Faults value={props.error ?? null}>{props.children}</Faults>
    </form>
  );
}
