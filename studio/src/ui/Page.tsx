import type { ReactNode } from "react";

/** A view's heading, which also names the browser's tab, and its body. */
export function Page(props: {
  title: string;
  note?: ReactNode;
  tools?: ReactNode;
  children: ReactNode;
}) {
  return (
    <>
      <title>{`${props.title} · stepgraph studio`}</title>
      <header className="bar">
        <h1 className="clipped">{props.title}</h1>
        <div className="note">{props.note}</div>
        {props.tools}
      </header>
      {props.children}
    </>
  );
}
