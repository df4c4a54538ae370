import type { UseQueryResult } from "@tanstack/react-query";
import {
  CircleAlert,
  CircleCheck,
  Info,
  LoaderCircle,
  type LucideIcon,
  TriangleAlert,
} from "lucide-react";
import {
  type ComponentProps,
  type MouseEvent,
  type ReactNode,
  useState,
  useSyncExternalStore,
} from "react";
import type { ThreadStatus } from "../api/types";
import { fromNow, moment, number } from "./format";

interface ButtonProps extends ComponentProps<"button"> {
  icon?: LucideIcon;
  look?: "primary" | "plain" | "quiet" | "danger";
}

/** The second click of a double click may land on a button that the first one brought up. */
function ignoreRepeat(event: MouseEvent) {
  if (event.detail < 2) return;
  event.preventDefault();
  event.stopPropagation();
}

/** With no children it is an icon alone, named by its `title`. Only a quiet one takes rapid clicks. */
export function Button({ icon: Icon, look = "plain", children, ...rest }: ButtonProps) {
  return (
    <button
      type="button"
      className={`button ${look} ${children ? "" : "square"}`}
      aria-label={children ? undefined : rest.title}
      onClickCapture={look === "quiet" ? undefined : ignoreRepeat}
      {...rest}
    >
      {Icon && <Icon />}
      {children}
    </button>
  );
}

export const Spinner = () => <LoaderCircle className="spinner" />;

export const STATUS_NAMES: Record<ThreadStatus, string> = {
  busy: "Running",
  interrupted: "Paused",
  error: "Failed",
  idle: "Idle",
};

export function Status({ status }: { status: ThreadStatus }) {
  return <span className={`status ${status}`}>{STATUS_NAMES[status]}</span>;
}

const TICK_MS = 5000;

function subscribeToClock(notify: () => void) {
  const timer = setInterval(notify, TICK_MS);
  return () => clearInterval(timer);
}

export const useHasPassed = (time: string) =>
  useSyncExternalStore(subscribeToClock, () => Date.parse(time) <= Date.now());

export function Time({ at }: { at: string }) {
  const text = useSyncExternalStore(subscribeToClock, () => fromNow(at));
  return (
    <time dateTime={at} title={moment(at)}>
      {text}
    </time>
  );
}

const TONES = { info: Info, success: CircleCheck, warning: TriangleAlert, error: CircleAlert };

export function Notice(props: {
  tone: keyof typeof TONES;
  title?: string;
  action?: ReactNode;
  children?: ReactNode;
}) {
  const Icon = TONES[props.tone];
  return (
    <div className={`notice ${props.tone}`} role={props.tone === "error" ? "alert" : "status"}>
      <Icon />
      <div className="grow">
        {props.title && <strong>{props.title}</strong>}
        {props.children && <div className="text">{props.children}</div>}
      </div>
      {props.action}
    </div>
  );
}

const showEnd = (box: HTMLElement | null) => void box?.scrollTo(0, box.scrollHeight);

export function Traceback({ text }: { text: string | undefined }) {
  return (
    text && (
      // biome-ignore lint/a11y/noNoninteractiveTabindex: the keyboard must be able to scroll it
      <pre className="traceback" tabIndex={0} ref={showEnd}>
        {text}
      </pre>
    )
  );
}

export function Problem({ error }: { error: Error | null }) {
  return error && <Notice tone="error">{error.message}</Notice>;
}

export function Empty(props: { icon: LucideIcon; title: string; children?: ReactNode }) {
  return (
    <div className="empty">
      <props.icon />
      <h2>{props.title}</h2>
      {props.children}
    </div>
  );
}

/** Shows `children` once the query has data, and until then that it is loading or has failed. */
export function Loaded<T>(props: { query: UseQueryResult<T>; children: (data: T) => ReactNode }) {
  const { data, error, refetch } = props.query;
  if (data !== undefined) return props.children(data);
  if (!error) {
    return (
      <div className="empty loading" role="status" aria-label="Loading">
        <Spinner />
      </div>
    );
  }
  return (
    <Empty icon={CircleAlert} title="This could not be loaded">
      <p role="alert">{error.message}</p>
      <Button onClick={() => refetch()}>Try again</Button>
    </Empty>
  );
}

export function Tabs(props: {
  label: string;
  tabs: { name: string; href: string; isCurrent: boolean }[];
}) {
  return (
    <nav className="tabs" aria-label={props.label}>
      {props.tabs.map(({ name, href, isCurrent }) => (
        <a key={name} href={href} aria-current={isCurrent ? "page" : undefined}>
          {name}
        </a>
      ))}
    </nav>
  );
}

/** Renders a long list in helpings, from its start or its end. */
export function Some<T>(props: {
  of: T[];
  helping?: number;
  fromEnd?: boolean;
  children: (item: T, index: number) => ReactNode;
}) {
  const [limit, setLimit] = useState(props.helping ?? 100);
  const hidden = props.of.length - limit;
  const start = props.fromEnd ? Math.max(hidden, 0) : 0;
  const more = hidden > 0 && (
    <button type="button" className="link more" onClick={() => setLimit(limit * 2)}>
      Show {props.fromEnd ? "earlier" : "more"} ({number(hidden)} hidden)
    </button>
  );
  return (
    <>
      {props.fromEnd && more}
      {props.of.slice(start, start + limit).map((item, at) => props.children(item, start + at))}
      {!props.fromEnd && more}
    </>
  );
}
