// A graph with no thread yet, or one thread: its run and its history.
import { Plus } from "lucide-react";
import { useAssistantName } from "../api/queries";
import { useSnapshot } from "../api/thread";
import { HistoryView } from "../history/HistoryView";
import { to } from "../route";
import { RunView } from "../run/RunView";
import { Loaded, Status, Tabs } from "../ui/basics";
import { Page } from "../ui/Page";

export function NewThreadPage({ assistant, tab }: { assistant: string; tab?: string }) {
  return (
    <Page title={useAssistantName(assistant) ?? ""} note="New thread">
      <RunView assistant={assistant} tab={tab} />
    </Page>
  );
}

export function ThreadPage(props: { thread: string; view: string; query: Record<string, string> }) {
  const { thread, view, query } = props;
  const snapshot = useSnapshot(thread);
  const assistant = snapshot.data?.assistant;
  const note = (
    <>
      <code className="clipped">{thread}</code>
      {snapshot.data && <Status status={snapshot.data.thread.status} />}
    </>
  );
  const tools = (
    <>
      <Tabs
        label="Thread"
        tabs={[
          { name: "Run", href: to("run", { thread }), isCurrent: view === "run" },
          { name: "History", href: to("history", { thread }), isCurrent: view === "history" },
        ]}
      />
      {assistant && (
        <a className="button plain" href={to("run", { assistant })}>
          <Plus /> New thread
        </a>
      )}
    </>
  );
  return (
    <Page title={useAssistantName(assistant) ?? "Thread"} note={note} tools={tools}>
      <Loaded query={snapshot}>
        {(loaded) =>
          view === "run" ? (
            <RunView assistant={assistant} snapshot={loaded} tab={query.tab} />
          ) : (
            <HistoryView key={query.namespace} snapshot={loaded} query={query} />
          )
        }
      </Loaded>
    </Page>
  );
}
