import type { UseQueryResult } from "@tanstack/react-query";
import { ChevronRight, TriangleAlert, Workflow } from "lucide-react";
import { useMemo, useState } from "react";
import { type Position, useTrail } from "../api/history";
import { useFindings } from "../api/queries";
import type { Breakpoints, Finding, Graph, Outline, Trail } from "../api/types";
import { Empty, Loaded } from "../ui/basics";
import { count, number } from "../ui/format";
import { Canvas } from "./Canvas";
import { type Box, type Drawing, draw, TERMINALS } from "./layout";
import { prefixOf } from "./paths";

interface Props {
  graph: UseQueryResult<Graph>;
  assistant: string | undefined;
  /** Where a thread stands. */
  at?: Position;
  /** The nodes that are running. `"due"` stands for all that are due, when a run does not say. */
  running?: Iterable<string> | "due";
  /** The path of a node that failed, which is brought into view. */
  failed?: string;
  breakpoints?: { nodes: Breakpoints; onChange: (nodes: string[]) => void };
}

export function GraphView(props: Props) {
  return (
    <div className="graph">
      {props.assistant ? (
        <Loaded query={props.graph}>
          {({ outline }) => <Picture {...props} outline={outline} />}
        </Loaded>
      ) : (
        <Empty icon={Workflow} title="No graph to show">
          <p>This thread belongs to none of the graphs on this server.</p>
        </Empty>
      )}
    </div>
  );
}

interface Marks {
  visits: Map<string, number>;
  stopped: Map<string, string>;
  /** The source and target of each arrow that was taken, with a line break between them. */
  taken: Set<string>;
  running: Set<string>;
  due: Set<string>;
  isPartial: boolean;
  findings: Finding[];
  breakpoints: Set<string>;
  toggleBreakpoint: ((name: string) => void) | undefined;
  toggleOpen: (path: string) => void;
  showFindings: () => void;
}

const NO_TRAIL: Trail = { visits: {}, arrows: [], stopped: {}, due: [], is_partial: false };

/** `a:b:c` gives `a` and `a:b`. */
const pathsAbove = (path: string) =>
  [...path.matchAll(/:/g)].map(({ index }) => path.slice(0, index));

function toggled<T>(set: ReadonlySet<T>, member: T) {
  const next = new Set(set);
  if (!next.delete(member)) next.add(member);
  return next;
}

function Picture({
  assistant,
  at,
  running,
  failed,
  breakpoints,
  outline,
}: Props & { outline: Outline }) {
  const [open, setOpen] = useState(() => new Set(pathsAbove(prefixOf(at?.place.namespace ?? ""))));
  const [revealed, setRevealed] = useState<string>();
  if (failed !== revealed) {
    setRevealed(failed);
    setOpen(new Set([...open, ...pathsAbove(failed ?? "")]));
  }
  const [areFindingsOpen, setFindingsOpen] = useState(false);
  const drawing = useMemo(() => draw(outline, open), [outline, open]);
  const findings = useFindings(assistant).data ?? [];
  const trail = useTrail(at, open, !!running) ?? NO_TRAIL;
  const names = outline.nodes.map(({ name }) => name).filter((name) => !TERMINALS.has(name));
  const chosen = new Set(breakpoints?.nodes === "*" ? names : breakpoints?.nodes);
  const marks: Marks = {
    visits: new Map(Object.entries(trail.visits)),
    stopped: new Map(running ? [] : Object.entries(trail.stopped)),
    taken: new Set(trail.arrows.map((arrow) => arrow.join("\n"))),
    running: new Set(running === "due" ? trail.due : running),
    // In the history, the nodes after a step have usually run since.
    due: new Set(breakpoints && !running ? trail.due : []),
    isPartial: trail.is_partial,
    findings,
    breakpoints: chosen,
    toggleBreakpoint: breakpoints && ((name) => breakpoints.onChange([...toggled(chosen, name)])),
    toggleOpen: (path) => setOpen(toggled(open, path)),
    showFindings: () => setFindingsOpen(true),
  };
  return (
    <>
      <Canvas drawing={drawing} focus={failed}>
        <svg className="markers" aria-hidden>
          {["plain", "taken"].map((kind) => (
            <marker
              key={kind}
              id={`tip-${kind}`}
              className={kind}
              viewBox="0 0 10 10"
              refX="9"
              refY="5"
              markerWidth="8"
              markerHeight="8"
              markerUnits="userSpaceOnUse"
              orient="auto"
            >
              <path d="M0 0.5L10 5L0 9.5z" />
            </marker>
          ))}
        </svg>
        <Level drawing={drawing} marks={marks} />
      </Canvas>
      {findings.length > 0 && (
        <details
          className="findings"
          open={areFindingsOpen}
          onToggle={(event) => setFindingsOpen(event.currentTarget.open)}
        >
          <summary>
            <TriangleAlert />
            {count(findings.length, "finding")} from <code>stepgraph check</code>
          </summary>
          <ul>
            {findings.map(({ message, fix, location }, index) => (
              <li key={index}>
                <p>{message}</p>
                <p className="muted">{fix}</p>
                {location && <code className="muted">{location}</code>}
              </li>
            ))}
          </ul>
        </details>
      )}
    </>
  );
}

