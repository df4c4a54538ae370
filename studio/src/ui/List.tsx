// A list of links of any length: it renders the rows in view, and loads pages as they near.
import { defaultRangeExtractor, useVirtualizer } from "@tanstack/react-virtual";
import {
  type KeyboardEvent,
  type ReactNode,
  type RefObject,
  useEffect,
  useLayoutEffect,
  useRef,
  useState,
} from "react";
import type { Pages } from "../api/queries";
import { Button, Notice, Spinner } from "./basics";

interface Props<T> {
  label: string;
  pages: Pages<T>;
  rowHeight: number;
  href: (row: T) => string;
  /** The id of the row shown beside the list. If given, the arrow keys also open rows. */
  selected?: string | null;
  /** Whether to load pages until the selected row is among them. */
  seeks?: boolean;
  empty: ReactNode;
  children: (row: T, index: number) => ReactNode;
}

const MOVES: Record<string, number> = {
  ArrowDown: 1,
  ArrowUp: -1,
  j: 1,
  k: -1,
  PageDown: 10,
  PageUp: -10,
  End: Infinity,
  Home: -Infinity,
};
const LOAD_AHEAD = 30;

const REMEMBER_MS = 150;

/**
 * Keeps how far a list is scrolled in the browser's history entry, so that Back finds it. The rows
 * may have left the cache by then, so the list follows them down for as long as it `canGrow`.
 */
function usePlace(label: string, scroller: RefObject<HTMLElement | null>, canGrow: boolean) {
  const [place] = useState<{ offset?: number; row?: string }>(() => history.state?.[label] ?? {});
  const timer = useRef(0);
  function remember(row = place.row) {
    clearTimeout(timer.current);
    const offset = scroller.current?.scrollTop;
    history.replaceState({ ...history.state, [label]: { offset, row } }, "");
  }
  function rememberSoon() {
    clearTimeout(timer.current);
    timer.current = setTimeout(() => remember(), REMEMBER_MS);
  }
  const isReturning = useRef(true);
  useLayoutEffect(() => {
    if (!isReturning.current || !scroller.current) return;
    const { offset = 0 } = place;
    scroller.current.scrollTo(0, offset);
    isReturning.current = canGrow && scroller.current.scrollTop < offset - 1;
  });
  useLayoutEffect(() => () => clearTimeout(timer.current), []);
  return { ...place, remember, rememberSoon };
}

export function List<T>(props: Props<T>) {
  const { label, pages, rowHeight, href, selected, empty, children } = props;
  const { rows, query, identify } = pages;
  const scroller = useRef<HTMLElement>(null);
  const place = usePlace(label, scroller, query.isPending || (query.hasNextPage && !query.isError));
  const [focused, setFocused] = useState(place.row);
  const cursorId = selected ?? focused;
  const cursor = Math.max(
    rows.findIndex((row) => identify(row) === cursorId),
    0,
  );
  const virtualizer = useVirtualizer({
    count: rows.length,
    getScrollElement: () => scroller.current,
    estimateSize: () => rowHeight,
    initialOffset: place.offset,
    overscan: 8,
    // The cursor's row stays rendered out of view, or it would lose the keyboard's focus.
    rangeExtractor: (range) =>
      [...new Set([...defaultRangeExtractor(range), cursor])].sort((a, b) => a - b),
  });

  const isNearEnd = (virtualizer.range?.endIndex ?? 0) >= rows.length - LOAD_AHEAD;
  const isListed = !!selected && !!rows[cursor] && identify(rows[cursor]) === selected;
  const isSought = !!props.seeks && !!selected && !isListed;
  const wantsMore =
    (isNearEnd || isSought) && query.hasNextPage && !query.isFetching && !query.isError;
  useEffect(() => {
    if (wantsMore) void query.fetchNextPage();
  });

  const isMoving = useRef(false);
  // biome-ignore lint/correctness/useExhaustiveDependencies: only a moved cursor scrolls the list
  useEffect(() => {
    if (isMoving.current) scroller.current?.querySelector<HTMLElement>("[tabindex='0']")?.focus();
    isMoving.current = false;
  }, [cursorId]);

  // An address may select a row that is out of view.
  // biome-ignore lint/correctness/useExhaustiveDependencies: rows that arrive above it do not scroll
  useEffect(() => {
    if (isListed) virtualizer.scrollToIndex(cursor);
  }, [isListed, selected]);

  function move(event: KeyboardEvent) {
    const distance = MOVES[event.key];
    if (!distance || event.ctrlKey || event.metaKey || event.altKey) return;
    event.preventDefault();
    const row = rows[Math.min(Math.max(cursor + distance, 0), rows.length - 1)];
    if (!row) return;
    isMoving.current = true;
    if (selected === undefined) setFocused(identify(row));
    else location.replace(href(row));
  }

  return (
    <section
      className="list"
      ref={scroller}
      aria-label={label}
      onKeyDown={move}
      onScroll={place.rememberSoon}
    >
      {query.isSuccess && !query.hasNextPage && !rows.length && empty}
      <div style={{ height: virtualizer.getTotalSize() }}>
        {virtualizer.getVirtualItems().map(({ index, start }) => {
          const row = rows[index] as T;
          const id = identify(row);
          return (
            <a
              key={id}
              className="row"
              href={href(row)}
              style={{ top: start, height: rowHeight }}
              onClick={() => place.remember(id)}
              tabIndex={index === cursor ? 0 : -1}
              aria-current={id === selected || undefined}
            >
              {children(row, index)}
            </a>
          );
        })}
      </div>
      {query.error ? (
        <Notice tone="error" action={<Button onClick={() => query.refetch()}>Try again</Button>}>
          {query.error.message}
        </Notice>
      ) : (
        (query.isPending || query.hasNextPage) && (
          <div className="loading">
            <Spinner />
          </div>
        )
      )}
    </section>
  );
}
