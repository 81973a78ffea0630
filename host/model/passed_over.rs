/// For one of these reasons, a cursor has passed an item that did not go out. The names are part of the
/// journal's format.
#[derive(Clone, Copy, Debug, PartialEq, strum::IntoStaticStr, strum::EnumString)]
#[strum(serialize_all = "snake_case")]
pub(crate) enum PassedOver {
    /// An admin moved the cursor past it.
    Skipped,
    /// It was parked, and an admin deleted it.
    Discarded,
    /// A mark withheld it when its turn came.
    Withheld,
    /// The entry names no record that a `fhir` sink could copy.
    NoRecord,
    /// The server that a `fhir` sink reads from did not have the record.
    Missing,
    /// The record has been deleted, so a sink in format `record` had nothing to send.
    Gone,
    /// The sink's processor made no message of it, or it is a tombstone and the sink takes none.
    Unwanted,
}

impl PassedOver {
    pub fn as_str(self) -> &'static str {
        self.into()
    }
}
