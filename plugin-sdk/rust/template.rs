//! The rule for link templates. The host compiles this file too, so that its built-in builder
//! and a plugin's fill a template alike.

use percent_encoding::{AsciiSet, NON_ALPHANUMERIC, utf8_percent_encode};

/// All but RFC 3986's unreserved characters.
const ESCAPED: &AsciiSet = &NON_ALPHANUMERIC.remove(b'-').remove(b'.').remove(b'_').remove(b'~');

/// Percent-encodes a value, so that it stays one path segment or one query value.
pub fn encode(value: &str) -> String {
    utf8_percent_encode(value, ESCAPED).collect()
}

/// The first `{name}` or `%s` in a text: its place and its name.
pub(crate) fn placeholder(text: &str) -> Option<(std::ops::Range<usize>, &str)> {
    let bytes = text.as_bytes();
    let mut open = None;
    for (at, byte) in bytes.iter().enumerate() {
        match byte {
            b'%' if bytes.get(at + 1) == Some(&b's') => return Some((at..at + 2, "uuid")),
            b'{' => open = Some(at),
            b'}' => match open.take() {
                Some(start) if at > start + 1 => return Some((start..at + 1, &text[start + 1..at])),
                _ => {}
            },
            _ => {}
        }
    }
    None
}

/// Replaces each placeholder with its value, percent-encoded. One with no value stays as it is.
/// So does one whose value is empty, `.` or `..`: however it is encoded, clients would follow
/// such a link to another resource.
pub(crate) fn fill<'a>(template: &str, value_of: impl Fn(&str) -> Option<&'a str>) -> String {
    let mut filled = String::with_capacity(template.len() + 64);
    let mut rest = template;
    while let Some((place, name)) = placeholder(rest) {
        match value_of(name) {
            None | Some("" | "." | "..") => filled.push_str(&rest[..place.end]),
            Some(value) => {
                filled.push_str(&rest[..place.start]);
                filled.extend(utf8_percent_encode(value, ESCAPED));
            }
        }
        rest = &rest[place.end..];
    }
    filled.push_str(rest);
    filled
}
