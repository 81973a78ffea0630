//! Reads single values. An error completes a sentence that starts with the key, and quotes
//! the value only as it is written, so with nothing from the environment.

use std::net::{IpAddr, SocketAddr};
use std::path::PathBuf;
use std::time::Duration;

use indexmap::IndexMap;
use ipnet::IpNet;
use jiff::{Span, SpanRelativeTo, tz::TimeZone};
use schemars::JsonSchema;
use serde::de::{DeserializeOwned, Error as _};
use serde::{Deserialize, Deserializer, Serialize, Serializer};
use serde_json::Value as Json;

use super::Node;
use crate::model::Secret;
use crate::model::limits::MIB;
use crate::model::text::brief;

pub(crate) const NAME_RULE: &str =
    "is not a valid name: use up to 100 letters, digits, dots, dashes and underscores";

pub(super) const READS_VARIABLE: &str = "reads the environment variable";

/// Names appear in URLs, scopes and commands, so they hold nothing that would need quoting there.
pub(crate) fn is_name(name: &str) -> bool {
    let allowed = |c: char| c.is_ascii_alphanumeric() || "._-".contains(c);
    name.len() <= 100
        && name.starts_with(|c: char| c.is_ascii_alphanumeric() || c == '_')
        && name.chars().all(allowed)
}

/// Reads a duration above zero, such as `90s` or `3d`.
pub(crate) fn period(text: &str) -> Result<Duration, &'static str> {
    duration(text.trim()).ok_or("write a duration above zero, such as 15m, 12h or 3d")
}

pub(crate) fn toml_key(name: &str) -> String {
    let is_bare = is_name(name) && !name.contains('.');
    if is_bare { name.to_owned() } else { toml::Value::from(name).to_string() }
}

/// Writes a value as TOML that reads nothing from the environment. TOML has no null.
pub(crate) fn toml_text(value: &Json) -> Option<String> {
    fn literal(value: &Json) -> Json {
        match value {
            Json::String(text) => text.replace("${", "$${").into(),
            Json::Array(items) => items.iter().map(literal).collect(),
            Json::Object(members) => {
                members.iter().map(|(key, value)| (key.clone(), literal(value))).collect()
            }
            other => other.clone(),
        }
    }
    toml::Value::try_from(literal(value)).ok().map(|value| value.to_string())
}

/// Reads each `[section.NAME]` by itself, so that a mistake in one hides none in another.
pub(crate) fn by_name<'de, D: Deserializer<'de>, T: DeserializeOwned>(
    section: D,
) -> Result<IndexMap<String, T>, D::Error> {
    let mut tables = IndexMap::<String, Node>::deserialize(section)?;
    tables.iter().filter(|(name, _)| !is_name(name)).for_each(|(_, table)| table.note(NAME_RULE));
    Ok(tables.drain(..).filter_map(|(name, table)| Some((name, table.read()?))).collect())
}

impl Node {
    /// Gives a single value if the node has this type. `what` tells the admin what is wanted.
    pub(super) fn expect(&self, type_name: &str, what: &str) -> Result<&Json, String> {
        let article = if self.type_name.starts_with(['a', 'i']) { "an" } else { "a" };
        if self.type_name != type_name {
            return Err(format!("must be {what}, not {article} {}", self.type_name));
        }
        self.scalar.as_ref().map_err(ToString::to_string)
    }

    pub(super) fn written(&self) -> &str {
        self.scalar.as_ref().ok().and_then(Json::as_str).unwrap_or_default()
    }

    pub fn require_items(&self) {
        if self.type_name == "array" && !self.has("1") {
            self.note("is empty");
        }
    }

    pub fn is_false(&self) -> bool {
        self.scalar == Ok(Json::Bool(false))
    }

    /// Gives a string with the environment read into it.
    pub fn text(&self, what: &str) -> Result<String, String> {
        self.expect("string", what).and_then(|_| expand(self.written(), &mut Vec::new()))
    }

    pub fn string(&self) -> Result<String, String> {
        Some(self.text("a string")?).filter(|text| !text.is_empty()).ok_or_else(|| "is empty".into())
    }

    fn parsed<T>(&self, what: &str, parse: impl FnOnce(&str) -> Option<T>) -> Result<T, String> {
        parse(self.text(what)?.trim())
            .ok_or_else(|| format!("must be {what}, not \"{}\"", brief(self.written())))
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
        let value = std::env::var(name).map_err(|_| format!("{READS_VARIABLE} {name}, which is not set"))?;
        expanded.extend([before, &value]);
        read.push(Secret::new(value));
        rest = after;
    }
    Ok(expanded + rest)
}

