use clap::ValueEnum;
use serde::{Deserialize, Serialize};
use strum::IntoStaticStr;
use utoipa::ToSchema;

/// A mark is set on a subject or a resource. Every kind of mark withholds its entries.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize, ValueEnum, ToSchema, IntoStaticStr)]
#[strum(serialize_all = "lowercase")]
#[serde(rename_all = "lowercase")]
pub(crate) enum Mark {
    /// Processing is restricted: entries are withheld, and new events are not recorded
    Restriction,
    /// The subject has objected: the same
    Objection,
    /// Access is restricted: entries are withheld, and new events are still recorded
    Access,
}

impl Mark {
    pub const ALL: [Self; 3] = [Self::Restriction, Self::Objection, Self::Access];

    pub fn as_str(self) -> &'static str {
        self.into()
    }

    pub fn stops_recording(self) -> bool {
        self != Self::Access
    }
}
