//! The limits that the manual states.

pub(crate) const MIB: usize = 1024 * 1024;

/// An event or an entry. A larger one is parked.
pub(crate) const EVENT_BYTES: usize = MIB;
/// An outbox row. A larger one stays in its table.
pub(crate) const ROW_BYTES: usize = 64 * MIB;
pub(crate) const ENTRIES_PER_EVENT: usize = 1000;
/// A category is part of a URL and of an index.
pub(crate) const CATEGORY_BYTES: usize = 1000;
/// A marked id, a remembered key or a FHIR link. They are indexed, and PostgreSQL indexes little more.
pub(crate) const KEY_BYTES: usize = 1000;
pub(crate) const PLUGIN_FILE_BYTES: usize = 128 * MIB;
pub(crate) const CONFIG_FILE_BYTES: usize = 8 * MIB;
pub(crate) const REQUEST_BODY_BYTES: usize = MIB;
/// A page that is read from another server.
pub(crate) const PAGE_BYTES: usize = 64 * MIB;
pub(crate) const PAGE_DEPTH: usize = 64;

/// What a stage takes at once: enough to hide the cost of a synced commit. More only takes memory.
pub(crate) const BATCH_ITEMS: usize = 1024;
/// A batch closes once it holds this much, which is what bounds a stage's memory.
pub(crate) const BATCH_BYTES: usize = 4 * MIB;
/// Of events, and of entries: what waits in memory for the next stage. Parsed, it is three times as large.
pub(crate) const TAIL_CACHE_BYTES: usize = MIB;
