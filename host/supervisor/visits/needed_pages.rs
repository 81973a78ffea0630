//! Decides which Atom pages are kept from pruning for the sites.

use std::collections::{BTreeSet, HashMap, HashSet};
use std::time::Duration;

use anyhow::Result;

use crate::journal::{ClientRow, Journal};

/// A site that has kept coming for this long has asked for every category that it wants. One look with
/// `curl`, or a link that dies during the first reading, must not cost it the others.
const SHOWS_ITS_CATEGORIES_WITHIN: Duration = Duration::from_hours(14 * 24);

pub(in crate::supervisor) struct PagesOfSites {
    /// Each site has the page that it last asked for in each category.
    asked: HashMap<String, HashMap<String, i64>>,
    /// These sites need no category beyond those.
    settled: HashSet<String>,
}

impl PagesOfSites {
    pub async fn read(journal: &Journal, sites: &BTreeSet<String>, retention: Duration) -> Result<Self> {
        let (clients, positions) =
            if sites.is_empty() { Default::default() } else { journal.visits(0).await? };
        let mut asked: HashMap<_, _> = sites.iter().map(|site| (site.clone(), HashMap::new())).collect();
        for row in positions.into_iter().filter(|row| row.client == row.route) {
            asked.get_mut(&row.route).map(|pages| pages.insert(row.category, row.position.page));
        }
        let long_enough = i64::try_from(SHOWS_ITS_CATEGORIES_WITHIN.min(retention).as_micros())?;
        let is_settled = |row: &ClientRow| {
            row.last_seen.zip(row.steady_since).is_some_and(|(last, first)| last - first > long_enough)
        };
        Ok(Self { asked, settled: clients.into_iter().filter(is_settled).map(|row| row.client).collect() })
    }

    pub fn first_needed(&self, route: &str, category: &str) -> i64 {
        let Some(pages) = self.asked.get(route) else { return i64::MAX };
        let if_unread = if self.settled.contains(route) && !pages.is_empty() { i64::MAX } else { 0 };
        pages.get(category).copied().unwrap_or(if_unread)
    }
}
