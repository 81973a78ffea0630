use serde::{Deserialize, Serialize};
use utoipa::ToSchema;

/// A backfill raises CREATED for records that already exist, and keeps track of how far it has come.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, ToSchema)]
pub(crate) struct Backfill {
    pub id: i64,
    pub kind: Option<String>,
    pub subject: Option<String>,
    /// If a route is named, no other sees the events.
    #[serde(default)]
    pub route: Option<String>,
    pub state: BackfillState,
    pub position: Position,
    pub raised: i64,
    pub percent: i64,
    pub error: Option<String>,
    /// A resend was begun because a lookup's answer changed, so no one is waiting for it.
    /// With no subject, it raises nothing itself, but looks every subject up again.
    pub is_resend: bool,
    /// A resend with these is only for the routes that did not have its subject then.
    #[serde(skip)]
    pub former: Option<FormerAnswers>,
}

/// A subject's attributes had these values, or none. The serialised form is part of the journal's format.
pub(crate) type FormerAnswers = Vec<(String, Option<String>)>;

#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize, ToSchema, strum::EnumString)]
#[serde(rename_all = "lowercase")]
#[strum(serialize_all = "lowercase")]
pub(crate) enum BackfillState {
    #[default]
    Running,
    Paused,
    Ended,
}

/// A backfill has come this far through the captured tables.
/// The serialised form is part of the journal's format.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, ToSchema)]
pub(crate) struct Position {
    /// The backfill is reading this table. There is none at the start.
    pub table: Option<String>,
    /// The backfill has read the table up to and including this key.
    pub after: Option<String>,
}
