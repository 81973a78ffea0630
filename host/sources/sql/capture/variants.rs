//! Works out what an event would be as another owner's.
//!
//! A trigger cannot look anything up, so it only marks its row with the other owner's value. The event gets
//! a twin for each mark, which goes through the lookups beside it, and ends as one of its variants.

use std::collections::HashMap;

use super::lookups::set;
use crate::model::Event;

const MARK: &str = "@unless";

/// Names the attribute that has another value for the attribute `owner`. It is in installed triggers.
pub(super) fn mark(number: usize, owner: &str) -> String {
    format!("{MARK}{number}:{owner}")
}

pub(super) fn owner_in(mark: &str) -> Option<&str> {
    Some(mark.strip_prefix(MARK)?.split_once(':')?.1)
}

#[derive(Default)]
pub(crate) struct Twins {
    /// The twins stand at the end of the batch, and are those of the events at these places.
    of: Vec<usize>,
    /// No lookup may change this attribute of the event at each place, though the row has another owner by now.
    pub pinned: HashMap<usize, String>,
}

impl Twins {
    pub fn add_to(events: &mut Vec<Result<Event, String>>) -> Self {
        let mut twins = Self::default();
        for place in 0..events.len() {
            let Ok(event) = &mut events[place] else { continue };
            let marks = Vec::from_iter(event.attributes.extract_if(.., |(name, _)| owner_in(name).is_some()));
            let Some(plain) = (!marks.is_empty()).then(|| event.clone()) else { continue };
            for (mark, value) in marks {
                let (owner, mut twin) =
                    (owner_in(&mark).unwrap_or_default(), Event { subject: None, ..plain.clone() });
                set(&mut twin, owner, &value);
                twins.pinned.insert(events.len(), owner.to_owned());
                twins.pinned.extend(plain.value(owner).map(|_| (place, owner.to_owned())));
                twins.of.push(place);
                events.push(Ok(twin));
            }
        }
        twins
    }

    /// A twin that has failed, or that may not be kept, is left out: its owner's routes then get the event too,
    /// but only those that also have the event's own owner.
    pub fn fold_into(self, events: &mut Vec<Result<Event, String>>, may_keep: impl Fn(&Event) -> bool) {
        let twins = events.split_off(events.len() - self.of.len());
        for (place, twin) in self.of.into_iter().zip(twins) {
            if let (Ok(event), Some(twin)) = (&mut events[place], twin.ok().filter(&may_keep)) {
                event.unless.push(twin.into());
            }
        }
    }
}
