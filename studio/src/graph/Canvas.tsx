// A surface that pans and zooms, by pointer or keyboard, and fits its content when that changes.
import { select } from "d3-selection";
import { zoom, zoomIdentity, zoomTransform } from "d3-zoom";
import { Maximize, Minus, Plus } from "lucide-react";
import {
  type KeyboardEvent,
  type ReactNode,
  useCallback,
  useLayoutEffect,
  useMemo,
  useRef,
} from "react";
import { Button } from "../ui/basics";
import type { Drawing } from "./layout";

const MARGIN = 20;
// A graph too large to be read when fitted is shown around its start instead.
const SCALES = { least: 0.4, readable: 0.8, most: 1.15 };
const PAN = 60;

/** Centres what fits. Of what does not, it brings `focus` as near the middle as the ends allow. */
function offset(room: number, size: number, focus: number): number {
  if (size <= room) return (room - size) / 2;
  return Math.min(Math.max(room / 2 - focus, room - size - MARGIN), MARGIN);
}

/** `focus` is the path of a node to keep in view. */
export function Canvas(props: {
  drawing: Drawing;
  focus: string | undefined;
  children: ReactNode;
}) {
  const { drawing, focus, children } = props;
  const { width, height, boxes } = drawing;
  const start = boxes.find(({ name }) => name === "__start__");
  const [x, y] = start ? [start.x + start.width / 2, start.y] : [0, 0];
  const frame = useRef<HTMLDivElement>(null);
  const sheet = useRef<HTMLDivElement>(null);
  const behaviour = useMemo(
    () =>
      zoom<HTMLDivElement, unknown>()
        .scaleExtent([0.05, 2.5])
        .clickDistance(4)
        .on("zoom", ({ transform: { x, y, k } }) => {
          sheet.current?.style.setProperty("transform", `translate(${x}px, ${y}px) scale(${k})`);
        }),
    [],
  );
  const surface = useCallback(() => select(frame.current as HTMLDivElement), []);

  const reveal = useCallback(
    (node: Element | null | undefined) => {
      if (!node || !frame.current) return;
      const [box, view] = [node.getBoundingClientRect(), frame.current.getBoundingClientRect()];
      const isInView =
        box.left >= view.left &&
        box.right <= view.right &&
        box.top >= view.top &&
        box.bottom <= view.bottom;
      if (isInView) return;
      const { k } = zoomTransform(frame.current);
      const across = view.left + view.right - box.left - box.right;
      const down = view.top + view.bottom - box.top - box.bottom;
      behaviour.translateBy(surface(), across / 2 / k, down / 2 / k);
    },
    [behaviour, surface],
  );

  const fit = useCallback(() => {
    if (!frame.current) return;
    const { clientWidth: across, clientHeight: down } = frame.current;
    const whole = Math.min((across - 2 * MARGIN) / width, (down - 2 * MARGIN) / height);
    const k = whole < SCALES.least ? SCALES.readable : Math.min(whole, SCALES.most);
    const moved = zoomIdentity.translate(
      offset(across, width * k, x * k),
      offset(down, height * k, y * k),
    );
    behaviour.transform(surface(), moved.scale(k));
    if (focus) reveal(frame.current.querySelector(`[data-path="${CSS.escape(focus)}"]`));
  }, [behaviour, surface, reveal, focus, width, height, x, y]);

  useLayoutEffect(() => {
    surface().call(behaviour).on("dblclick.zoom", null);
    const observer = new ResizeObserver(fit);
    observer.observe(frame.current as HTMLDivElement);
    return () => observer.disconnect();
  }, [behaviour, surface, fit]);

  const scale = (factor: number) => () => behaviour.scaleBy(surface(), factor);
  const pan = (x: number, y: number) => () => behaviour.translateBy(surface(), x, y);
  const keys: Record<string, () => void> = {
    "+": scale(1.25),
    "-": scale(0.8),
    "0": fit,
    ArrowLeft: pan(PAN, 0),
    ArrowRight: pan(-PAN, 0),
    ArrowUp: pan(0, PAN),
    ArrowDown: pan(0, -PAN),
  };
  function press(event: KeyboardEvent) {
    const action = keys[event.key];
    if (!action || event.ctrlKey || event.metaKey || event.altKey) return;
    event.preventDefault();
    action();
  }

  return (
    <section
      className="canvas"
      aria-label="Graph"
      onKeyDown={press}
      onFocus={({ target }) => target.matches(".node :focus-visible") && reveal(target)}
    >
      <div className="frame" ref={frame}>
        <div className="sheet" ref={sheet}>
          {children}
        </div>
      </div>
      <div className="zoom">
        <Button look="quiet" icon={Plus} title="Zoom in" onClick={keys["+"]} />
        <Button look="quiet" icon={Minus} title="Zoom out" onClick={keys["-"]} />
        <Button look="quiet" icon={Maximize} title="Fit to view" onClick={fit} />
      </div>
    </section>
  );
}
