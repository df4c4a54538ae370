// Places a graph's nodes. An open subgraph is laid out on its own, then placed as one large node.
import { Graph, layout } from "@dagrejs/dagre";
import { curveBasis, line } from "d3-shape";
import type { Outline } from "../api/types";

export interface Box {
  /** The names from the root down, joined by colons. */
  path: string;
  name: string;
  x: number;
  y: number;
  width: number;
  height: number;
  hasInner: boolean;
  /** Whether the graph was compiled with a breakpoint before it. */
  stops: boolean;
  inner?: Drawing;
}

export interface Arrow {
  source: string;
  target: string;
  conditional: boolean;
  curve: string;
  label?: { text: string; x: number; y: number };
}

export interface Drawing {
  width: number;
  height: number;
  boxes: Box[];
  arrows: Arrow[];
}

export const TERMINALS = new Map([
  ["__start__", "Start"],
  ["__end__", "End"],
]);

const NODE_HEIGHT = 40;
const ruler = document.createElement("canvas").getContext("2d");

function textWidth(text: string, font: string): number {
  if (!ruler) return 0;
  ruler.font = `${font} Inter, sans-serif`;
  return Math.ceil(ruler.measureText(text).width);
}

function sizeOf(name: string, hasInner: boolean, inner: Drawing | undefined) {
  if (TERMINALS.has(name)) return { width: 60, height: 26 };
  const width = Math.min(Math.max(textWidth(name, "550 13px") + (hasInner ? 64 : 44), 108), 320);
  if (!inner) return { width, height: NODE_HEIGHT };
  return { width: Math.max(width, inner.width), height: inner.height + NODE_HEIGHT };
}

type Point = { x: number; y: number };

const spline = line<Point>(
  ({ x }) => x,
  ({ y }) => y,
).curve(curveBasis);

function loopBeside({ x, y, width }: Point & { width: number }): Point[] {
  const edge = x + width / 2;
  return [
    { x: edge, y: y + 9 },
    { x: edge + 22, y: y + 17 },
    { x: edge + 36, y },
    { x: edge + 22, y: y - 17 },
    { x: edge, y: y - 9 },
  ];
}

/** Runs from top to bottom, or from left to right if many nodes would lie in one row. */
export function draw(outline: Outline, open: ReadonlySet<string>, prefix = ""): Drawing {
  const inners = new Map(
    outline.nodes.map(({ name, inner }) => {
      const path = prefix + name;
      return [name, inner && open.has(path) ? draw(inner, open, `${path}:`) : undefined];
    }),
  );
  const upright = place(outline, inners, prefix, "TB");
  const isFlat = upright.width > Math.max(900, 2.5 * upright.height);
  return isFlat ? place(outline, inners, prefix, "LR") : upright;
}

function place(
  outline: Outline,
  inners: Map<string, Drawing | undefined>,
  prefix: string,
  rankdir: "TB" | "LR",
): Drawing {
  const graph = new Graph({ multigraph: true });
  const gaps =
    rankdir === "LR"
      ? { nodesep: 12, edgesep: 10, ranksep: 110 }
      : { nodesep: 32, edgesep: 28, ranksep: prefix ? 30 : 46 };
  graph.setGraph({ rankdir, ...gaps, marginx: 20, marginy: 14 });
  // Nodes go by number: dagre keeps them in plain objects, where `constructor` is taken.
  const ids = new Map(outline.nodes.map(({ name }, index) => [name, `n${index}`]));
  const idOf = (name: string) => ids.get(name) as string;
  const nodes = outline.nodes.map(({ name, stops, inner: innerOutline }) => {
    const path = prefix + name;
    const inner = inners.get(name);
    graph.setNode(idOf(name), sizeOf(name, !!innerOutline, inner));
    return { path, name, stops, hasInner: !!innerOutline, inner };
  });
  const edges = outline.edges.map((edge, index) => {
    const key = { v: idOf(edge.source), w: idOf(edge.target), name: `e${index}` };
    const label = edge.label ? { width: textWidth(edge.label, "11px") + 8, height: 14 } : {};
    graph.setEdge(key, { ...label, labelpos: "c" });
    return { ...edge, key };
  });
  layout(graph);

  const { width = 0, height = 0 } = graph.graph();
  return {
    width,
    height,
    boxes: nodes.map((node) => {
      const { x, y, width, height } = graph.node(idOf(node.name));
      return { ...node, x: x - width / 2, y: y - height / 2, width, height };
    }),
    arrows: edges.map(({ source, target, conditional, label, key }) => {
      const placed = graph.edge(key);
      const points: Point[] = source === target ? loopBeside(graph.node(key.v)) : placed.points;
      return {
        source: prefix + source,
        target: prefix + target,
        conditional,
        curve: spline(points) ?? "",
        label: label ? { text: label, x: placed.x, y: placed.y } : undefined,
      };
    }),
  };
}
