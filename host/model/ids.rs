//! Compares the ids by which marks, erasures and admins name a subject or a resource.
//!
//! A UUID means the same thing in every source and in either letter case. Any other id, such as `7`,
//! may name a patient in one table and someone else's observation in the next.

use std::borrow::Cow;

use uuid::Uuid;

const HYPHENATED_BYTES: usize = 36;

/// An event, an entry or a parked item goes by these names.
#[derive(Clone, Copy)]
pub(crate) struct Names<'a> {
    /// An entry of journal format 1 does not know its source.
    pub source: Option<&'a str>,
    pub subject: Option<&'a str>,
    pub uuid: &'a str,
}

impl<'a> Names<'a> {
    pub fn ids(self) -> impl Iterator<Item = &'a str> {
        self.subject.into_iter().chain([self.uuid])
    }

    /// Returns whose data it is. A resource that has no subject is its own.
    pub fn owner(self) -> &'a str {
        self.subject.unwrap_or(self.uuid)
    }

    pub fn has(self, id: &str) -> bool {
        self.ids().any(|own| is_same(own, id))
    }
}

pub(crate) fn is_uuid(id: &str) -> bool {
    Uuid::try_parse(id).is_ok()
}

/// Returns the spelling that all ids of the same meaning share.
pub(crate) fn fold(id: &str) -> Cow<'_, str> {
    let has_capitals = id.bytes().any(|byte| byte.is_ascii_uppercase());
    if has_capitals && is_uuid(id) { id.to_ascii_lowercase().into() } else { id.into() }
}

pub(crate) fn is_same(one: &str, other: &str) -> bool {
    one == other || one.eq_ignore_ascii_case(other) && is_uuid(one)
}

/// Returns the spellings to look for where case cannot be ignored, as in an index.
pub(crate) fn spellings(id: &str) -> Vec<String> {
    let mut all = vec![id.to_owned()];
    all.extend(is_uuid(id).then(|| [id.to_ascii_lowercase(), id.to_ascii_uppercase()]).into_iter().flatten());
    all.sort();
    all.dedup();
    all
}

/// Finds the UUIDs anywhere in a text.
pub(crate) fn uuids_in(text: &[u8]) -> impl Iterator<Item = &str> {
    let candidates = text.windows(HYPHENATED_BYTES).filter(|part| part[8] == b'-' && part[23] == b'-');
    candidates.filter_map(|part| str::from_utf8(part).ok()).filter(|part| is_uuid(part))
}
