// node bundle.js ENTRY OUTPUT
//
// Joins the plugin, the SDK and any npm packages into one module, and strips TypeScript's types.

import { execFileSync } from "node:child_process";
import { mkdirSync, realpathSync, writeFileSync } from "node:fs";
import { SourceMap, createRequire, isBuiltin } from "node:module";
import { dirname, relative, resolve } from "node:path";
import { argv, exit, stderr } from "node:process";
import { pathToFileURL } from "node:url";

const [entry, output] = argv.slice(2);
const isNative = entry.endsWith("native.js");

/**
 * The bundler comes with jco, unless the project has its own.
 * @returns {string}
 */
function findBundler() {
  const jco = execFileSync("sh", ["-c", "command -v jco || true"], { encoding: "utf8" }).trim();
  const paths = [".", ...(jco ? [dirname(realpathSync(jco))] : [])];
  try {
    return createRequire(resolve("package.json")).resolve("rolldown", { paths });
  } catch {
    throw new Error("the bundler is missing. To install it: npm install --save-dev rolldown@1");
  }
}

/** Resolves what no file does. */
const host = {
  name: "feedweir",
  /** @param {string} id */
  resolveId(id) {
    if (!id.startsWith("feedweir:plugin/")) {
      return null;
    }
    return isNative ? resolve("sdk/tools/native-host.js") : { id, external: true };
  },
};

/**
 * @param {string} level
 * @param {{ code?: string, message: string, exporter?: string, id?: string }} log
 */
function onLog(level, { code, message, exporter = "", id = "" }) {
  if (code === "UNRESOLVED_IMPORT") {
    const cure = isBuiltin(exporter) ? "a plugin has none of Node.js's own modules" : "run `npm install` for it";
    throw new Error(`${relative(".", id)} imports "${exporter}", which is not there: ${cure}`);
  } else if (level === "warn" && !id.includes("node_modules")) {
    stderr.write(`${message}\n`);
  }
}

/**
 * Gives each line of the bundle the file and the line that it came from, unless those are the SDK's.
 * @param {string} code
 * @param {object} map
 * @returns {(string | 0)[]}
 */
function places(code, map) {
  const source = new SourceMap(map);
  return code.split("\n").map((text, index) => {
    const { generatedLine, originalSource = "", originalLine } = source.findEntry(index, text.length);
    const file = relative(".", resolve(dirname(output), originalSource));
    return generatedLine === index && !file.startsWith("sdk/") ? `${file}:${originalLine + 1}` : 0;
  });
}

try {
  const { rolldown } = await import(pathToFileURL(findBundler()).href);
  const bundle = await rolldown({
    input: entry,
    // A package's build for browsers is the one that needs nothing of Node.js.
    platform: "browser",
    external: isNative ? ["node:fs", "node:process"] : [],
    resolve: { extensionAlias: { ".js": [".js", ".ts"] } },
    transform: { target: "es2024" },
    plugins: [host],
    onLog,
  });
  const options = { format: "es", file: output, sourcemap: "hidden", codeSplitting: false };
  const [{ code, map }] = (await bundle.generate(options)).output;
  mkdirSync(dirname(output), { recursive: true });
  // `var` is hoisted, so an error at the top level of a module finds it empty and not missing.
  const table = JSON.stringify(places(code, JSON.parse(map.toString())));
  writeFileSync(output, `${code}\nvar FEEDWEIR_PLACES = ${table};\n`);
} catch (error) {
  const message = String(error instanceof Error ? error.message : error);
  stderr.write(`error: ${message.replace(/\n +at .*/g, "")}\n`);
  exit(1);
}
