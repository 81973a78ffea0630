//! Makes routing keys and subjects. A value is always one word, so it cannot change where a message goes.

use sha2::{Digest, Sha256};

use crate::config::Node;
use crate::formats::dotted_name::name_part;
use crate::model::template;

/// AMQP allows this much for a key or a name. NATS recommends the same for a subject.
pub(crate) const KEY_BYTES: usize = 255;
/// Each value keeps this much of a key that has to be shortened.
const HASH_DIGITS: usize = 8;

#[derive(Clone, Debug, PartialEq, serde::Deserialize, schemars::JsonSchema)]
#[serde(try_from = "Node")]
#[schemars(with = "String")]
pub(crate) struct KeyTemplate(Vec<KeyPart>);

#[derive(Clone, Debug, PartialEq)]
enum KeyPart {
    Text(String),
    Value(String),
}

impl KeyTemplate {
    pub fn parse(mut text: &str) -> Self {
        let mut parts = Vec::new();
        while let Some((place, name)) = template::placeholder(text) {
            parts.extend([KeyPart::Text(text[..place.start].into()), KeyPart::Value(name.into())]);
            text = &text[place.end..];
        }
        parts.push(KeyPart::Text(text.into()));
        Self(parts)
    }

    /// Returns the NATS subject that covers every key of this template.
    pub fn wildcard(&self) -> String {
        match self.0.as_slice() {
            [KeyPart::Text(fixed)] => fixed.clone(),
            [KeyPart::Text(start), ..] => format!("{}>", &start[..start.rfind('.').map_or(0, |dot| dot + 1)]),
            _ => ">".into(),
        }
    }
}

impl TryFrom<Node> for KeyTemplate {
    type Error = String;

    fn try_from(node: Node) -> Result<Self, String> {
        let template = Self::parse(&node.string()?);
        let shortest = |part: &KeyPart| match part {
            KeyPart::Text(text) => text.clone(),
            KeyPart::Value(_) => "x".repeat(HASH_DIGITS),
        };
        let sample: String = template.0.iter().map(shortest).collect();
        if sample.len() > KEY_BYTES {
            Err(format!("is too long: a key may have {KEY_BYTES} bytes"))
        } else if is_plain(&sample) {
            Ok(template)
        } else {
            Err("must be words and {placeholders} between dots, with no spaces or wildcards".into())
        }
    }
}

/// Says whether a key is words between dots, with no spaces or wildcards.
pub(crate) fn is_plain(key: &str) -> bool {
    let is_word =
        |word: &str| !word.is_empty() && word.chars().all(|c| c.is_alphanumeric() || "-_:/".contains(c));
    key.len() <= KEY_BYTES && key.split('.').all(is_word)
}

pub(crate) fn fill<'a>(template: &KeyTemplate, value_of: impl Fn(&str) -> Option<&'a str>) -> String {
    let fill_part = |part: &KeyPart| match part {
        KeyPart::Text(text) => (false, text.clone()),
        KeyPart::Value(name) => (true, name_part(value_of(name))),
    };
    let mut parts: Vec<(bool, String)> = template.0.iter().map(fill_part).collect();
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

/// The shortened word ends in a hash, so that it does not turn into another value.
fn shorten(word: &mut String, by: usize) {
    let hash = hex::encode(Sha256::digest(&word));
    word.truncate(word.len().saturating_sub(by + HASH_DIGITS));
    word.push_str(&hash[..HASH_DIGITS]);
}

/// Says whether a NATS subject is among those of a pattern with wildcards.
pub(crate) fn matches(pattern: &str, subject: &str) -> bool {
    let mut words = subject.split('.');
    for wanted in pattern.split('.') {
        match (wanted, words.next()) {
            (">", Some(_)) => return true,
            (_, Some(word)) if wanted == "*" || wanted == word => {}
            _ => return false,
        }
    }
    words.next().is_none()
}
