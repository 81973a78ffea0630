use serde::{Deserialize, Serialize};

/// A request to raise CREATED for existing records, and how far it has come.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, utoipa::ToSchema)]
pub(crate) struct Backfill {
    pub id: i64,
    pub kind: Option<String>,
    pub subject: Option<String>,
    pub state: BackfillState,
    pub position: Position,
    pub raised: i64,
    pub percent: i64,
    pub error: Option<String>,
    /// No one waits for it: a lookup's answer has changed.
    pub is_resend: bool,
}

#[derive(
    Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize, utoipa::ToSchema, strum::EnumString,
)]
#[serde(rename_all = "lowercase")]
#[strum(serialize_all = "lowercase")]
pub(crate) enum BackfillState {
    #[default]
    Running,
    Paused,
    Ended,
}

/// In a walk through the captured tables. Its serialised form is part of the journal's format.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, utoipa::ToSchema)]
pub(crate) struct Position {
    /// None at the start.
    pub table: Option<String>,
    /// The last key that was read there.
    pub after: Option<String>,
}
