// Write a feedweir plugin in JavaScript or TypeScript.
//
// plugin.js or plugin.ts exports by default what `filter`, `feedBuilder`, `feedWriter` or `processor`
// gives. It runs on QuickJS: the language is there, and the APIs of Node.js and browsers are not.

/** @import { Entry, Event, Feed, Link, Verdict } from "./model.js" */
/** @import { Get, Message, Published, Reply } from "./processing.js" */
/** @import { Selector } from "./selector.js" */
/** @import { Readers, Values } from "./settings.js" */

export * from "./model.js";
export * from "./processing.js";
export { attribute, field } from "./selector.js";
export { boolean, described, list, number, optional, string, table } from "./settings.js";
export { encode } from "./template.js";

/**
 * @template {Readers} S
 * @typedef {object} Plugin
 * @property {string} [version]
 * @property {string} [summary] What the plugin does, for the admin.
 * @property {S} [settings] Each setting by name, with its type: `string`, `list(number)`.
 * @property {(settings: Values<S>) => void} [configure] Checks or prepares the settings once they
 *   are read. An exception refuses them.
 */

/**
 * @template {Readers} S
 * @typedef {Plugin<S> & {
 *   evaluate(event: Event, settings: Values<S>): Verdict,
 *   select?(settings: Values<S>): Selector | undefined
 * }} Filter
 */

/**
 * @template {Readers} S
 * @typedef {Plugin<S> & { links(event: Event, feed: Feed, settings: Values<S>): Link[] }} FeedBuilder
 */

/**
 * @template {Readers} S
 * @typedef {Plugin<S> & {
 *   write(event: Event, feed: Feed, draft: Entry, settings: Values<S>): Entry[]
 * }} FeedWriter
 */

/**
 * @template {Readers} S
 * @typedef {Plugin<S> & {
 *   process(entry: Published, record: Reply | undefined, get: Get, settings: Values<S>): Message[]
 * }} Processor
 */

/**
 * Decides whether an event goes out. An exception parks the event. `select` says which events
 * `evaluate` may keep, which is then not called for the others.
 * @template {Readers} S
 * @param {Filter<S>} plugin
 */
export const filter = (plugin) => plugin;

/**
 * Gives an event's links in the order in which they are published. An exception parks the event.
 * @template {Readers} S
 * @param {FeedBuilder<S>} plugin
 */
export const feedBuilder = (plugin) => plugin;

/**
 * Gives none, one or several entries in place of the draft. An exception parks the event.
 * @template {Readers} S
 * @param {FeedWriter<S>} plugin
 */
export const feedWriter = (plugin) => plugin;

/**
 * Turns an entry and its record into none, one or several messages. There is no record if it has
 * been deleted, or if the sink has no `fetch`. An exception parks the entry.
 * @template {Readers} S
 * @param {Processor<S>} plugin
 */
export const processor = (plugin) => plugin;

/** Writes to feedweir's log with `debug`, `info`, `warn` and `error`. It is `console`, which works too. */
export const log = console;
