//! Routing keys and subjects. A value is always one word, so it cannot change where a message goes.

use sha2::{Digest, Sha256};

use crate::config::{KEY_BYTES, KeyPart, KeyTemplate};
use crate::wire::word::word;

const HASH_DIGITS: usize = 8;

pub(super) fn fill<'a>(template: &KeyTemplate, value_of: impl Fn(&str) -> Option<&'a str>) -> String {
    let mut parts: Vec<(bool, String)> = Vec::with_capacity(template.0.len());
    for part in &template.0 {
        parts.push(match part {
            KeyPart::Text(text) => (false, text.clone()),
            KeyPart::Value(name) => (true, word(value_of(name))),
        });
    }
    // The longest value gives way first, so that a binding on a short one still matches.
    loop {
        let excess = parts.iter().map(|(_, text)| text.len()).sum::<usize>().saturating_sub(KEY_BYTES);
        let values = parts.iter_mut().filter(|(is_value, text)| *is_value && text.len() > HASH_DIGITS);
        match values.max_by_key(|(_, text)| text.len()).filter(|_| excess > 0) {
            Some((_, text)) => shorten(text, excess),
            None => return parts.into_iter().map(|(_, text)| text).collect(),
        }
    }
}

/// With a hash at its end, so that it does not turn into another value.
fn shorten(word: &mut String, by: usize) {
    let hash = hex::encode(Sha256::digest(&word));
    word.truncate(word.len().saturating_sub(by + HASH_DIGITS));
    word.push_str(&hash[..HASH_DIGITS]);
}
