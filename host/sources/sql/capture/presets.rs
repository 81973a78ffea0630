//! Embeds the presets of capture rules and lookups.

use schemars::JsonSchema;
use serde::Deserialize;

use crate::config::{Document, Node};

#[derive(Clone, Copy, Debug, PartialEq, Deserialize, JsonSchema)]
#[serde(rename_all = "kebab-case")]
pub(super) enum Preset {
    // Its triggers are installed in places, so its rules never change.
    Openmrs,
    OpenmrsAll,
}

impl Preset {
    pub fn tables(self) -> Option<Node> {
        let (text, base) = match self {
            Self::Openmrs => (include_str!("../../../../config/openmrs.capture.toml"), None),
            Self::OpenmrsAll => {
                (include_str!("../../../../config/openmrs-all.capture.toml"), Some(Self::Openmrs))
            }
        };
        let tables = Node::parse(&Document::new("the preset".as_ref(), Some(text.into())))?;
        base.and_then(Self::tables).inspect(|base| tables.inherit(base));
        Some(tables)
    }
}
