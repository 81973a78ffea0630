// What feedweir and a plugin hand to each other. wit/plugin.wit describes each field.

import { fill } from "./template.js";

/**
 * A named way to fetch a record.
 * @typedef {{ name: string, href: string }} Link
 */

/**
 * What a route publishes. Its subject and time are the event's.
 * @typedef {object} Entry
 * @property {string} kind
 * @property {string} action
 * @property {string} uuid
 * @property {string} title
 * @property {string} category
 * @property {Link[]} links
 * @property {string[]} tags
 * @property {Map<string, string>} attributes
 * @property {string} [content]
 */

/**
 * What `keep` or `drop` gives.
 * @typedef {{ keep: true, tags: string[] } | { keep: false, reason?: string }} Verdict
 */

/** One change to one resource, as a source reported it. */
export class Event {
  /**
   * @param {{
   *   kind: string, action: string, uuid: string, id?: string, source?: string, time?: string,
   *   subject?: string | null, attributes?: Iterable<[string, string]>, title?: string | null,
   *   links?: Link[], tags?: string[]
   * }} fields
   */
  constructor(fields) {
    this.id = fields.id ?? "";
    this.source = fields.source ?? "";
    this.kind = fields.kind;
    this.action = fields.action;
    this.uuid = fields.uuid;
    this.subject = fields.subject ?? undefined;
    this.time = fields.time ?? "";
    this.attributes = new Map(fields.attributes);
    this.title = fields.title ?? undefined;
    this.links = fields.links ?? [];
    this.tags = fields.tags ?? [];
  }

  /**
   * What `{name}` stands for in a link template: the `uuid`, the `subject` or an attribute.
   * @param {string} name
   * @returns {string | undefined}
   */
  value(name) {
    return name === "uuid" || name === "subject" ? this[name] : this.attributes.get(name);
  }

  /**
   * Fills `{uuid}`, `%s`, `{subject}` and `{ATTRIBUTE}` in a template, each percent-encoded.
   * A placeholder with no value stays, and feedweir parks an event whose link still has one.
   * @param {string} template
   * @returns {string}
   */
  fill(template) {
    return fill(template, (name) => this.value(name));
  }
}

/** The item of the feed configuration that the event's kind selected. */
export class Feed {
  /** @param {{ title: string, category: string, linkTemplates?: Link[], config?: string }} fields */
  constructor(fields) {
    this.title = fields.title;
    this.category = fields.category;
    this.linkTemplates = fields.linkTemplates ?? [];
    this.config = fields.config ?? "{}";
  }

  /**
   * The links that feedweir gives with no builder: the templates filled from the event or, if
   * there are none, the links that the event came with.
   * @param {Event} event
   * @returns {Link[]}
   */
  links(event) {
    if (this.linkTemplates.length === 0) {
      return event.links.map((link) => ({ ...link }));
    }
    return this.linkTemplates.map(({ name, href }) => ({ name, href: event.fill(href) }));
  }

  /**
   * Reads the feed's JSON object, for members of your own.
   * @returns {Record<string, unknown>}
   */
  readConfig() {
    return JSON.parse(this.config);
  }
}

/**
 * Lets the event go on to the next filter, with tags to add to its entry.
 * @param {string[]} tags
 * @returns {Verdict}
 */
export const keep = (...tags) => ({ keep: true, tags });

/**
 * Publishes nothing, with a reason for the admin.
 * @param {string} [reason]
 * @returns {Verdict}
 */
export const drop = (reason) => ({ keep: false, reason });
