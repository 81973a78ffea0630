// What the component exports. The build starts here.

import * as lookup from "feedweir:plugin/lookup@1.1.0";

// Before the plugin, which may use the console that this installs.
import * as glue from "./glue.js";
import { Reply } from "./processing.js";
import plugin from "../plugin.js";

/** @import { Get, Message, Published } from "./processing.js" */
/** @import { Values } from "./settings.js" */

/**
 * @typedef {Omit<Published, "attributes" | "content" | "subject"> & {
 *   attributes: [string, string][], content: string | null, subject: string | null
 * }} WitEntry
 */

/** @type {Values<NonNullable<typeof plugin.settings>>} */
let settings;

export const processor = {
  /** @param {string} json */
  configure(json) {
    settings = glue.configure(plugin, json);
  },

  /**
   * @param {WitEntry} entry
   * @param {lookup.Reply | null} record
   */
  process(entry, record) {
    return glue.guard(() => {
      const messages = plugin.process(entryIn(entry), record ? replyIn(record) : undefined, get, settings);
      return glue.array(messages, "what process returns").map(messageOut);
    });
  },
};

/** @type {Get} */
function get(server, path) {
  if (server !== "fetch" && server !== "destination") {
    throw new TypeError('the server must be "fetch" or "destination"');
  }
  return replyIn(lookup.get(server, glue.text(path, "the path")));
}

/** @type {(entry: WitEntry) => Published} */
function entryIn(entry) {
  const [subject, content] = [entry.subject ?? undefined, entry.content ?? undefined];
  return { ...entry, attributes: new Map(entry.attributes), subject, content };
}

/** @type {(reply: lookup.Reply) => Reply} */
function replyIn(reply) {
  return new Reply({ ...reply, body: reply.body.val });
}

/** @type {(body: Message["body"]) => lookup.Body} */
function bodyOut(body) {
  if (body instanceof Uint8Array) {
    return { tag: "bytes", val: body };
  }
  const isJson = typeof body === "object" && body !== null;
  return { tag: "text", val: glue.text(isJson ? JSON.stringify(body) : body, "a message's body") };
}

/** @param {Message} message */
function messageOut(message) {
  const body = bodyOut(message?.body);
  const headers = message.headers instanceof Map ? [...message.headers] : Object.entries(message.headers ?? {});
  return {
    body,
    method: glue.optionalText(message.method, "a message's method"),
    path: glue.optionalText(message.path, "a message's path"),
    key: glue.optionalText(message.key, "a message's key"),
    headers: headers.map(([name, value]) => [
      glue.text(name, "a header's name"),
      glue.text(value, `the header "${name}"`),
    ]),
  };
}

export const description = { describe: () => glue.describe(plugin) };
