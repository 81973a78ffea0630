use serde::{Deserialize, Serialize};

/// Set on a subject or a resource. Under any of them, its entries are withheld.
#[derive(
    Clone,
    Copy,
    Debug,
    PartialEq,
    Serialize,
    Deserialize,
    clap::ValueEnum,
    utoipa::ToSchema,
    strum::IntoStaticStr,
)]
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

    pub fn word(self) -> &'static str {
        self.into()
    }

    pub fn stops_recording(self) -> bool {
        self != Self::Access
    }
}
