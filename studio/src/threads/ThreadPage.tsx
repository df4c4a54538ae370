// A graph with no thread yet, or one thread: its run and its history.
import { Plus, Workflow } from "lucide-react";
import { useAssistant } from "../api/queries";
import { useSnapshot } from "../api/thread";
import { HistoryView } from "../history/HistoryView";
import { to } from "../route";
import { defaultsOf } from "../run/launcher";
import { RunView } from "../run/RunView";
import { Empty, Loaded, Status, Tabs } from "../ui/basics";
import { Page } from "../ui/Page";

export function NewThreadPage({ assistant, tab }: { assistant: string; tab?: string }) {
  const known = useAssistant(assistant);
  return (
    <Page title={known?.name ?? assistant} note="New thread">
      <RunView base={defaultsOf(assistant, known)} tab={tab} />
    </Page>
  );
}

export function ThreadPage(props: { thread: string; view: string; query: Record<string, string> }) {
  const { thread, view, query } = props;
  const snapshot = useSnapshot(thread, query.branch);
  const assistant = useAssistant(snapshot.data?.settings?.assistant);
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
        <a className="button plain" href={to("run", { assistant: assistant.assistant_id })}>
          <Plus /> New thread
        </a>
      )}
    </>
  );
  return (
    <Page title={assistant?.name ?? "Thread"} note={note} tools={tools}>
      <Loaded query={snapshot}>
        {(loaded) =>
          view === "history" ? (
            <HistoryView key={query.namespace} snapshot={loaded} query={query} />
          ) : loaded.settings ? (
            <RunView base={loaded.settings} snapshot={loaded} tab={query.tab} />
          ) : (
            <Empty icon={Workflow} title="No graph to show">
              <p>Nothing has run on this thread, and it names none of this server's graphs.</p>
            </Empty>
          )
        }
      </Loaded>
    </Page>
  );
}
