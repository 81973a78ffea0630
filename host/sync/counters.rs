//! Finds numbers that two sites count up in one range, such as OpenMRS's order numbers.

use std::collections::BTreeMap;

use anyhow::Result;

use super::exchange::{Peer, ledger_name};
use super::ledger::PEERS;
use super::rows::{Db, cells};
use crate::sources::sql::connection::refusal;

/// Two counters that are nearer than this may give out the same number within some years.
const NEAR: u64 = 1_000_000;

impl Db {
    /// A counter whose table or row this installation lacks is left out.
    pub(super) async fn counters(&mut self) -> Result<BTreeMap<String, i64>> {
        let (catalogue, mut counters) = (self.catalogue.clone(), BTreeMap::new());
        for (name, query) in &catalogue.source().capture.counters {
            match self.sql.texts(query).await.map(|rows| rows.into_iter().flatten().next().flatten()) {
                Ok(text) => counters
                    .extend(text.and_then(|text| text.trim().parse().ok()).map(|at| (name.clone(), at))),
                Err(error) if refusal(&error).is_some() => {}
                Err(error) => return Err(error),
            }
        }
        Ok(counters)
    }
}

impl Peer {
    /// Gives a warning for each of a site's counters that is near the parent's, or near another site's.
    pub(super) async fn close_counters(&mut self, of_site: &BTreeMap<String, i64>) -> Result<Vec<String>> {
        let name = self.db.literal(&ledger_name(true, &self.monitor.stage.name));
        let query = format!("select counters from {PEERS} where peer <> {name} and counters is not null");
        let of_others = self.db.sql.texts(&query).await?.into_iter().map(cells);
        let of_others =
            of_others.filter_map(|[json]| Some(("another site", serde_json::from_str(&json).ok()?)));
        let all = Vec::from_iter(of_others.chain([("the parent", self.db.counters().await?)]));
        let warning = |(name, own): (&String, &i64)| {
            let (who, _) = all
                .iter()
                .rfind(|(_, counters)| counters.get(name).is_some_and(|at| at.abs_diff(*own) < NEAR))?;
            Some(format!(
                "this site counts its {name} from {own}, within a million of {who}'s, so both will give out the same: give each site a range of its own"
            ))
        };
        Ok(of_site.iter().filter_map(warning).collect())
    }
}
