// The rule for link templates, which is also that of feedweir's built-in builder.

// `%s` is a placeholder even between braces.
const PLACEHOLDER = /%s|\{((?:(?!%s)[^{}])+)\}/g;

/**
 * Percent-encodes a value, so that it stays one path segment or one query value.
 * @param {string} value
 * @returns {string}
 */
export function encode(value) {
  // RFC 3986 reserves these too.
  return encodeURIComponent(value).replace(/[!'()*]/g, (c) => `%${c.charCodeAt(0).toString(16).toUpperCase()}`);
}

/**
 * Replaces each placeholder with its value, percent-encoded. One with no value stays as it is.
 * So does one whose value is empty, `.` or `..`: however it is encoded, clients would follow
 * such a link to another resource.
 * @param {string} template
 * @param {(name: string) => string | undefined} lookUp
 * @returns {string}
 */
export function fill(template, lookUp) {
  return template.replace(PLACEHOLDER, (placeholder, name = "uuid") => {
    const value = lookUp(name);
    return !value || value === "." || value === ".." ? placeholder : encode(value);
  });
}
