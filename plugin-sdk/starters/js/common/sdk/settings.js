// Reads JSON settings. No message repeats a value, which may be a secret.

/**
 * Gives a setting's value, or throws. A setting that is left out comes as `undefined`.
 * Were it a bare function, TypeScript would not infer a plugin's settings through `optional(...)`.
 * @template T
 * @typedef {{ read(value: unknown, name: string): T, schema?: object, isOptional?: boolean }} Reader
 */

/** @typedef {Record<string, Reader<unknown>>} Readers */

/**
 * @template {Readers} S
 * @typedef {{ [Name in keyof S]: ReturnType<S[Name]["read"]> }} Values
 */

/** The admin's mistake, so it is shown with no type and no line. */
export class SettingsError extends Error {}

/** @type {Reader<string>} */
export const string = {
  schema: { type: "string" },
  read: (value, name) => (typeof value === "string" ? value : refuse(value, name, "a string")),
};

/** @type {Reader<number>} */
export const number = {
  schema: { type: "number" },
  read: (value, name) => (typeof value === "number" ? value : refuse(value, name, "a number")),
};

/** @type {Reader<boolean>} */
export const boolean = {
  schema: { type: "boolean" },
  read: (value, name) => (typeof value === "boolean" ? value : refuse(value, name, "true or false")),
};

/**
 * A setting that may be left out.
 * @template T
 * @param {Reader<T>} reader
 * @returns {Reader<T | undefined>}
 */
export const optional = (reader) => ({
  schema: reader.schema,
  isOptional: true,
  read: (value, name) => (value === undefined || value === null ? undefined : reader.read(value, name)),
});

/**
 * A list of values of one type.
 * @template T
 * @param {Reader<T>} reader
 * @returns {Reader<T[]>}
 */
export const list = (reader) => ({
  schema: { type: "array", items: reader.schema ?? {} },
  read: (value, name) =>
    Array.isArray(value)
      ? value.map((item, at) => reader.read(item, `${name}[${at}]`))
      : refuse(value, name, "a list"),
});

/**
 * A table with any keys, and values of one type.
 * @template T
 * @param {Reader<T>} reader
 * @returns {Reader<Map<string, T>>}
 */
export const table = (reader) => ({
  schema: { type: "object", additionalProperties: reader.schema ?? {} },
  read: (value, name) =>
    typeof value === "object" && value !== null && !Array.isArray(value)
      ? new Map(Object.entries(value).map(([key, item]) => [key, reader.read(item, `${name}.${key}`)]))
      : refuse(value, name, "a table"),
});

/**
 * A setting with a sentence for the admin.
 * @template T
 * @param {string} description
 * @param {Reader<T>} reader
 * @returns {Reader<T>}
 */
export const described = (description, reader) => ({ ...reader, schema: { ...reader.schema, description } });

/** @type {(readers: Readers) => object} */
export const schema = (readers) => ({
  type: "object",
  properties: Object.fromEntries(Object.entries(readers).map(([name, reader]) => [name, reader.schema ?? {}])),
  required: Object.keys(readers).filter((name) => !readers[name].isOptional),
  additionalProperties: false,
});

/**
 * Refuses a setting that is unknown, missing or of the wrong type.
 * @param {Readers} readers
 * @param {string} json
 * @returns {Values<Readers>}
 */
export function read(readers, json) {
  const given = new Map(Object.entries(JSON.parse(json)));
  const known = Object.keys(readers);
  const unknown = [...given.keys()].find((name) => !known.includes(name));
  if (unknown !== undefined) {
    throw new SettingsError(`unknown setting "${unknown}"; known: ${known.join(", ") || "none"}`);
  }
  return Object.fromEntries(known.map((name) => [name, readers[name].read(given.get(name), name)]));
}

/** @type {(value: unknown, name: string, expected: string) => never} */
function refuse(value, name, expected) {
  throw new SettingsError(`the setting "${name}" ${value === undefined ? "is missing" : `must be ${expected}`}`);
}
