import { MessagesSquare, SearchX } from "lucide-react";
import { useThreadCount, useThreads } from "../api/queries";
import type { ListedThread, ThreadStatus } from "../api/types";
import { asText } from "../json";
import { go, type Query, to } from "../route";
import { Empty, STATUS_NAMES, Status, Tabs, Time } from "../ui/basics";
import { clip, count } from "../ui/format";
import { List } from "../ui/List";
import { Page } from "../ui/Page";
import { Search } from "../ui/Search";

function Summary({ thread }: { thread: ListedThread }) {
  const { graph_id, assistant_id, ...own } = thread.metadata;
  const pairs = Object.entries(own).slice(0, 2);
  return (
    <span className="summary">
      <span className="clipped">{thread.preview?.summary}</span>
      {pairs.map(([key, value]) => (
        <span key={key} className="tag clipped">
          {clip(`${key}=${asText(value)}`, 60)}
        </span>
      ))}
    </span>
  );
}

export function ThreadList({ status, search = "" }: { status?: string; search?: string }) {
  const pages = useThreads(status, search);
  const counted = useThreadCount(status);
  const isWhole = pages.query.isSuccess && !pages.query.hasNextPage;
  const total = isWhole ? pages.rows.length : search ? undefined : counted;
  const address = (change: Query) => to("threads", { status, search, ...change });
  const statuses = [undefined, ...(Object.keys(STATUS_NAMES) as ThreadStatus[])];
  return (
    <Page title="Threads" note={total !== undefined && count(total, "thread")}>
      <div className="toolbar">
        <Search
          label="Search threads"
          hint="Part of an id, key=value or state.key=value"
          text={search}
          onSearch={(search) => go(address({ search }))}
        />
        <Tabs
          label="Status"
          tabs={statuses.map((each) => ({
            name: each ? STATUS_NAMES[each] : "All",
            href: address({ status: each }),
            isCurrent: each === status,
          }))}
        />
      </div>
      <div className="thread-columns heading" aria-hidden>
        <span>Status</span>
        <span>Graph</span>
        <span>First message or state</span>
        <span>Thread</span>
        <span>Updated</span>
      </div>
      <List
        key={address({})}
        label="Threads"
        pages={pages}
        rowHeight={44}
        href={(thread) => to("run", { thread: thread.thread_id })}
        empty={
          search || status ? (
            <Empty icon={SearchX} title="No thread matches">
              <p>
                Search by a part of an id, by metadata (<code>graph_id=agent</code>) or by state (
                <code>state.topic="late parcel"</code>).
              </p>
            </Empty>
          ) : (
            <Empty icon={MessagesSquare} title="No threads yet">
              <p>Pick a graph on the left and run it.</p>
            </Empty>
          )
        }
      >
        {(thread) => (
          <div className="thread-columns">
            <Status status={thread.status} />
            <strong className="clipped">{thread.preview?.graph}</strong>
            <Summary thread={thread} />
            <code className="clipped muted">{thread.thread_id}</code>
            <Time at={thread.updated_at} />
          </div>
        )}
      </List>
    </Page>
  );
}
