//! Tells a feed's clients where to go on after a restore.

/// The journal was restored, and this is where one feed ended then.
#[derive(Clone, Debug, PartialEq)]
pub(crate) struct FeedEpoch {
    /// A later epoch has a higher number.
    pub number: i64,
    /// With no page, any of the feed's entries may be new.
    pub page: Option<u64>,
    /// That page had this many entries. Only that page itself says so.
    pub entries: Option<usize>,
}
