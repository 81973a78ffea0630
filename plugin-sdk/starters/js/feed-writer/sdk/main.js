// What the component exports. The build starts here.

// Before the plugin, which may use the console that this installs.
import * as glue from "./glue.js";
import { Event, Feed } from "./model.js";
import plugin from "../plugin.js";

/** @import { Entry } from "./model.js" */
/** @import { Values } from "./settings.js" */

/**
 * @typedef {Omit<Entry, "attributes" | "content"> & {
 *   attributes: [string, string][], content: string | null
 * }} WitEntry
 */

/** @type {Values<NonNullable<typeof plugin.settings>>} */
let settings;

export const feedWriter = {
  /** @param {string} json */
  configure(json) {
    settings = glue.configure(plugin, json);
  },

  /**
   * @param {ConstructorParameters<typeof Event>[0]} event
   * @param {ConstructorParameters<typeof Feed>[0]} feed
   * @param {WitEntry} draft
   */
  write(event, feed, draft) {
    return glue.guard(() => {
      const entries = plugin.write(new Event(event), new Feed(feed), entryIn(draft), settings);
      return glue.array(entries, "what write returns").map(entryOut);
    });
  },
};

/** @type {(entry: WitEntry) => Entry} */
function entryIn(entry) {
  return { ...entry, attributes: new Map(entry.attributes), content: entry.content ?? undefined };
}

/** @type {(entry: Entry) => WitEntry} */
function entryOut(entry) {
  if (!(entry?.attributes instanceof Map)) {
    glue.wrongType(entry?.attributes, "an entry's attributes", "a Map");
  }
  return {
    kind: glue.text(entry.kind, "an entry's kind"),
    action: glue.text(entry.action, "an entry's action"),
    uuid: glue.text(entry.uuid, "an entry's uuid"),
    title: glue.text(entry.title, "an entry's title"),
    category: glue.text(entry.category, "an entry's category"),
    links: glue.linksOut(entry.links, "an entry's links"),
    tags: glue.tagsOut(entry.tags),
    attributes: [...entry.attributes].map(([name, value]) => [
      glue.text(name, "an attribute's name"),
      glue.text(value, `the attribute "${name}"`),
    ]),
    content: glue.optionalText(entry.content, "an entry's content"),
  };
}

export const description = { describe: () => glue.describe(plugin) };
