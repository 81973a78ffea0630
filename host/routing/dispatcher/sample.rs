//! Shows the filters some of the events that their selectors leave out, to find a selector that is wrong.

use futures_util::FutureExt;
use rand::seq::IndexedRandom;

use super::members::{Members, Survey};
use super::step::FIRST_CALL;
use crate::model::{Event, Seq};
use crate::plugins::time_on_this_thread;

/// A step takes one sample for so many events.
const EVENTS_PER_SAMPLE: usize = 64;
/// However few events it has, it takes one for each set of plugins, up to this many.
const MOST_SETS_PER_STEP: usize = 8;

impl Members {
    /// The sets of plugins take turns, so that a plugin on one route gets as many samples as one on hundreds.
    pub fn sample(&mut self, from: Seq, groups: &[&[Event]]) {
        let Survey { alike, .. } = self.survey.get_or_insert_with(|| Survey::of(&self.all));
        let count = groups.len().div_ceil(EVENTS_PER_SAMPLE).max(alike.len().min(MOST_SETS_PER_STEP));
        for _ in 0..count {
            self.samples_taken += 1;
            let set = self.samples_taken.checked_rem(alike.len()).map(|turn| &alike[turn]);
            let place = set.and_then(|set| set.choose(&mut rand::rng()));
            let event = groups.choose(&mut rand::rng()).and_then(|group| group.choose(&mut rand::rng()));
            let Some((place, event)) = place.zip(event) else { return };
            let member = &mut self.all[*place];
            let is_its_turn = !member.is_leaving && member.run.cursor == from;
            if !is_its_turn || event.is_tombstone() || !member.run.route.takes(event) {
                continue;
            }
            let (before, has_lied) = (time_on_this_thread(), member.run.catches_a_lie(event).now_or_never());
            // A route leaves if the call is slow, or if the index no longer fits its selectors.
            if has_lied != Some(false) || time_on_this_thread() - before > FIRST_CALL {
                member.leave(&mut self.pending);
            }
        }
    }
}
