// The store: its namespaces one level at a time, their items, and one item's value.
import { useQuery } from "@tanstack/react-query";
import { Database, Folder, SearchX } from "lucide-react";
import { api, get, post } from "../api/http";
import { POLL_MS, type Slice, usePages } from "../api/queries";
import type { Item } from "../api/types";
import { asText } from "../json";
import { go, type Query, to, withQuery } from "../route";
import { Empty, Loaded, Time } from "../ui/basics";
import { clip } from "../ui/format";
import { List } from "../ui/List";
import { Page } from "../ui/Page";
import { Search } from "../ui/Search";
import { Value } from "../ui/Value";

const PAGE = 100;
// The store allows no dot in a namespace's labels, so one can join them.
const join = (namespace: string[]) => namespace.join(".");
const idOf = (namespace: string, key: string) => JSON.stringify([namespace, key]);
const itemId = (item: Item) => idOf(join(item.namespace), item.key);

function useFolders(prefix: string[]) {
  const pages = usePages<string[]>({
    key: ["namespaces", prefix],
    identify: join,
    isPolled: true,
    async fetch(offset = 0) {
      const body = { prefix, max_depth: prefix.length + 1, limit: PAGE, offset };
      const { namespaces } = await post<{ namespaces: string[][] }>("store/namespaces", body);
      return { rows: namespaces, next: namespaces.length < PAGE ? null : offset + PAGE };
    },
  });
  return { ...pages, rows: pages.rows.filter((folder) => folder.length > prefix.length) };
}

function useItems(prefix: string[], text: string) {
  return usePages<Item>({
    key: ["items", prefix, text],
    identify: itemId,
    isPolled: !text, // A search may have to embed its words, and reads many items.
    fetch: (cursor) => post<Slice<Item, number>>(api("store/search"), { prefix, text, cursor }),
  });
}

// Looking at an item must not put off its expiry.
function ItemView({ namespace, name }: { namespace: string; name: string }) {
  const item = useQuery({
    queryKey: ["item", namespace, name],
    refetchInterval: POLL_MS,
    queryFn: () =>
      get<Item | null>(withQuery("store/items", { namespace, key: name, refresh_ttl: "false" })),
  });
  return (
    <Loaded query={item}>
      {(loaded) =>
        loaded ? (
          <div className="stack roomy">
            <header>
              <h2 className="title text">{loaded.key}</h2>
              <small>
                {loaded.namespace.join(" / ")} · updated <Time at={loaded.updated_at} />
              </small>
            </header>
            <Value value={loaded.value} depth={2} />
          </div>
        ) : (
          <Empty icon={SearchX} title="This item is gone" />
        )
      }
    </Loaded>
  );
}

export function Memory({ query }: { query: Record<string, string> }) {
  const { under = "", search = "", namespace, key } = query;
  const prefix = under ? under.split(".") : [];
  const address = (change: Query) => to("memory", { under, search, ...change });
  const folders = useFolders(prefix);
  const items = useItems(prefix, search);

  if (!under && !search && items.query.isSuccess && !items.rows.length) {
    return (
      <Page title="Memory">
        <Empty icon={Database} title="The store is empty">
          <p>
            What nodes save with <code>runtime.store.put()</code> outlives their threads, and is
            listed here.
          </p>
        </Empty>
      </Page>
    );
  }
  const crumbs = (
    <nav className="crumbs" aria-label="Namespace">
      {["All namespaces", ...prefix].map((label, depth) => (
        <a key={depth} href={address({ under: join(prefix.slice(0, depth)) })}>
          {label}
        </a>
      ))}
    </nav>
  );
  return (
    <Page title="Memory" note={crumbs}>
      <div className="toolbar">
        <Search
          label="Search the store"
          hint="A key, field=value, or words"
          text={search}
          onSearch={(search) => go(address({ search }))}
        />
      </div>
      <div className="memory" key={address({})}>
        <List
          label="Namespaces"
          pages={folders}
          rowHeight={38}
          href={(folder) => address({ under: join(folder) })}
          empty={<small className="padded">No namespaces below this one</small>}
        >
          {(folder) => (
            <>
              <Folder />
              <span className="clipped">{folder.at(-1)}</span>
            </>
          )}
        </List>
        <List
          label="Items"
          pages={items}
          rowHeight={66}
          href={(item) => address({ namespace: join(item.namespace), key: item.key })}
          selected={namespace ? idOf(namespace, key ?? "") : null}
          empty={<Empty icon={SearchX} title="No item matches" />}
        >
          {(item) => (
            <div className="lines">
              <span className="spread">
                <strong className="clipped">{item.key}</strong>
                <small className="clipped">{item.namespace.join(" / ")}</small>
              </span>
              <code className="clipped muted">{clip(asText(item.value), 160)}</code>
            </div>
          )}
        </List>
        <section className="scroll" aria-label="Item">
          {namespace ? (
            <ItemView namespace={namespace} name={key ?? ""} />
          ) : (
            <Empty icon={Database} title="Pick an item" />
          )}
        </section>
      </div>
    </Page>
  );
}
