//! Writes the format `ferroehr`, which passes on the envelopes of FerroEHR's change feed.

use std::collections::HashMap;

use anyhow::{Context, Result};
use serde::{Deserialize, Serialize};
use serde_json::{Map, Value, json};

use super::json::Links;
use crate::model::{Link, Seq};

/// FerroEHR keeps an outbox for each domain. In the journal, a domain is the partition of its name.
#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub(crate) enum Domain {
    #[default]
    Clinical,
    Party,
}

impl Domain {
    pub const ALL: [Self; 2] = [Self::Clinical, Self::Party];

    pub fn as_str(self) -> &'static str {
        match self {
            Self::Clinical => "clinical",
            Self::Party => "party",
        }
    }
}

/// Returns the envelope without its `seq`, and with only the versions that passed, each with its links.
pub(crate) fn outgoing_envelope<'a>(
    envelope: &str,
    passed: impl Iterator<Item = Option<&'a [Link]>>,
) -> Result<String> {
    let mut envelope: Map<String, Value> = serde_json::from_str(envelope)?;
    envelope.shift_remove("seq");
    let versions =
        envelope.get_mut("versions").and_then(Value::as_array_mut).context("an envelope has no versions")?;
    let with_links = |(mut version, links): (Value, Option<&[Link]>)| {
        version.as_object_mut()?.insert("links".into(), json!(Links(links?)));
        Some(version)
    };
    *versions = std::mem::take(versions).into_iter().zip(passed).filter_map(with_links).collect();
    Ok(serde_json::to_string(&envelope)?)
}

/// Puts feedweir's own `seq` into an envelope that [`outgoing_envelope`] returned.
pub(crate) fn with_seq(seq: Seq, envelope: &[u8]) -> Vec<u8> {
    [format!("{{\"seq\":{},", seq.0).as_bytes(), envelope.get(1..).unwrap_or_default()].concat()
}

/// Returns, for each version of an envelope, the members that are text or numbers.
pub(crate) fn versions(envelope: &str) -> Result<Vec<HashMap<String, String>>> {
    #[derive(Deserialize)]
    struct Envelope {
        versions: Vec<Map<String, Value>>,
    }
    let plain = |(name, value)| match value {
        Value::String(text) => Some((name, text)),
        Value::Number(number) => Some((name, number.to_string())),
        _ => None,
    };
    let Envelope { versions } = serde_json::from_str(envelope)?;
    Ok(versions.into_iter().map(|version| version.into_iter().filter_map(plain).collect()).collect())
}

/// Returns what FerroBRIDGE sends for one version: the whole envelope, with the index of that version.
pub(crate) fn with_version_index(envelope: &[u8], index: usize) -> Vec<u8> {
    let unclosed = envelope.strip_suffix(b"}").unwrap_or(envelope);
    [unclosed, format!(",\"version_index\":{index}}}").as_bytes()].concat()
}
