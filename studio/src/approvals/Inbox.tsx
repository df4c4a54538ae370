// Every thread that waits, oldest first, beside the one being answered.
import { ArrowRight, CircleCheck, InboxIcon } from "lucide-react";
import { useEffect } from "react";
import { useAssistant, useGraph, useThreadCount, useThreads } from "../api/queries";
import { useSnapshot } from "../api/thread";
import type { ListedThread, Settings, Snapshot, Thread } from "../api/types";
import { messagesIn } from "../chat/messages";
import { Transcript } from "../chat/Transcript";
import { nameOf } from "../graph/paths";
import { asText } from "../json";
import { to } from "../route";
import { Activity } from "../run/Activity";
import { useLauncher } from "../run/launcher";
import { useLive } from "../run/live";
import { SettingsPanel } from "../run/SettingsPanel";
import { Empty, Loaded, Notice, Status, Time } from "../ui/basics";
import { clip, count, shortId, tally } from "../ui/format";
import { List } from "../ui/List";
import { Page } from "../ui/Page";
import { Value } from "../ui/Value";
import { promptOf } from "./QuestionCard";
import { Stop } from "./Stop";
import { Deadline } from "./waits";

const addressOf = (thread: Thread) => to("inbox", { thread: thread.thread_id });

function summaryOf({ preview }: ListedThread): string {
  const [first, ...others] = preview?.questions ?? [];
  if (!first) return `Stopped before ${tally(preview?.next.map(nameOf) ?? []) || "a step"}`;
  const summary = clip(
    promptOf(first) ?? (asText(first.details ?? "") || "Waiting for an answer"),
    160,
  );
  return others.length ? `${summary} (and ${others.length} more)` : summary;
}

/** The wait that is due first, or else when the thread last changed. */
function When({ thread }: { thread: ListedThread }) {
  const waits = thread.preview?.questions.flatMap(({ wait }) => (wait?.due ? [wait] : [])) ?? [];
  const [first] = waits.sort((a, b) => Date.parse(`${a.due}`) - Date.parse(`${b.due}`));
  return first ? <Deadline wait={first} /> : <Time at={thread.updated_at} />;
}

export function Inbox({ thread }: { thread: string | undefined }) {
  const pages = useThreads("inbox");
  const total = useThreadCount("inbox");
  const snapshot = useSnapshot(thread);
  const next = pages.rows.find((row) => row.thread_id !== thread);
  useEffect(() => {
    if (!thread && next) location.replace(addressOf(next));
  }, [thread, next]);

  const isClear = pages.query.isSuccess && !pages.rows.length;
  return (
    <Page
      title="Inbox"
      note={total ? `${count(total, "thread")} waiting, oldest first` : undefined}
    >
      {isClear && !thread ? (
        <Empty icon={InboxIcon} title="Nothing is waiting">
          <p>
            A thread appears here when a node asks, sleeps or waits for an event, or a run stops at
            a breakpoint.
          </p>
        </Empty>
      ) : (
        <div className="master">
          <List
            label="Paused threads"
            pages={pages}
            rowHeight={66}
            href={addressOf}
            selected={thread ?? null}
            empty={<Empty icon={CircleCheck} title="All answered" />}
          >
            {(row) => (
              <div className="lines">
                <strong className="clipped">{summaryOf(row)}</strong>
                <small className="spread">
                  <span className="clipped">
                    {row.preview?.graph} <code>{shortId(row.thread_id)}</code>{" "}
                    {row.status !== "interrupted" && <Status status={row.status} />}
                  </span>
                  <When thread={row} />
                </small>
              </div>
            )}
          </List>
          <section className="scroll" aria-label="Selected thread">
            {thread && (
              <Loaded query={snapshot}>
                {(loaded) => <Detail key={thread} snapshot={loaded} next={next} />}
              </Loaded>
            )}
          </section>
        </div>
      )}
    </Page>
  );
}

function Detail({ snapshot, next }: { snapshot: Snapshot; next: Thread | undefined }) {
  const { thread, settings, active_run: run } = snapshot;
  const id = thread.thread_id;
  const live = useLive(id, run?.id);
  const name = useAssistant(settings?.assistant)?.name;
  const { values } = snapshot;
  const messages = messagesIn(live?.values ?? values);
  return (
    <div className="stack roomy column">
      <header className="actions">
        <h2 className="title">{name ?? "Thread"}</h2>
        <Status status={thread.status} />
        <span className="grow" />
        <a className="link" href={to("run", { thread: id })}>
          Open thread
        </a>
      </header>
      <Activity snapshot={snapshot} live={live} />
      {settings && <Controls snapshot={snapshot} base={settings} />}
      {!run && !snapshot.next.length && !snapshot.failure && (
        <Notice
          tone="success"
          title="This thread has finished"
          action={
            next && (
              <a className="button plain" href={addressOf(next)}>
                Next <ArrowRight />
              </a>
            )
          }
        />
      )}
      <section className="stack">
        <h2>{messages.length ? "Conversation" : "State"}</h2>
        {messages.length ? (
          <Transcript saved={messages} drafts={live?.drafts.values()} helping={6} />
        ) : (
          <Value value={values} />
        )}
      </section>
    </div>
  );
}

function Controls({ snapshot, base }: { snapshot: Snapshot; base: Settings }) {
  const thread = snapshot.thread.thread_id;
  const launcher = useLauncher(`thread ${thread}`, base);
  const forms = useGraph(base, thread).data?.forms;
  return (
    <>
      <Stop snapshot={snapshot} launcher={launcher} />
      {snapshot.next.length > 0 && <SettingsPanel launcher={launcher} forms={forms} />}
    </>
  );
}
