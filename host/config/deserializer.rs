//! Lets serde's derived code read a [`Node`].
//!
//! serde stops at the first error, and `check` must list them all. So a key that fails is noted and
//! then passed over, and its table is read again. Errors quote no value, which could be a secret.
//!
//! `#[serde(flatten)]` would lose the lines. A field that takes its keys from the table around it is
//! written `#[serde(rename = "*NAME")]` and `#[schemars(flatten)]` instead.

use std::cell::Cell;

use serde::de::value::{MapAccessDeserializer, MapDeserializer, StringDeserializer};
use serde::de::{self, DeserializeOwned, DeserializeSeed, IgnoredAny, IntoDeserializer, Visitor};
use serde::{Deserialize, Deserializer};
use serde_json::Value as Json;

use super::Node;
use crate::model::text::{brief, did_you_mean};

/// In a table that is read as an enum with `#[serde(rename = "type")]`, this key names the variant.
const TYPE_KEY: &str = "type";

thread_local! {
    /// serde can hand a `Deserialize` only plain data, so a whole node is handed over through this.
    static HANDED_OVER: Cell<Option<Node>> = const { Cell::new(None) };
}

#[derive(Debug, thiserror::Error)]
pub(crate) enum Error {
    #[error("{0}")]
    Invalid(String),
    #[error("is missing")]
    Missing(&'static str),
    #[error("a key was refused, so its table must be read again")]
    ReadAgain,
}

impl de::Error for Error {
    fn custom<T: std::fmt::Display>(message: T) -> Self {
        Self::Invalid(message.to_string())
    }

    fn missing_field(key: &'static str) -> Self {
        Self::Missing(key)
    }
}

impl Node {
    /// Notes every problem. It gives the value without the keys that were refused, unless it needs one of them.
    pub fn read<T: DeserializeOwned>(&self) -> Option<T> {
        loop {
            match T::deserialize(self.clone()) {
                Err(Error::ReadAgain) if !self.document.is_full() => {}
                result => return result.map_err(|error| self.report(error)).ok(),
            }
        }
    }

    /// Notes an error, unless it only follows from a key that was refused before.
    fn report(&self, error: Error) {
        let mut refused = self.refused_keys.borrow_mut();
        match error {
            Error::Missing(key) if refused.insert(key.into()) => self.refuse(key, error),
            Error::Invalid(message) if refused.is_empty() => self.note(message),
            _ => {}
        }
    }

    /// Notes each key that the JSON Schema requires of a table that failed. serde names only the first.
    pub fn report_missing_keys(&self, schema: &Json) {
        let is_chosen = |variant: &&Json| {
            variant["properties"][TYPE_KEY]["const"] == self.child(TYPE_KEY).string().unwrap_or_default()
        };
        let schema = schema["oneOf"].as_array().and_then(|all| all.iter().find(is_chosen)).unwrap_or(schema);
        let mut refused = self.refused_keys.borrow_mut();
        for key in schema["required"].as_array().into_iter().flatten().filter_map(Json::as_str) {
            if !refused.is_empty() && !self.has(key) && refused.insert(key.into()) {
                self.refuse(key, "is missing");
            }
        }
        for (key, child) in self.children() {
            let choices = [&schema["properties"][&key], &schema["additionalProperties"], &schema["items"]];
            choices.into_iter().find(|own| own.is_object()).inspect(|own| child.report_missing_keys(own));
        }
    }

    fn keys(self, keys: impl Iterator<Item = String>) -> Keys {
        let remaining: Vec<String> = keys.filter(|key| !self.refused_keys.borrow().contains(key)).collect();
        Keys { node: self, remaining: remaining.into_iter(), current: String::new(), is_struct: false }
    }

    /// Refuses a key unless it has one of these words.
    pub fn one_of(&self, key: &'static str, words: &[&str]) -> Option<String> {
        let word = if self.has(key) { self.child(key).word(words) } else { Err(Error::Missing(key)) };
        if let Err(error) = &word {
            self.refuse(key, error);
            self.refused_keys.borrow_mut().insert(key.into());
        }
        word.ok()
    }

    fn word(&self, known: &[&str]) -> Result<String, Error> {
        let word = self.text("a string").map_err(Error::Invalid)?;
        let hint = || did_you_mean(self.written(), known.iter().copied());
        let unknown = || Error::Invalid(format!("cannot be \"{}\"{}", brief(self.written()), hint()));
        if known.contains(&word.as_str()) { Ok(word) } else { Err(unknown()) }
    }

    fn require(&self, type_name: &str, what: &str) -> Result<&Json, Error> {
        self.expect(type_name, what).map_err(Error::Invalid)
    }
}

/// A type that needs its line, its file's folder or its text as written has `#[serde(try_from = "Node")]`.
impl<'de> Deserialize<'de> for Node {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        deserializer.deserialize_unit_struct("Node", IgnoredAny)?;
        HANDED_OVER.take().ok_or_else(|| de::Error::custom("can only be read from a configuration file"))
    }
}

impl IntoDeserializer<'_, Error> for Node {
    type Deserializer = Self;

    fn into_deserializer(self) -> Self {
        self
    }
}