function Level({ drawing, marks }: { drawing: Drawing; marks: Marks }) {
  const { width, height, arrows, boxes } = drawing;
  return (
    <div className="level" style={{ width, height }}>
      <svg width={width} height={height} aria-hidden>
        {arrows.map((arrow, index) => {
          const kind = marks.taken.has(`${arrow.source}\n${arrow.target}`) ? "taken" : "plain";
          return (
            <g
              key={index}
              className={`arrow ${kind}`}
              data-arrow={`${arrow.source} ${arrow.target}`}
            >
              <path
                d={arrow.curve}
                strokeDasharray={arrow.conditional ? "5 4" : undefined}
                markerEnd={`url(#tip-${kind})`}
              />
              {arrow.label && (
                <text x={arrow.label.x} y={arrow.label.y}>
                  {arrow.label.text}
                </text>
              )}
            </g>
          );
        })}
      </svg>
      {boxes.map((box) => (
        <Node key={box.path} box={box} marks={marks} />
      ))}
    </div>
  );
}

function stateOf(path: string, { running, stopped, due, visits }: Marks) {
  if (running.has(path)) return "running";
  return stopped.get(path) ?? (due.has(path) ? "next" : visits.get(path) ? "visited" : "unvisited");
}

const ROOT_ONLY = "Breakpoints can be set only on the root graph's nodes";

function Node({ box, marks }: { box: Box; marks: Marks }) {
  const { path, name, x, y, width, height, inner } = box;
  const state = stateOf(path, marks);
  const terminal = TERMINALS.get(name);
  const isOutOfReach = !!marks.toggleBreakpoint && path !== name && !terminal;
  const visits = marks.visits.get(path) ?? 0;
  const findings = marks.findings.filter(({ nodes }) =>
    nodes.some((node) => node === path || (!inner && node.startsWith(`${path}:`))),
  );
  return (
    <figure
      className={`node ${state} ${terminal ? "terminal" : ""} ${inner ? "open" : ""}`}
      style={{ left: x, top: y, width, height }}
      aria-label={`${path}: ${state}`}
      data-path={path}
    >
      {box.hasInner ? (
        <button
          type="button"
          className="name"
          aria-expanded={!!inner}
          onClick={() => marks.toggleOpen(path)}
        >
          <ChevronRight />
          <span className="clipped">{name}</span>
        </button>
      ) : (
        <div className="name" title={isOutOfReach ? `${name}\n${ROOT_ONLY}` : name}>
          <span className="clipped">{terminal ?? name}</span>
        </div>
      )}
      {/* A run's breakpoints apply to the root graph alone. */}
      {(box.stops || (marks.toggleBreakpoint && path === name)) && !terminal && (
        <button
          type="button"
          className={box.hasInner ? "breakpoint" : "breakpoint whole"}
          aria-label={`Breakpoint before ${path}`}
          aria-pressed={box.stops || marks.breakpoints.has(name)}
          title={box.stops ? "The graph was compiled to stop here" : `Stop before ${name}`}
          disabled={box.stops}
          onClick={() => marks.toggleBreakpoint?.(name)}
        />
      )}
      {inner && <Level drawing={inner} marks={marks} />}
      {visits > 1 && !terminal && (
        <span className="visits">
          ×{number(visits)}
          {marks.isPartial && "+"}
        </span>
      )}
      {findings.length > 0 && (
        <button
          type="button"
          className="finding"
          aria-label={`${count(findings.length, "finding")} on ${path}`}
          title={findings.map(({ message }) => message).join("\n")}
          onClick={marks.showFindings}
        >
          <TriangleAlert />
        </button>
      )}
    </figure>
  );
}
