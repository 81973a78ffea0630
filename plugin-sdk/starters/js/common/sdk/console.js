// QuickJS has no console. This one writes to feedweir's log.

import { log } from "feedweir:plugin/log@1.1.0";

/** @typedef {Parameters<typeof log>} Line */

/**
 * The top level of a module runs during the build, when there is no log yet.
 * @type {Line[] | undefined}
 */
let waiting = [];

/** @returns {void} */
export function connect() {
  waiting?.forEach((line) => log(...line));
  waiting = undefined;
}

/**
 * @param {unknown} value
 * @returns {string}
 */
export function show(value) {
  if (typeof value !== "object" || value === null || value instanceof Error) {
    return String(value);
  }
  try {
    return JSON.stringify(value, (_, part) =>
      part instanceof Map ? Object.fromEntries(part) : part instanceof Set ? [...part] : part,
    );
  } catch {
    return "[an object that is not JSON]";
  }
}

/**
 * @param {Line[0]} level
 * @returns {(...values: unknown[]) => void}
 */
function at(level) {
  return (...values) => {
    const message = values.map(show).join(" ").toWellFormed();
    if (waiting) {
      waiting.push([level, message]);
    } else {
      log(level, message);
    }
  };
}

globalThis.console = { debug: at("debug"), log: at("info"), info: at("info"), warn: at("warn"), error: at("error") };
