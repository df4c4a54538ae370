import { ChevronRight, TriangleAlert, Workflow } from "lucide-react";
import { useMemo, useState } from "react";
import { useFindings, useOutline } from "../api/queries";
import type { Finding, Outline } from "../api/types";
import type { Live } from "../run/live";
import { Empty, Loaded, Problem } from "../ui/basics";
import { count, number } from "../ui/format";
import { Canvas } from "./Canvas";
import { type Box, type Drawing, draw, TERMINALS } from "./layout";
import { emptyTrail, isTaken, type Position, prefixOf, type Trail, useTrail } from "./trail";

interface Props {
  assistant: string | undefined;
  /** Where a thread stands, and a text that changes whenever its tasks there may have. */
  at?: Position;
  version?: string;
  live?: Live;
}

export function GraphView(props: Props) {
  const outline = useOutline(props.assistant);
  return (
    <div className="graph">
      {props.assistant ? (
        <Loaded query={outline}>{(loaded) => <Graph {...props} outline={loaded} />}</Loaded>
      ) : (
        <Empty icon={Workflow} title="No graph to show">
          <p>This thread belongs to none of the graphs on this server.</p>
        </Empty>
      )}
    </div>
  );
}

interface Marks {
  trail: Trail;
  running: ReadonlySet<string>;
  findings: Finding[];
  toggle: (path: string) => void;
  showFindings: () => void;
}

function withLive(saved: Trail | undefined, live: Live | undefined): Trail {
  const trail = saved ?? emptyTrail();
  if (!live) return trail;
  const after = new Map(trail.after);
  for (const [node, before] of live.started) {
    after.set(node, new Set([...(after.get(node) ?? []), ...before]));
    // The start of a graph is no task, so the stream does not report it.
    for (const name of before) if (!after.has(name)) after.set(name, new Set());
  }
  return { ...trail, after, stopped: new Map() };
}

/** `a:b:` gives `a` and `a:b`. */
const pathsDownTo = (prefix: string) =>
  [...prefix.matchAll(/:/g)].map(({ index }) => prefix.slice(0, index));

function Graph({ assistant, at, version, live, outline }: Props & { outline: Outline }) {
  const [open, setOpen] = useState(() => new Set(pathsDownTo(prefixOf(at?.place.namespace ?? ""))));
  const [areFindingsOpen, setFindingsOpen] = useState(false);
  const drawing = useMemo(() => draw(outline, open), [outline, open]);
  const { data: findings = [], error } = useFindings(assistant);
  const marks: Marks = {
    trail: withLive(useTrail(at, outline, open, version), live),
    running: new Set(live?.running.values()),
    findings,
    toggle(path) {
      const next = new Set(open);
      if (!next.delete(path)) next.add(path);
      setOpen(next);
    },
    showFindings: () => setFindingsOpen(true),
  };
  return (
    <>
      <Canvas drawing={drawing}>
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
      <Problem error={error} />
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
          const kind = isTaken(arrow, marks.trail) ? "taken" : "plain";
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

function stateOf(path: string, { running, trail }: Marks) {
  if (running.has(path)) return "running";
  return (
    trail.stopped.get(path) ??
    (trail.visits.has(path) || trail.after.has(path) ? "visited" : "unvisited")
  );
}

function Node({ box, marks }: { box: Box; marks: Marks }) {
  const { path, name, x, y, width, height, inner } = box;
  const state = stateOf(path, marks);
  const terminal = TERMINALS.get(name);
  const visits = marks.trail.visits.get(path) ?? 0;
  const findings = marks.findings.filter(({ nodes }) =>
    nodes.some((node) => node === path || (!inner && node.startsWith(`${path}:`))),
  );
  return (
    <figure
      className={`node ${state} ${terminal ? "terminal" : ""} ${inner ? "open" : ""}`}
      style={{ left: x, top: y, width, height }}
      aria-label={`${path}: ${state}`}
    >
      {box.hasInner ? (
        <button
          type="button"
          className="name"
          aria-expanded={!!inner}
          onClick={() => marks.toggle(path)}
        >
          <ChevronRight />
          <span className="clipped">{name}</span>
        </button>
      ) : (
        <div className="name" title={name}>
          <span className="clipped">{terminal ?? name}</span>
        </div>
      )}
      {inner && <Level drawing={inner} marks={marks} />}
      {visits > 1 && !terminal && (
        <span className="visits">
          ×{number(visits)}
          {marks.trail.isPartial && "+"}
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
