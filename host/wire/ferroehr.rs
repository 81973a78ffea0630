//! Format `ferroehr`.

use anyhow::{Context, Result};
use serde_json::{Map, Value, json};

use super::json::Links;
use crate::model::{Link, Seq};

/// An envelope with only the versions that passed, each with its links, and with no `seq`.
pub(crate) fn pass_on<'a>(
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

/// What [`pass_on`] gave, under feedweir's own `seq`.
pub(crate) fn numbered(seq: Seq, envelope: &[u8]) -> Vec<u8> {
    [format!("{{\"seq\":{},", seq.0).as_bytes(), envelope.get(1..).unwrap_or_default()].concat()
}
