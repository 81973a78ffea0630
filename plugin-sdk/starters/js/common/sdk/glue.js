// Joins the SDK to jco's bindings. Plugins do not use it.
//
// The bindings trap on a value of the wrong type, and take only a string as an error.

import { connect, show } from "./console.js";
import { SettingsError, read, schema } from "./settings.js";

/** @import { Link, Plugin } from "./index.js" */
/** @import { Readers, Values } from "./settings.js" */

/* global FEEDWEIR_PLACES */

/** A frame of a stack has its function, if that has a name, and its line in the bundle. */
const FRAME = /^ +at (?:(?:Object\.)?(.+?)(?:\$\d+)? \()?.*build\/\w+\.js:(\d+):\d+\)?$/gm;

/**
 * @template {Readers} S
 * @param {Plugin<S>} plugin
 * @param {string} json
 * @returns {Values<S>}
 */
export function configure(plugin, json) {
  connect();
  return guard(() => {
    const settings = /** @type {Values<S>} */ (read(plugin.settings ?? {}, json));
    refusePromise(plugin.configure?.(settings));
    return settings;
  });
}

/**
 * @template T
 * @param {() => T} body
 * @returns {T}
 */
export function guard(body) {
  try {
    return body();
  } catch (error) {
    throw explain(error).toWellFormed();
  }
}

/** @type {(error: unknown) => string} */
function explain(error) {
  if (error instanceof SettingsError) {
    return error.message;
  }
  const frames = [...((error instanceof Error && error.stack) || "").matchAll(FRAME)];
  const calls = frames.map(([, name = "<anonymous>", line]) => ({ name, place: FEEDWEIR_PLACES[Number(line) - 1] }));
  const own = calls.find(({ place }) => place && !place.includes("node_modules/"));
  const stack = calls.filter(({ place }) => place).map(({ name, place }) => `\n    at ${name} (${place})`);
  return (own ? `${error} (${own.place})` : show(error)) + stack.join("");
}

/** @type {(plugin: { version?: string, summary?: string, settings?: Readers }) => string} */
export const describe = ({ version, summary, settings = {} }) =>
  JSON.stringify({ version, summary, settings: schema(settings) });

/** @type {(links: Link[], what: string) => Link[]} */
export const linksOut = (links, what) =>
  array(links, what).map((link) => ({
    name: text(link?.name, "a link's name"),
    href: text(link?.href, "a link's href"),
  }));

/** @type {(tags: string[]) => string[]} */
export const tagsOut = (tags) => array(tags, "the tags").map((tag) => text(tag, "a tag"));

/** @type {(value: unknown, what: string) => string | null} */
export const optionalText = (value, what) => (value === undefined || value === null ? null : text(value, what));

/** @type {(value: unknown, what: string) => string} */
export function text(value, what) {
  if (typeof value !== "string") {
    return wrongType(value, what, "a string");
  }
  if (!value.isWellFormed()) {
    throw new TypeError(`${what} holds half a surrogate pair, which UTF-8 cannot carry`);
  }
  return value;
}

/**
 * A copy, so that a hole is `undefined` and is checked like any other item.
 * @type {<T>(value: T[], what: string) => T[]}
 */
export const array = (value, what) => (Array.isArray(value) ? [...value] : wrongType(value, what, "an array"));

/** @type {(value: unknown, what: string, expected: string) => never} */
export function wrongType(value, what, expected) {
  refusePromise(value);
  throw new TypeError(`${what} must be ${expected}, not ${value === null ? "null" : typeof value}`);
}

/** @type {(value: unknown) => void} */
function refusePromise(value) {
  if (value instanceof Promise) {
    throw new TypeError("a plugin's functions cannot be async");
  }
}
