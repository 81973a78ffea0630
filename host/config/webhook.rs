use std::time::Duration;

use base64::Engine;
use base64::engine::general_purpose::{STANDARD, STANDARD_NO_PAD};

use super::Remote;
use super::table::Table;
use super::values::{FromToml, Value};
use crate::model::Secret;

const LARGEST_BATCH: usize = 1000;

#[derive(Clone, Debug, PartialEq)]
pub(crate) struct Webhook {
    pub remote: Remote,
    /// In base64. Each gives a signature.
    pub secrets: Vec<Secret>,
    /// With one, the body is a list, even of one entry.
    pub batch: Option<usize>,
}

impl Webhook {
    pub(super) fn read(table: &mut Table<'_>) -> Option<Self> {
        let secrets = table.get("secret").map(|Secrets(secrets)| secrets).unwrap_or_default();
        let batch = table.count("batch", LARGEST_BATCH);
        Some(Self { remote: Remote::read(table, Duration::from_secs(30))?, secrets, batch })
    }
}

/// One, or a list of them during a rotation.
struct Secrets(Vec<Secret>);

impl FromToml for Secrets {
    fn from_toml(value: Value<'_>) -> Result<Self, String> {
        let texts = if value.toml.get_ref().is_array() {
            Vec::from_toml(value)?
        } else {
            vec![String::from_toml(value)?]
        };
        let read = |text: &String| {
            let text = text.trim();
            let key = STANDARD_NO_PAD
                .decode(text.strip_prefix("whsec_").unwrap_or(text).trim_end_matches('='))
                .ok();
            key.filter(|key| !key.is_empty()).map(|key| Secret::new(STANDARD.encode(key)))
        };
        let secrets =
            texts.iter().map(read).collect::<Option<Vec<_>>>().filter(|secrets| !secrets.is_empty());
        secrets.map(Self).ok_or_else(|| {
            "must be whsec_ and then base64, as from `echo whsec_$(openssl rand -base64 32)`".into()
        })
    }
}
