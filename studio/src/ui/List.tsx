// A list of links of any length: it renders the rows in view, and loads pages as they near.
import { defaultRangeExtractor, useVirtualizer } from "@tanstack/react-virtual";
import { type KeyboardEvent, type ReactNode, useEffect, useRef, useState } from "react";
import type { Pages } from "../api/queries";
import { Button, Notice, Spinner } from "./basics";

interface Props<T> {
  label: string;
  pages: Pages<T>;
  rowHeight: number;
  href: (row: T) => string;
  /** The id of the row shown beside the list. If given, the arrow keys also open rows. */
  selected?: string | null;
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

export function List<T>({ label, pages, rowHeight, href, selected, empty, children }: Props<T>) {
  const { rows, query, identify } = pages;
  const scroller = useRef<HTMLElement>(null);
  const [focused, setFocused] = useState<string>();
  const cursorId = selected ?? focused;
  const cursor = Math.max(
    rows.findIndex((row) => identify(row) === cursorId),
    0,
  );
  const virtualizer = useVirtualizer({
    count: rows.length,
    getScrollElement: () => scroller.current,
    estimateSize: () => rowHeight,
    overscan: 8,
    // The cursor's row stays rendered out of view, or it would lose the keyboard's focus.
    rangeExtractor: (range) =>
      [...new Set([...defaultRangeExtractor(range), cursor])].sort((a, b) => a - b),
  });

  const isNearEnd = (virtualizer.range?.endIndex ?? 0) >= rows.length - LOAD_AHEAD;
  const wantsMore = isNearEnd && query.hasNextPage && !query.isFetching && !query.isError;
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
  const isListed = !!selected && !!rows[cursor] && identify(rows[cursor]) === selected;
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
    <section className="list" ref={scroller} aria-label={label} onKeyDown={move}>
      {query.isSuccess && !rows.length && empty}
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
