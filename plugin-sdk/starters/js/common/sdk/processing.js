// What feedweir and a processor hand to each other. wit/plugin.wit describes each field.

/** @import { Entry } from "./model.js" */

/**
 * An entry, as its route has published it.
 * @typedef {Entry & { id: string, subject?: string, time: string }} Published
 */

/**
 * A request to a webhook, a message to a broker, or a line of a file. A body that is neither a
 * string nor a Uint8Array is sent as JSON.
 * @typedef {object} Message
 * @property {string | Uint8Array | object} body
 * @property {string} [method]
 * @property {string} [path]
 * @property {string} [key]
 * @property {Record<string, string>} [headers]
 */

/**
 * GETs a path, with any query, below the URL of one of the sink's servers. Put each value in with
 * `encode`. If the server is down, this never returns: the processor is called again later.
 * @typedef {(server: "fetch" | "destination", path: string) => Reply} Get
 */

/** What a server answered. The body is a Uint8Array only if it is not UTF-8. */
export class Reply {
  /** @param {{ status: number, body?: string | Uint8Array, contentType?: string | null }} fields */
  constructor(fields) {
    this.status = fields.status;
    this.body = fields.body ?? "";
    this.contentType = fields.contentType ?? undefined;
  }

  /**
   * Reads the body as JSON. It throws if the status is no 2xx.
   * @returns {any}
   */
  json() {
    if (this.status < 200 || this.status > 299) {
      throw new Error(`the server answered ${this.status}`);
    } else if (typeof this.body !== "string") {
      throw new SyntaxError("the reply is not UTF-8");
    }
    return JSON.parse(this.body);
  }
}
