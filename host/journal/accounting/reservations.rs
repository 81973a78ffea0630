//! Decides which entries may go out before their disclosure is written.
//!
//! A synced write for each reply would halve the rate. So a process first reserves a span of a route's entries for
//! a recipient, and then collects the disclosures within it in memory. After a crash the whole span counts as
//! disclosed. What is taken for reserved here must therefore never be more than the journal has.

use std::collections::HashMap;
use std::time::{Duration, Instant};

use serde::{Deserialize, Serialize};

use crate::model::{Recipient, Seq};

/// A reservation that is not renewed in this time is not used, since another node may take this one for dead.
pub(super) const VALID_FOR: Duration = Duration::from_secs(5);
/// A recipient that is sent nothing for this long gives its reservation up, and is not charged with a crash.
const IDLE_AFTER: Duration = Duration::from_secs(2);
/// A reservation reaches at least this far beyond what was last sent.
const LEAST_AHEAD: i64 = 1000;

/// Both ends are included. The serialised form is part of the journal's format.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub(crate) struct Span {
    pub first: Seq,
    pub last: Seq,
}

impl Span {
    pub fn around(all: impl IntoIterator<Item = Seq>) -> Option<Self> {
        all.into_iter().map(|seq| Self { first: seq, last: seq }).reduce(Self::with)
    }

    pub fn with(self, other: Self) -> Self {
        Self { first: self.first.min(other.first), last: self.last.max(other.last) }
    }

    fn has(self, other: Self) -> bool {
        self.with(other) == self
    }
}

#[derive(Default)]
pub(super) struct Reservations(HashMap<Recipient, Reserved>);

struct Reserved {
    /// The journal has at least this span, which was written at this time.
    granted: Option<(Span, Instant)>,
    wanted: Span,
    /// These are on their way, and their disclosure is not noted yet.
    under_way: Vec<Span>,
    highest: Seq,
    last_used: Instant,
    /// Since the last renewal, this many entries were sent, and some came before others that were sent already.
    count: i64,
    goes_back: bool,
    /// This many were sent before that.
    count_before: i64,
}

impl Reserved {
    fn ahead(&self) -> i64 {
        LEAST_AHEAD.max(2 * self.count.max(self.count_before))
    }
}

impl Reservations {
    pub fn is_empty(&self) -> bool {
        self.0.is_empty()
    }

    /// Notes that `count` entries within a span are about to go out. [`Self::end`] must follow.
    pub fn begin(&mut self, to: &Recipient, span: Span, count: usize, now: Instant) {
        if !self.0.contains_key(to) {
            let (under_way, highest, last_used) = (Vec::new(), Seq(0), now);
            let (count, goes_back, count_before) = (0, false, 0);
            let new = Reserved {
                granted: None,
                wanted: span,
                under_way,
                highest,
                last_used,
                count,
                goes_back,
                count_before,
            };
            self.0.insert(to.clone(), new);
        }
        let Some(own) = self.0.get_mut(to) else { return };
        own.under_way.push(span);
        own.goes_back |= span.first <= own.highest;
        (own.highest, own.last_used, own.count) = (own.highest.max(span.last), now, own.count + count as i64);
        if !own.granted.is_some_and(|(granted, _)| granted.has(span)) {
            let back = if span.first < own.wanted.first { own.ahead() } else { 0 };
            own.wanted = own
                .wanted
                .with(Span { first: Seq(span.first.0 - back), last: Seq(span.last.0 + own.ahead()) });
        }
    }

    pub fn is_granted(&self, to: &Recipient, span: Span, now: Instant) -> bool {
        let granted = self.0.get(to).and_then(|own| own.granted);
        granted.is_some_and(|(granted, at)| granted.has(span) && now < at + VALID_FOR)
    }

    pub fn end(&mut self, to: &Recipient, span: Span) {
        if let Some(Reserved { under_way, .. }) = self.0.get_mut(to)
            && let Some(place) = under_way.iter().position(|own| *own == span)
        {
            under_way.swap_remove(place);
        }
    }

    /// Gives up what is no longer needed, and reaches further. All disclosures so far must go into the same write.
    pub fn move_on(&mut self, now: Instant) {
        self.0.retain(|_, own| !own.under_way.is_empty() || now < own.last_used + IDLE_AFTER);
        for own in self.0.values_mut() {
            let first = if own.goes_back { own.wanted.first } else { own.highest.next() };
            let next = Span { first, last: Seq(own.highest.0 + own.ahead()) };
            own.wanted = own.under_way.iter().copied().fold(next, Span::with);
            (own.count_before, own.count, own.goes_back) = (own.count, 0, false);
        }
    }

    /// Gives what is to be written. Until that is done, only what the journal has either way is granted.
    pub fn request(&mut self) -> Vec<(Recipient, Span)> {
        let request = |(to, own): (&Recipient, &mut Reserved)| {
            if let Some((granted, _)) = &mut own.granted {
                *granted = Span {
                    first: granted.first.max(own.wanted.first),
                    last: granted.last.min(own.wanted.last),
                };
            }
            (to.clone(), own.wanted)
        };
        self.0.iter_mut().map(request).collect()
    }

    /// The write of these began at this time, and is synced.
    pub fn grant(&mut self, written: &[(Recipient, Span)], at: Instant) {
        for (to, span) in written {
            self.0.get_mut(to).into_iter().for_each(|own| own.granted = Some((*span, at)));
        }
    }
}

#[cfg(test)]
#[path = "../../../tests/unit/reservations.rs"]
mod tests;
