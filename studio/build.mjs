// Builds the page into the Python package. The same sources give the same bytes on any machine.
import { readdir, readFile, rm, writeFile } from "node:fs/promises";
import { build } from "esbuild";

const outdir = "../src/stepgraph/server/studio/static";

await rm(outdir, { recursive: true, force: true });
const { metafile } = await build({
  entryPoints: [
    { in: "src/main.tsx", out: "studio" },
    { in: "src/styles/index.css", out: "studio" },
    "src/index.html",
    "src/icon.svg",
  ],
  outdir,
  bundle: true,
  minify: true,
  format: "esm",
  target: ["chrome123", "firefox121", "safari18"],
  loader: { ".html": "copy", ".svg": "copy", ".woff2": "file" },
  assetNames: "[name]",
  legalComments: "none",
  metafile: true,
  logLevel: "info",
});

const bundled = Object.keys(metafile.inputs).flatMap(
  (path) => path.match(/^.*node_modules\/(@[^/]+\/)?[^/]+/)?.[0] ?? [],
);
const notices = [];
for (const folder of [...new Set(bundled)].sort()) {
  const { name, version } = JSON.parse(await readFile(`${folder}/package.json`, "utf8"));
  const licence = (await readdir(folder)).sort().find((file) => /^licen[cs]e/i.test(file));
  const text = await readFile(`${folder}/${licence}`, "utf8");
  notices.push(`${name} ${version}\n\n${text.replaceAll("\r", "").trim()}\n`);
}
await writeFile(`${outdir}/licenses.txt`, notices.join(`\n${"-".repeat(80)}\n`));
