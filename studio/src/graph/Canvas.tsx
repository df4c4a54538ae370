// A surface that pans and zooms, by pointer or keyboard, and fits its content when that changes.
import { select } from "d3-selection";
import { zoom, zoomIdentity } from "d3-zoom";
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

const MARGIN = 20;
// A graph too large to be read when fitted is shown from its top instead.
const FIT_SCALES = { least: 0.4, most: 1.15 };
const PAN = 60;

export function Canvas({
  width,
  height,
  children,
}: {
  width: number;
  height: number;
  children: ReactNode;
}) {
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

  const fit = useCallback(() => {
    if (!frame.current) return;
    const { clientWidth: across, clientHeight: down } = frame.current;
    const whole = Math.min((across - 2 * MARGIN) / width, (down - 2 * MARGIN) / height);
    const scale = Math.min(Math.max(whole, FIT_SCALES.least), FIT_SCALES.most);
    const top = Math.max((down - height * scale) / 2, MARGIN);
    behaviour.transform(
      surface(),
      zoomIdentity.translate((across - width * scale) / 2, top).scale(scale),
    );
  }, [behaviour, surface, width, height]);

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
    <section className="canvas" aria-label="Graph" onKeyDown={press}>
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
