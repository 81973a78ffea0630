//! Writes XML in pure ASCII, because the ICT4H client decodes a page in its JVM's default charset.

use std::fmt::{self, Write};

/// Returns the first character that XML 1.0 has no way to write.
pub(crate) fn illegal_char(text: &str) -> Option<char> {
    // A fold has no early exit, so the compiler can test many bytes at a time.
    if !text.bytes().fold(false, |found, byte| found | (byte < 0x20) | (byte == 0xef)) {
        return None;
    }
    text.chars()
        .find(|c| matches!(c, '\0'..='\x08' | '\x0b' | '\x0c' | '\x0e'..='\x1f' | '\u{fffe}' | '\u{ffff}'))
}

fn is_plain(byte: u8) -> bool {
    matches!(byte, b' '..=b'~') & !matches!(byte, b'&' | b'<' | b'>')
}

/// Escapes text for an element or a double-quoted attribute. The text must hold no [`illegal_char`].
pub(crate) struct Escaped<'a>(pub &'a str);

impl fmt::Display for Escaped<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let mut rest = self.0;
        while let Some(at) = rest.bytes().position(|byte| !is_plain(byte) || byte == b'"')
            && let Some(c) = rest[at..].chars().next()
        {
            f.write_str(&rest[..at])?;
            match c {
                '&' => f.write_str("&amp;"),
                '<' => f.write_str("&lt;"),
                '>' => f.write_str("&gt;"),
                '"' => f.write_str("&quot;"),
                _ => write!(f, "&#{};", u32::from(c)),
            }?;
            rest = &rest[at + c.len_utf8()..];
        }
        f.write_str(rest)
    }
}

/// Returns true if every client reads the text back exactly from a CDATA section. Old ones garble `&`.
pub(super) fn fits_cdata(text: &str) -> bool {
    text.bytes().fold(true, |fits, byte| fits & matches!(byte, b' '..=b'~' | b'\n' | b'\t') & (byte != b'&'))
        && !text.contains("]]>")
}

/// Respells JSON so that it [`fits_cdata`]. The characters concerned occur only inside strings.
pub(super) fn json_for_cdata(json: String) -> String {
    if json.bytes().fold(true, |fits, byte| fits & is_plain(byte)) {
        return json;
    }
    let mut safe = String::with_capacity(json.len());
    for c in json.chars() {
        if u8::try_from(c).is_ok_and(is_plain) {
            safe.push(c);
        } else {
            for unit in c.encode_utf16(&mut [0; 2]) {
                let _ = write!(safe, "\\u{unit:04x}");
            }
        }
    }
    safe
}
