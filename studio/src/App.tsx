import { useQueryClient } from "@tanstack/react-query";
import { CircleAlert, Compass, Workflow } from "lucide-react";
import { Component, type ReactNode, useEffect, useState } from "react";
import { hasStatus, Refusal } from "./api/http";
import { useAssistant, useAssistants, useSession } from "./api/queries";
import { useSnapshot } from "./api/thread";
import type { Assistant } from "./api/types";
import { Inbox } from "./approvals/Inbox";
import { Memory } from "./memory/Memory";
import { go, to, useRoute } from "./route";
import { Sidebar } from "./Sidebar";
import { SignIn } from "./SignIn";
import { ThreadList } from "./threads/ThreadList";
import { NewThreadPage, ThreadPage } from "./threads/ThreadPage";
import { Empty, Notice, Traceback } from "./ui/basics";

const DESTINATIONS = new Map([
  ["i", to("inbox")],
  ["t", to("threads")],
  ["m", to("memory")],
]);

/** `/` searches, `g` and then a letter goes somewhere, and Escape leaves a field. */
function useShortcuts() {
  useEffect(() => {
    let previous = "";
    function press(event: KeyboardEvent) {
      const target = event.target as HTMLElement;
      if (event.ctrlKey || event.metaKey || event.altKey || event.isComposing) return;
      if (target.matches("input, textarea, select")) {
        if (event.key === "Escape") target.blur();
        return;
      }
      const destination = previous === "g" && DESTINATIONS.get(event.key);
      previous = event.key;
      if (destination) go(destination);
      if (event.key === "/") {
        event.preventDefault();
        document.querySelector<HTMLElement>("[type=search]")?.focus();
      }
    }
    addEventListener("keydown", press);
    return () => removeEventListener("keydown", press);
  }, []);
}

/** Reloads what an edit of the graphs, or a server that was away, may have left out of date. */
function useCatchingUp(isLost: boolean) {
  const client = useQueryClient();
  useEffect(() => {
    if (isLost) return () => void client.invalidateQueries();
    const reload = () => client.invalidateQueries({ queryKey: ["assistant"] });
    addEventListener("focus", reload);
    return () => removeEventListener("focus", reload);
  }, [client, isLost]);
}

/** Keeps the rest of the page alive when a view cannot be drawn. */
class Boundary extends Component<{ children: ReactNode }, { error?: Error }> {
  override state: { error?: Error } = {};
  static getDerivedStateFromError = (error: Error) => ({ error });
  override render() {
    if (!this.state.error) return this.props.children;
    return (
      <Empty icon={CircleAlert} title="This view could not be drawn">
        <p role="alert">{this.state.error.message}</p>
      </Empty>
    );
  }
}

function View({ assistants }: { assistants: Assistant[] }) {
  const { view, query } = useRoute();
  const { thread, assistant = assistants[0]?.assistant_id } = query;
  if (view === "inbox") return <Inbox thread={thread} />;
  if (view === "threads") return <ThreadList status={query.status} search={query.search} />;
  if (view === "memory") return <Memory query={query} />;
  if (thread && (view === "run" || view === "history")) {
    return <ThreadPage key={thread} thread={thread} view={view} query={query} />;
  }
  if (view !== "run" && view !== "") return <Empty icon={Compass} title="There is no such page" />;
  if (assistant) return <NewThreadPage key={assistant} assistant={assistant} tab={query.tab} />;
  return (
    <Empty icon={Workflow} title="No graphs">
      <p>
        Serve one with <code>stepgraph dev FILE.py:GRAPH</code>.
      </p>
    </Empty>
  );
}

function Studio({ user, trouble }: { user: string | null; trouble: Error | null }) {
  const { view, query } = useRoute();
  const assistants = useAssistants();
  const hasGraph = ["", "run", "history"].includes(view);
  const snapshot = useSnapshot(hasGraph ? query.thread : undefined, query.branch).data;
  const named = query.assistant ?? assistants?.[0]?.assistant_id;
  const assistant = useAssistant(query.thread ? snapshot?.settings?.assistant : named);
  useShortcuts();
  return (
    <>
      <Sidebar
        {...{ view, user }}
        assistants={assistants ?? []}
        assistant={hasGraph ? assistant?.assistant_id : undefined}
      />
      <main>
        {trouble && <Trouble error={trouble} />}
        <Boundary key={`${view} ${query.assistant} ${hasGraph && query.thread}`}>
          {assistants && <View assistants={assistants} />}
        </Boundary>
      </main>
    </>
  );
}

/** The server is away, or under `dev` cannot load the graphs after an edit. */
function Trouble({ error }: { error: Error }) {
  const traceback = error instanceof Refusal ? error.traceback : undefined;
  return (
    <>
      <Notice tone={traceback ? "error" : "warning"}>{error.message}</Notice>
      <Traceback text={traceback} />
    </>
  );
}

export function App() {
  const client = useQueryClient();
  const { data, error } = useSession();
  // With no data, a query forgets its error while it tries again.
  const [trouble, setTrouble] = useState(error);
  if ((error || data) && trouble !== error) setTrouble(error);
  useCatchingUp(!!trouble);
  if (trouble && hasStatus(trouble, 401, 403)) {
    return <SignIn refusal={trouble} onChange={() => client.resetQueries()} />;
  }
  if (data) return <Studio user={data.user} trouble={trouble} />;
  return <main>{trouble && <Trouble error={trouble} />}</main>;
}
