import { History } from "lucide-react";
import { useMemo } from "react";
import type { Pages } from "../api/queries";
import type { Step } from "../api/types";
import { Empty } from "../ui/basics";
import { duration } from "../ui/format";
import { List } from "../ui/List";
import { type Lanes, lanesOf } from "./lanes";
import { lengthOf, timed, titleOf } from "./steps";

const ROW = 38;
const COLOURS = 5;

function Rails({
  lanes,
  step,
  gap,
  width,
}: {
  lanes: Lanes;
  step: Step;
  gap: number;
  width: number;
}) {
  const x = (lane: number) => 7 + lane * gap;
  const colour = (lane: number) => `lane-${lane % COLOURS}`;
  const own = x(lanes.own);
  return (
    <svg className="rails" width={width} height={ROW} aria-hidden>
      {lanes.passing.map((lane) => (
        <path key={lane} className={colour(lane)} d={`M${x(lane)} 0V${ROW}`} />
      ))}
      {lanes.children.map((lane) => (
        <path
          key={lane}
          className={colour(lane)}
          d={`M${x(lane)} 0Q${x(lane)} ${ROW / 2} ${own} ${ROW / 2}`}
        />
      ))}
      {step.parent_id && <path className={colour(lanes.own)} d={`M${own} ${ROW / 2}V${ROW}`} />}
      <circle
        className={`${colour(lanes.own)} ${step.source === "loop" ? "" : "hollow"}`}
        cx={own}
        cy={ROW / 2}
        r={4}
      />
    </svg>
  );
}

interface Props {
  pages: Pages<Step>;
  selected: string | undefined;
  /** Whether the selected checkpoint is known to exist, so that loading more will find it. */
  seeks: boolean;
  compared: string | undefined;
  href: (step: Step) => string;
}

export function Tree({ pages, selected, seeks, compared, href }: Props) {
  const lanes = useMemo(() => lanesOf(pages.rows), [pages.rows]);
  const lastLane = lanes.reduce((most, { own }) => Math.max(most, own), 0);
  const gap = Math.min(14, 100 / lastLane); // Many branches crowd together, and leave room for the names.
  const empty = (
    <Empty icon={History} title="No checkpoints">
      <p>Each step of a run saves one.</p>
    </Empty>
  );
  return (
    <List
      label="Checkpoints"
      pages={pages}
      rowHeight={ROW}
      href={href}
      selected={selected ?? null}
      seeks={seeks}
      empty={empty}
    >
      {(step, index) => {
        const ran = timed(step.tasks);
        const isLeaf = !lanes[index]?.children.length;
        const stop = step.stopped.some((task) => task.error)
          ? "failed"
          : isLeaf && step.stopped.find(({ status }) => status !== "finished")?.status;
        return (
          <>
            <Rails
              lanes={lanes[index] as Lanes}
              step={step}
              gap={gap}
              width={14 + lastLane * gap}
            />
            <small className="step">{step.step}</small>
            <span className={ran.length ? "clipped" : "clipped muted"}>{titleOf(step)}</span>
            {stop && <span className={`tag ${stop}`}>then {stop}</span>}
            {step.id === compared && <span className="tag">compared</span>}
            <small className="last">{ran.length > 0 && duration(lengthOf(ran))}</small>
          </>
        );
      }}
    </List>
  );
}
