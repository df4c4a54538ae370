// The tasks of a turn against time. Steps lie end to end: waits between runs are left out.
import type { Step } from "../api/types";
import { Some } from "../ui/basics";
import { count, duration } from "../ui/format";
import { isPartial, lengthOf, timed } from "./steps";

const reveal = (bar: HTMLElement | null) => void bar?.scrollIntoView({ block: "nearest" });

export function Timeline(props: { steps: Step[]; selected: string; href: (step: Step) => string }) {
  let total = 0;
  const last = props.steps.at(-1);
  const groups = props.steps.map((step) => ({ step, tasks: timed(step.tasks), hasFinished: true }));
  if (last) groups.push({ step: last, tasks: timed(last.stopped), hasFinished: false });
  const bars = groups.flatMap(({ step, tasks, hasFinished }) => {
    const start = total;
    total += lengthOf(tasks);
    return tasks.map((task) => ({ step, task, start, hasFinished }));
  });
  const current = bars.findIndex((bar) => bar.hasFinished && bar.step.id === props.selected);
  const percent = (seconds: number) => `${(100 * seconds) / (total || 1)}%`;
  return (
    <section className="timeline" aria-label="Timeline">
      <header className="spread">
        <h2>Timeline</h2>
        <small>
          {bars.length ? `${duration(total)} in nodes` : "No node has run since this input"}
          {isPartial(props.steps) && `, over the last ${count(props.steps.length, "step")}`}
        </small>
      </header>
      <div className="bars">
        <Some key={Math.floor(current / 100)} of={bars} helping={current + 101}>
          {({ step, task, start, hasFinished }, index) => (
            <a
              key={index}
              ref={index === current ? reveal : undefined}
              href={props.href(step)}
              aria-current={(hasFinished && step.id === props.selected) || undefined}
            >
              <span className="clipped">{task.node}</span>
              <span className="track">
                <span
                  className={task.status}
                  style={{ left: percent(start), width: percent(task.duration ?? 0) }}
                />
              </span>
              <small>{duration(task.duration ?? 0)}</small>
            </a>
          )}
        </Some>
      </div>
    </section>
  );
}
