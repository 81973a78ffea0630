// Calls the component's exports with each of the calls in $CALLS, and writes the answers to $ANSWERS.

import { readFileSync, writeFileSync } from "node:fs";
import { env } from "node:process";

import * as main from "../main.js";
import { call, replyOut } from "./native-host.js";

const { filter, feedBuilder, feedWriter, processor } = /** @type {any} */ ({ ...main });

/** @type {(message: any) => object} */
function messageOut({ body: { tag, val }, ...rest }) {
  return { ...rest, body: tag === "text" ? val : /** @type {any} */ (globalThis).Buffer.from(val).toString() };
}

/** @type {(given: any) => object} */
function work({ event, feed, entry, record, replies }) {
  if (filter) {
    const { tag, val } = filter.evaluate(event);
    return { [tag]: val };
  } else if (feedBuilder) {
    return { links: feedBuilder.links(event, feed) };
  } else if (feedWriter) {
    return { entries: feedWriter.write(event, feed, entry) };
  }
  call.replies = replies;
  return { messages: processor.process(entry, record && replyOut(record)).map(messageOut) };
}

/** @type {(given: any) => object} */
function answer(given) {
  try {
    (filter ?? feedBuilder ?? feedWriter ?? processor).configure(given.settings);
  } catch (refused) {
    return { refused };
  }
  try {
    return work(given);
  } catch (error) {
    return { error };
  }
}

// The places of the bundle's lines are set by its last line.
Promise.resolve().then(() => {
  writeFileSync(env.ANSWERS, JSON.stringify(JSON.parse(readFileSync(env.CALLS, "utf8")).map(answer)));
});