/// TOML has one type of whole number, and serde checks that it fits the field.
macro_rules! whole_numbers {
    ($($method:ident)*) => {$(
        fn $method<V: Visitor<'de>>(self, visitor: V) -> Result<V::Value, Error> {
            visitor.visit_i64(self.require("integer", "a whole number")?.as_i64().unwrap_or_default())
        }
    )*};
}

impl<'de> Deserializer<'de> for Node {
    type Error = Error;

    whole_numbers! {
        deserialize_i8 deserialize_i16 deserialize_i32 deserialize_i64
        deserialize_u8 deserialize_u16 deserialize_u32 deserialize_u64
    }

    fn deserialize_any<V: Visitor<'de>>(self, visitor: V) -> Result<V::Value, Error> {
        visitor.visit_string(self.string().map_err(Error::Invalid)?)
    }

    fn deserialize_bool<V: Visitor<'de>>(self, visitor: V) -> Result<V::Value, Error> {
        visitor.visit_bool(*self.require("boolean", "true or false")? == true)
    }

    fn deserialize_f64<V: Visitor<'de>>(self, visitor: V) -> Result<V::Value, Error> {
        let number = self.require("integer", "a number").or_else(|_| self.require("float", "a number"))?;
        visitor.visit_f64(number.as_f64().unwrap_or_default())
    }

    fn deserialize_option<V: Visitor<'de>>(self, visitor: V) -> Result<V::Value, Error> {
        visitor.visit_some(self)
    }

    fn deserialize_unit_struct<V: Visitor<'de>>(self, _: &str, visitor: V) -> Result<V::Value, Error> {
        HANDED_OVER.set(Some(self));
        visitor.visit_unit()
    }

    fn deserialize_seq<V: Visitor<'de>>(self, visitor: V) -> Result<V::Value, Error> {
        self.require("array", "a list in [brackets]")?;
        visitor.visit_seq(self.clone().keys(self.children().into_keys()))
    }

    fn deserialize_map<V: Visitor<'de>>(self, visitor: V) -> Result<V::Value, Error> {
        self.require("table", "a table")?;
        visitor.visit_map(self.clone().keys(self.children().into_keys()))
    }

    fn deserialize_struct<V: Visitor<'de>>(
        self,
        _: &str,
        keys: &[&'static str],
        visitor: V,
    ) -> Result<V::Value, Error> {
        self.require("table", "a table")?;
        self.known_keys.borrow_mut().extend(keys.iter().filter(|key| !key.starts_with('*')));
        let present = keys.iter().filter(|key| key.starts_with('*') || self.has(key));
        visitor.visit_map(Keys { is_struct: true, ..self.clone().keys(present.map(ToString::to_string)) })
    }

    fn deserialize_enum<V: Visitor<'de>>(
        self,
        name: &str,
        words: &[&str],
        visitor: V,
    ) -> Result<V::Value, Error> {
        if name != TYPE_KEY {
            return visitor.visit_enum(StringDeserializer::new(self.word(words)?));
        }
        self.require("table", "a table")?;
        self.known_keys.borrow_mut().insert(TYPE_KEY);
        let word = self.one_of(TYPE_KEY, words);
        self.allows_any_key.set(word.is_none());
        let word = word.ok_or(Error::Missing(TYPE_KEY))?;
        visitor.visit_enum(MapAccessDeserializer::new(MapDeserializer::new([(word, self)].into_iter())))
    }

    serde::forward_to_deserialize_any! {
        f32 char str string bytes byte_buf unit newtype_struct tuple tuple_struct identifier ignored_any
    }
}

/// Hands serde the keys of a table, or the items of a list.
struct Keys {
    node: Node,
    remaining: std::vec::IntoIter<String>,
    current: String,
    /// Only a struct has flattened fields. In a map, `*` may begin a key like any other.
    is_struct: bool,
}

impl<'de> de::MapAccess<'de> for Keys {
    type Error = Error;

    fn next_key_seed<K: DeserializeSeed<'de>>(&mut self, seed: K) -> Result<Option<K::Value>, Error> {
        let Some(key) = self.remaining.next() else { return Ok(None) };
        self.current.clone_from(&key);
        seed.deserialize(StringDeserializer::new(key)).map(Some)
    }

    fn next_value_seed<V: DeserializeSeed<'de>>(&mut self, seed: V) -> Result<V::Value, Error> {
        let Self { node, current, is_struct, .. } = self;
        let value = if *is_struct && current.starts_with('*') { node.clone() } else { node.child(current) };
        seed.deserialize(value.clone()).map_err(|error| {
            if !matches!(error, Error::ReadAgain) {
                value.report(error);
                node.refused_keys.borrow_mut().insert(current.clone());
            }
            Error::ReadAgain
        })
    }
}

impl<'de> de::SeqAccess<'de> for Keys {
    type Error = Error;

    fn next_element_seed<T: DeserializeSeed<'de>>(&mut self, seed: T) -> Result<Option<T::Value>, Error> {
        let Some(number) = self.remaining.next() else { return Ok(None) };
        self.current = number;
        de::MapAccess::next_value_seed(self, seed).map(Some)
    }
}

#[cfg(test)]
#[path = "../../tests/unit/deserializer.rs"]
mod tests;
