//! Turns TOML values into typed ones. An error completes a sentence that starts with the key, and
//! quotes the value only where that cannot be a secret.

use std::net::{IpAddr, SocketAddr};
use std::path::PathBuf;
use std::time::Duration;

use ipnet::IpNet;
use jiff::{Span, SpanRelativeTo, tz::TimeZone};
use toml::Spanned;
use toml::de::DeValue;

use super::document::Document;
use crate::model::Secret;
use crate::model::text::{brief, did_you_mean};

#[derive(Clone, Copy)]
pub(super) struct Value<'a> {
    pub document: &'a Document,
    pub toml: &'a Spanned<DeValue<'a>>,
}

pub(super) trait FromToml: Sized {
    fn from_toml(value: Value<'_>) -> Result<Self, String>;
}

impl Value<'_> {
    pub fn article(toml: &DeValue<'_>) -> String {
        let name = toml.type_str();
        format!("{} {name}", if name.starts_with(['a', 'i']) { "an" } else { "a" })
    }

    pub fn expected<T>(self, what: &str) -> Result<T, String> {
        Err(format!("must be {what}, not {}", Self::article(self.toml.get_ref())))
    }

    /// A string with the environment read into it.
    pub fn text(self, what: &str) -> Result<String, String> {
        self.toml.get_ref().as_str().map_or_else(|| self.expected(what), |text| expand(text, &mut Vec::new()))
    }

    pub fn parse<T>(self, what: &str, parse: impl FnOnce(&str) -> Option<T>) -> Result<T, String> {
        let text = self.text(what)?;
        parse(text.trim()).ok_or_else(|| format!("must be {what}, not \"{}\"", brief(self.written())))
    }

    pub fn one_of<T: Copy>(self, choices: &[(&str, T)]) -> Result<T, String> {
        let text = self.text("a string")?;
        choices.iter().find(|(word, _)| *word == text).map(|(_, choice)| *choice).ok_or_else(|| {
            let hint = did_you_mean(self.written(), choices.iter().map(|(word, _)| *word));
            format!("cannot be \"{}\"{hint}", brief(self.written()))
        })
    }

    /// As it stands in the file, so with nothing from the environment.
    fn written(&self) -> &str {
        self.toml.get_ref().as_str().unwrap_or_default()
    }
}

/// Replaces `${NAME}`, noting each value read. `$${` is a literal `${`.
pub(super) fn expand(text: &str, read: &mut Vec<Secret>) -> Result<String, String> {
    let mut expanded = String::new();
    let mut rest = text;
    while let Some((before, after)) = rest.split_once("${") {
        if let Some(before) = before.strip_suffix('$') {
            expanded.extend([before, "${"]);
            rest = after;
            continue;
        }
        let is_name =
            |name: &str| !name.is_empty() && name.chars().all(|c| c.is_ascii_alphanumeric() || c == '_');
        let (name, after) = after
            .split_once('}')
            .filter(|(name, _)| is_name(name))
            .ok_or("has a ${ that is not followed by a variable's name and }; write $${ for a literal ${")?;
        let value = std::env::var(name)
            .map_err(|_| format!("reads the environment variable {name}, which is not set"))?;
        expanded.extend([before, &value]);
        read.push(Secret::new(value));
        rest = after;
    }
    Ok(expanded + rest)
}

impl FromToml for String {
    fn from_toml(value: Value<'_>) -> Result<Self, String> {
        Some(value.text("a string")?).filter(|text| !text.is_empty()).ok_or_else(|| "is empty".into())
    }
}

impl FromToml for Secret {
    fn from_toml(value: Value<'_>) -> Result<Self, String> {
        String::from_toml(value).map(Self::new)
    }
}

impl FromToml for PathBuf {
    fn from_toml(value: Value<'_>) -> Result<Self, String> {
        String::from_toml(value).map(|path| value.document.resolve(path))
    }
}

impl FromToml for bool {
    fn from_toml(value: Value<'_>) -> Result<Self, String> {
        value.toml.get_ref().as_bool().map_or_else(|| value.expected("true or false"), Ok)
    }
}

impl FromToml for i64 {
    fn from_toml(value: Value<'_>) -> Result<Self, String> {
        let Some(integer) = value.toml.get_ref().as_integer() else {
            return value.expected("a whole number");
        };
        Self::from_str_radix(integer.as_str(), integer.radix()).map_err(|_| "is too large".into())
    }
}

impl<T: FromToml> FromToml for Vec<T> {
    fn from_toml(value: Value<'_>) -> Result<Self, String> {
        let Some(items) = value.toml.get_ref().as_array() else {
            return value.expected("a list in [brackets]");
        };
        let read = |(index, toml)| {
            T::from_toml(Value { toml, ..value }).map_err(|message| format!("(item {}) {message}", index + 1))
        };
        items.iter().enumerate().map(read).collect()
    }
}

impl FromToml for Duration {
    fn from_toml(value: Value<'_>) -> Result<Self, String> {
        value.parse("a duration above zero, such as \"500ms\", \"2s\" or \"7d\"", |text| {
            let span: Span = text.parse().ok()?;
            let duration = span.to_duration(SpanRelativeTo::days_are_24_hours()).ok()?;
            Self::try_from(duration).ok().filter(|duration| !duration.is_zero())
        })
    }
}

/// A number of bytes.
pub(super) struct Size(pub usize);

impl FromToml for Size {
    fn from_toml(value: Value<'_>) -> Result<Self, String> {
        value.parse("a size above zero, such as \"64MiB\"", |text| {
            let (number, unit) = text.split_at(text.find(|c: char| !c.is_ascii_digit())?);
            let unit: usize = match unit.trim().to_ascii_lowercase().as_str() {
                "b" => 1,
                "kb" => 1000,
                "kib" => 1 << 10,
                "mb" => 1_000_000,
                "mib" => 1 << 20,
                "gb" => 1_000_000_000,
                "gib" => 1 << 30,
                _ => return None,
            };
            unit.checked_mul(number.parse().ok()?).filter(|bytes| *bytes > 0).map(Self)
        })
    }
}

impl FromToml for SocketAddr {
    fn from_toml(value: Value<'_>) -> Result<Self, String> {
        let parse = |text: &str| text.replacen("localhost:", "127.0.0.1:", 1).parse().ok();
        value.parse("an IP address and a port, such as \"127.0.0.1:8470\"", parse)
    }
}

impl FromToml for IpNet {
    fn from_toml(value: Value<'_>) -> Result<Self, String> {
        value.parse("an IP address or a range, such as \"10.0.0.0/24\"", |text| {
            text.parse().ok().or_else(|| text.parse::<IpAddr>().ok().map(Self::from))
        })
    }
}

impl FromToml for TimeZone {
    fn from_toml(value: Value<'_>) -> Result<Self, String> {
        value.parse("a time zone, such as \"Africa/Nairobi\" or \"+03:00\"", |text| {
            jiff::fmt::temporal::DateTimeParser::new().parse_time_zone(text).ok()
        })
    }
}
