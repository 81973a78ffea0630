// Stands in for feedweir when the cases run in Node.js.

import { stderr } from "node:process";

/** @typedef {{ status: number, contentType: string | null, body: string }} Recorded */

/** @type {{ replies: Record<string, Recorded> }} */
export const call = { replies: {} };

/** @type {(reply: Recorded) => object} */
export const replyOut = (reply) => ({ ...reply, body: { tag: "text", val: reply.body } });

/** @type {(level: string, message: string) => void} */
export const log = (level, message) => void stderr.write(`${level}: ${message}\n`);

/** @type {(server: string, path: string) => object} */
export function get(server, path) {
  const reply = call.replies[`${server} ${path}`];
  if (reply === undefined) {
    throw new Error(`it asks for "${path}", which \`replies.${server}\` does not have`);
  }
  return replyOut(reply);
}
