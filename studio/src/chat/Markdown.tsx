// Markdown as React elements. No HTML is ever made from text, and nothing is loaded: HTML in the
// text is shown as text, and a picture as a link to it.
import { Lexer, type MarkedToken, type Token, type Tokens } from "marked";
import { createElement, Fragment, memo, type ReactNode, useMemo } from "react";

const ENTITIES = new Map(
  Object.entries({ amp: "&", lt: "<", gt: ">", quot: '"', apos: "'", nbsp: "\u00a0" }),
);

const decoded = (text: string) =>
  text.replace(/&(?:#(\d{1,5})|(\w+));/g, (whole, code, name) =>
    code ? String.fromCodePoint(Number(code)) : (ENTITIES.get(name) ?? whole),
  );

/** A link to another site. Any other address, such as a script's, stays text. */
export function Link({ href, children }: { href: string; children: ReactNode }) {
  if (!/^(https?:\/\/|mailto:)/i.test(href)) return children;
  return (
    <a className="link" href={href} title={href} target="_blank" rel="noopener noreferrer">
      {children}
    </a>
  );
}

const all = (tokens: Token[] = []) =>
  tokens.map((token, index) => <Fragment key={index}>{element(token as MarkedToken)}</Fragment>);

const cells = (tag: "th" | "td", row: Tokens.TableCell[]) =>
  row.map(({ tokens, align }, key) =>
    createElement(tag, { key, style: { textAlign: align } }, all(tokens)),
  );

function element(token: MarkedToken): ReactNode {
  switch (token.type) {
    case "space":
    case "def":
      return null;
    case "paragraph":
      return <p>{all(token.tokens)}</p>;
    case "heading":
      return createElement(`h${Math.min(token.depth + 2, 6)}`, null, all(token.tokens));
    case "blockquote":
    case "strong":
    case "em":
    case "del":
      return createElement(token.type, null, all(token.tokens));
    case "br":
    case "hr":
      return createElement(token.type);
    case "code":
      return (
        // biome-ignore lint/a11y/noNoninteractiveTabindex: the keyboard must be able to scroll it
        <pre data-language={token.lang?.split(" ")[0] || undefined} tabIndex={0}>
          <code>{token.text}</code>
        </pre>
      );
    case "codespan":
      return <code>{token.text}</code>;
    case "list":
      return token.ordered ? (
        <ol start={token.start || 1}>{all(token.items)}</ol>
      ) : (
        <ul>{all(token.items)}</ul>
      );
    case "list_item":
      return <li>{all(token.tokens)}</li>;
    case "checkbox":
      return token.checked ? "☑ " : "☐ ";
    case "table":
      return (
        <table>
          <thead>
            <tr>{cells("th", token.header)}</tr>
          </thead>
          <tbody>
            {token.rows.map((row, index) => (
              <tr key={index}>{cells("td", row)}</tr>
            ))}
          </tbody>
        </table>
      );
    case "link":
      return <Link href={token.href}>{all(token.tokens)}</Link>;
    case "image":
      return <Link href={token.href}>Picture: {token.text || token.href}</Link>;
    case "text":
      return token.tokens ? all(token.tokens) : decoded(token.text);
    case "escape":
      return token.text;
    case "html":
      return token.block ? <p>{token.raw.trimEnd()}</p> : token.raw;
  }
}

// While a reply streams, only its last block changes.
const Block = memo(
  ({ token }: { token: Token }) => element(token as MarkedToken),
  (before, after) => before.token.raw === after.token.raw,
);

function blocksOf(text: string): Token[] {
  try {
    return new Lexer({ gfm: true }).lex(text);
  } catch {
    // Thousands of nested quotes overflow the stack.
    return [{ type: "html", block: true, pre: false, raw: text, text }];
  }
}

export function Markdown({ text }: { text: string }) {
  const blocks = useMemo(() => blocksOf(text), [text]);
  return (
    <div className="markdown" dir="auto">
      {blocks.map((token, index) => (
        <Block key={index} token={token} />
      ))}
    </div>
  );
}
