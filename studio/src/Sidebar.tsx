import {
  Database,
  InboxIcon,
  LogOut,
  MessagesSquare,
  Moon,
  Sun,
  SunMoon,
  Workflow,
} from "lucide-react";
import { useLayoutEffect, useState } from "react";
import { credentials } from "./api/http";
import { useThreadCount } from "./api/queries";
import type { Assistant } from "./api/types";
import { forgetDrafts } from "./drafts";
import { to } from "./route";
import { Button } from "./ui/basics";
import { number } from "./ui/format";

const THEME = "stepgraph.theme";
const THEMES = [
  { name: "system", icon: SunMoon },
  { name: "light", icon: Sun },
  { name: "dark", icon: Moon },
] as const;

function ThemeSwitch() {
  const [theme, setTheme] = useState(() => localStorage.getItem(THEME) ?? "system");
  useLayoutEffect(() => {
    document.documentElement.dataset.theme = theme;
    localStorage.setItem(THEME, theme);
  }, [theme]);
  return THEMES.map(({ name, icon }) => (
    <Button
      key={name}
      look="quiet"
      icon={icon}
      title={`Theme: ${name}`}
      aria-pressed={name === theme}
      onClick={() => setTheme(name)}
    />
  ));
}

function signOut() {
  credentials.set({});
  forgetDrafts();
  location.reload();
}

export function Sidebar(props: {
  assistants: Assistant[];
  view: string;
  assistant: string | undefined;
  user: string | null;
}) {
  const waiting = useThreadCount("inbox");
  const current = (isCurrent: boolean) => (isCurrent ? ("page" as const) : undefined);
  const link = (view: "inbox" | "threads" | "memory") => ({
    href: to(view),
    "aria-current": current(view === props.view),
  });
  return (
    <nav className="sidebar" aria-label="Studio">
      <a className="brand" href="#/">
        <img src="studio/static/icon.svg" alt="" /> stepgraph
      </a>
      <a {...link("inbox")}>
        <InboxIcon /> Inbox {!!waiting && <span className="badge">{number(waiting)}</span>}
      </a>
      <a {...link("threads")}>
        <MessagesSquare /> Threads
      </a>
      <a {...link("memory")}>
        <Database /> Memory
      </a>
      <h2>Graphs</h2>
      <div className="graphs">
        {props.assistants.map(({ assistant_id, name }) => (
          <a
            key={assistant_id}
            href={to("run", { assistant: assistant_id })}
            aria-current={current(assistant_id === props.assistant)}
          >
            <Workflow /> <span className="clipped">{name}</span>
          </a>
        ))}
      </div>
      <footer>
        <ThemeSwitch />
        {credentials.exist() && (
          <Button
            look="quiet"
            icon={LogOut}
            title={["Sign out", props.user].filter(Boolean).join(" ")}
            onClick={signOut}
          />
        )}
      </footer>
    </nav>
  );
}