/// Defines wrappers that are read from a string. `show` spells a default for the schema.
macro_rules! text_values {
    ($($name:ident($inner:ty) { read: $read:expr $(, show: $show:expr)? })*) => {$(
        #[derive(Clone, Debug, PartialEq, Deserialize, JsonSchema)]
        #[serde(try_from = "Node")]
        #[schemars(with = "String")]
        pub(crate) struct $name(pub $inner);

        impl TryFrom<Node> for $name {
            type Error = String;
            fn try_from(node: Node) -> Result<Self, String> {
                let read: fn(Node) -> Result<$inner, String> = $read;
                read(node).map(Self)
            }
        }

        impl std::ops::Deref for $name {
            type Target = $inner;
            fn deref(&self) -> &$inner {
                &self.0
            }
        }

        $(impl Serialize for $name {
            fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
                let show: fn(&$inner) -> String = $show;
                show(&self.0).serialize(serializer)
            }
        })?
    )*};
}

text_values! {
    FilePath(PathBuf) {
        read: |node| node.string().map(|path| {
            if path.starts_with("~/") {
                node.warn("begins with ~, which is taken for a folder of that name: write the whole path, or ${HOME}");
            }
            node.document.resolve(path)
        })
    }
    HttpUrl(url::Url) { read: |node| super::remote::http_url(&node.text("a URL")?) }
    Period(Duration) {
        read: |node| node.parsed("a duration above zero, such as \"500ms\", \"2s\" or \"7d\"", duration),
        show: |period| match period.as_secs() / 86_400 { 0 => format!("{period:?}"), days => format!("{days}d") }
    }
    Size(usize) {
        read: |node| node.parsed("a size above zero, such as \"64MiB\"", bytes),
        show: |bytes| format!("{}MiB", bytes / MIB)
    }
    ListenAddress(SocketAddr) {
        read: |node| node.parsed("an IP address and a port, such as \"127.0.0.1:8470\"", |text| {
            text.replacen("localhost:", "127.0.0.1:", 1).parse().ok()
        }),
        show: ToString::to_string
    }
    AddressRange(IpNet) {
        read: |node| node.parsed("an IP address or a range, such as \"10.0.0.0/24\"", |text| {
            text.parse().ok().or_else(|| text.parse::<IpAddr>().ok().map(IpNet::from))
        }),
        show: ToString::to_string
    }
    Zone(TimeZone) {
        read: |node| node.parsed("a time zone, such as \"Africa/Nairobi\" or \"+03:00\"", |text| {
            jiff::fmt::temporal::DateTimeParser::new().parse_time_zone(text).ok()
        }),
        show: |zone| zone.iana_name().unwrap_or_default().into()
    }
}

impl Period {
    pub const fn seconds(seconds: u64) -> Self {
        Self(Duration::from_secs(seconds))
    }
}

fn duration(text: &str) -> Option<Duration> {
    let duration = text.parse::<Span>().ok()?.to_duration(SpanRelativeTo::days_are_24_hours()).ok()?;
    Duration::try_from(duration).ok().filter(|duration| !duration.is_zero())
}

fn bytes(text: &str) -> Option<usize> {
    const UNITS: [&str; 7] = ["b", "kb", "mb", "gb", "kib", "mib", "gib"];
    const BYTES: [usize; 7] = [1, 1000, 1_000_000, 1_000_000_000, 1 << 10, 1 << 20, 1 << 30];
    let (number, unit) = text.split_at(text.find(|c: char| !c.is_ascii_digit())?);
    let unit = UNITS.iter().position(|known| known.eq_ignore_ascii_case(unit.trim()))?;
    BYTES[unit].checked_mul(number.parse().ok()?).filter(|bytes| *bytes > 0)
}

/// A count is a whole number from 1 to `MOST`.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(try_from = "i64")]
#[schemars(with = "i64", extend("minimum" = 1, "maximum" = MOST))]
pub(crate) struct Count<const MOST: usize>(pub usize);

impl<const MOST: usize> TryFrom<i64> for Count<MOST> {
    type Error = String;

    fn try_from(number: i64) -> Result<Self, String> {
        let count = usize::try_from(number).ok().filter(|count| (1..=MOST).contains(count));
        count.map(Self).ok_or_else(|| format!("must be from 1 to {MOST}"))
    }
}

/// With `#[serde(with = "OrFalse::<T>")]`, an optional key may be `false`, which removes an inherited value.
#[derive(JsonSchema)]
#[schemars(untagged, description = "It is a value, or `false` for none.")]
#[expect(dead_code, reason = "the variants only describe the schema")]
pub(crate) enum OrFalse<T> {
    Value(T),
    False(#[schemars(extend("const" = false))] bool),
}

impl<T: DeserializeOwned + Serialize> OrFalse<T> {
    pub fn deserialize<'de, D: Deserializer<'de>>(deserializer: D) -> Result<Option<T>, D::Error> {
        let node = Node::deserialize(deserializer)?;
        (!node.is_false()).then(|| T::deserialize(node).map_err(D::Error::custom)).transpose()
    }

    pub fn serialize<S: Serializer>(value: &Option<T>, serializer: S) -> Result<S::Ok, S::Error> {
        value.serialize(serializer)
    }
}
