//! Knows what a client was served just before, so that one that polls a page is recorded once for each entry.

use std::collections::HashMap;
use std::time::{Duration, Instant};

use super::reservations::Span;
use crate::model::Seq;

/// A page is forgotten once it has not been asked for in one or two generations.
const GENERATION: Duration = Duration::from_hours(1);
const PAGES_PER_GENERATION: usize = 28_000;

/// A reply had every entry of its feed within the span, but for those that were withheld.
pub(super) struct Served {
    pub span: Span,
    pub withheld: Box<[Seq]>,
}

impl Served {
    pub fn has(&self, seq: Seq) -> bool {
        (self.span.first..=self.span.last).contains(&seq) && self.withheld.binary_search(&seq).is_err()
    }
}

/// The keys are hashes of a recipient and a page.
#[derive(Default)]
pub(super) struct Repeats {
    current: HashMap<u64, Served>,
    older: HashMap<u64, Served>,
    began: Option<Instant>,
}

impl Repeats {
    pub fn get(&mut self, page: u64) -> Option<&Served> {
        let age = self.began.get_or_insert_with(Instant::now).elapsed();
        if age > GENERATION || self.current.len() >= PAGES_PER_GENERATION {
            std::mem::swap(&mut self.current, &mut self.older);
            self.current.clear();
            self.began = None;
        }
        if age > 2 * GENERATION {
            self.older.clear();
        }
        self.current.get(&page).or_else(|| self.older.get(&page))
    }

    pub fn insert(&mut self, page: u64, served: Served) {
        self.current.insert(page, served);
    }
}
