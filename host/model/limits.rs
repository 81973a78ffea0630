//! The manual states these limits.

pub(crate) const MIB: usize = 1024 * 1024;

/// An event or an entry that is larger than this is parked.
pub(crate) const EVENT_BYTES: usize = MIB;
/// An outbox row that is larger than this stays in its table.
pub(crate) const ROW_BYTES: usize = 64 * MIB;
pub(crate) const ENTRIES_PER_EVENT: usize = 1000;
/// A category is part of a URL and of an index.
pub(crate) const CATEGORY_BYTES: usize = 1000;
/// Marked ids, remembered keys and FHIR links are indexed, and PostgreSQL can index little more than this.
pub(crate) const KEY_BYTES: usize = 1000;
pub(crate) const PLUGIN_FILE_BYTES: usize = 128 * MIB;
/// The patterns and names in one filter's selector may come to this much.
pub(crate) const SELECTOR_BYTES: usize = MIB;
pub(crate) const CONFIG_FILE_BYTES: usize = 8 * MIB;
pub(crate) const INCLUDED_FILES: usize = 10_000;
/// The configuration's history keeps this many versions. Each site that is added makes one.
pub(crate) const CONFIG_VERSIONS: u64 = 5000;
pub(crate) const REQUEST_BODY_BYTES: usize = MIB;
/// A page that is read from another server may be this large.
pub(crate) const PAGE_BYTES: usize = 64 * MIB;
pub(crate) const PAGE_DEPTH: usize = 64;
/// An entry whose record is larger than this is parked. So is one for which a processor asks for more.
pub(crate) const RECORD_BYTES: usize = 16 * MIB;
pub(crate) const MESSAGES_PER_ENTRY: usize = 1000;
pub(crate) const LOOKUPS_PER_ENTRY: usize = 100;
/// A row that is larger than this is parked, and not synced.
pub(crate) const SYNCED_ROW_BYTES: usize = 16 * MIB;
/// A message between a parent and a child may be this large, packed or not.
pub(crate) const SYNC_MESSAGE_BYTES: usize = 64 * MIB;

/// A stage takes enough items at once to hide the cost of a synced commit. More would only take memory.
pub(crate) const BATCH_ITEMS: usize = 1024;
/// A batch closes once it holds this much, which is what bounds a stage's memory.
pub(crate) const BATCH_BYTES: usize = 4 * MIB;
/// At most this many bytes of events, and as many of entries, wait in memory for the next stage. Parsed,
/// they are four times as large.
pub(crate) const TAIL_CACHE_BYTES: usize = 3 * MIB / 4;
