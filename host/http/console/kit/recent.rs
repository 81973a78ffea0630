//! Keeps a few things under keys that no one can guess, each for an hour.

use std::collections::VecDeque;
use std::sync::Arc;
use std::time::{Duration, Instant};

use parking_lot::Mutex;

const LIFETIME: Duration = Duration::from_hours(1);

/// When there are `MOST`, a new one pushes out the oldest.
pub(crate) struct Recent<T, const MOST: usize>(Mutex<VecDeque<(String, Instant, Arc<T>)>>);

impl<T, const MOST: usize> Default for Recent<T, MOST> {
    fn default() -> Self {
        Self(Mutex::default())
    }
}

impl<T, const MOST: usize> Recent<T, MOST> {
    pub fn get(&self, key: &str) -> Option<Arc<T>> {
        let all = self.0.lock();
        all.iter()
            .find(|(own, made, _)| own == key && made.elapsed() < LIFETIME)
            .map(|(.., value)| value.clone())
    }

    pub fn get_or_add(&self, key: &str, make: impl FnOnce() -> T) -> Arc<T> {
        let mut all = self.0.lock();
        all.retain(|(_, made, _)| made.elapsed() < LIFETIME);
        if let Some((.., known)) = all.iter().find(|(own, ..)| own == key) {
            return known.clone();
        } else if all.len() >= MOST {
            all.pop_front();
        }
        let new = Arc::new(make());
        all.push_back((key.to_owned(), Instant::now(), new.clone()));
        new
    }

    pub fn forget(&self, is_unwanted: impl Fn(&T) -> bool) {
        self.0.lock().retain(|(.., value)| !is_unwanted(value));
    }
}
