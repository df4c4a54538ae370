const integers = new Intl.NumberFormat("en");

export const number = (value: number) => integers.format(value);

export const count = (value: number, noun: string) =>
  `${number(value)} ${noun}${value === 1 ? "" : "s"}`;

/** Lists names, each once: `read, search ×3`. */
export const tally = (names: string[]) =>
  [...Map.groupBy(names, (name) => name)]
    .map(([name, { length }]) => (length > 1 ? `${name} ×${number(length)}` : name))
    .join(", ");

export function duration(seconds: number): string {
  if (seconds < 0.001) return "<1 ms";
  if (seconds < 0.9995) return `${Math.round(seconds * 1000)} ms`;
  if (seconds < 59.95) return `${seconds.toFixed(1)} s`;
  const whole = Math.round(seconds);
  return `${Math.floor(whole / 60)} min ${whole % 60} s`;
}

const moments = new Intl.DateTimeFormat(undefined, { dateStyle: "medium", timeStyle: "medium" });

export const moment = (time: string) => moments.format(Date.parse(time));

const relative = new Intl.RelativeTimeFormat("en", { style: "narrow" });
const UNITS = [
  ["day", 86400],
  ["hour", 3600],
  ["minute", 60],
] as const;

/** `5m ago`, or `in 3d`. */
export function fromNow(time: string): string {
  const seconds = (Date.parse(time) - Date.now()) / 1000;
  const unit = UNITS.find(([, length]) => Math.abs(seconds) >= length);
  if (unit) return relative.format(Math.round(seconds / unit[1]), unit[0]);
  // The server's clock may be a little ahead.
  return seconds > 5 ? "in under a minute" : "just now";
}

/** The end of a UUID: those that are ordered by time all begin alike. */
export const shortId = (id: string) => (/^[\da-f-]{36}$/.test(id) ? id.slice(-8) : id);

export const clip = (text: string, length: number) =>
  text.length > length ? `${text.slice(0, length).toWellFormed()}…` : text;
