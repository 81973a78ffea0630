//! Sums up how each site is doing.

use super::Limits;
use crate::model::status::{ClientStatus, Status};

#[derive(serde::Serialize)]
pub(crate) struct SiteSummary<'a> {
    pub name: &'a str,
    pub state: &'static str,
    #[serde(flatten)]
    pub client: &'a ClientStatus,
    pub entries: u64,
    /// These are of its route and of its client.
    pub problems: Vec<String>,
    awaits_history: bool,
}

/// Those that need attention come first.
pub(crate) fn site_summaries(status: &Status, limits: Limits) -> Vec<SiteSummary<'_>> {
    let mut sites = Vec::new();
    for (name, client) in status.clients.iter().filter(|(_, client)| client.site) {
        let route = status.routes.get(name).cloned().unwrap_or_default();
        let of_route = limits.of_stage(&route).into_iter().map(|problem| format!("its route: {problem}"));
        let (problems, state) = (of_route.chain(client.warning.clone()).collect(), limits.state_of(client));
        let (entries, awaits_history) = (route.entries.unwrap_or_default(), route.backfills.is_some());
        sites.push(SiteSummary { name, state, client, entries, problems, awaits_history });
    }
    sites.sort_by_key(|site| {
        (site.problems.is_empty() && limits.of_client(site.client).is_empty(), site.name)
    });
    sites
}

impl SiteSummary<'_> {
    pub fn remarks(&self) -> Vec<String> {
        let history = self.awaits_history.then(|| "its history is on the way".into());
        let token = self.client.rotating.then(|| "its new token has not been used yet".into());
        self.problems.iter().cloned().chain(history).chain(token).collect()
    }
}
