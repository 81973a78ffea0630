//! Finds the patients who belong to no site, by asking the sites' own filters.

use std::time::{Duration, Instant};

use anyhow::{Result, anyhow};
use serde::{Deserialize, Serialize};
use utoipa::ToSchema;

use crate::formats::problem::Problem;
use crate::inspect::on_routing_threads;
use crate::model::ids::is_uuid;
use crate::model::text::{cut, listed};
use crate::model::{Event, Position};
use crate::routing::{Index, Router};
use crate::sources::Source;
use crate::sources::sql::Census;
use crate::supervisor::Handle;

/// A reply ends after this long, or with this many, and tells the caller where to go on from.
const LONGEST_RUN: Duration = Duration::from_secs(10);
const MOST_FOUND: usize = 5000;
/// A source that has patients also has other people, such as its staff.
const PATIENT: &str = "org.openmrs.Patient";

#[derive(Default, Serialize, Deserialize, ToSchema)]
pub(crate) struct Unplaced {
    /// This many patients were looked at. Those under a mark are not.
    pub patients: u64,
    pub unplaced: Vec<UnplacedPatient>,
    /// If there are more patients, give this to go on.
    pub next: Option<Position>,
}

#[derive(Serialize, Deserialize, ToSchema)]
pub(crate) struct UnplacedPatient {
    pub source: String,
    pub subject: String,
    pub why: String,
}

pub(crate) async fn unplaced(handle: &Handle, source: String, from: Position) -> Result<Unplaced, Problem> {
    on_routing_threads(handle, find(handle.clone(), source, from)).await
}

async fn find(handle: Handle, name: String, mut position: Position) -> Result<Unplaced, Problem> {
    let (snapshot, begun, mut found) = (handle.snapshot(), Instant::now(), Unplaced::default());
    let config = &snapshot.config;
    let Some(source) = config.sources.get(&name).and_then(Source::with_rules) else { return Ok(found) };
    let mut plans = Vec::new();
    for site in config.sites.keys().filter(|site| config.routes[*site].sources.contains(&name)) {
        let plan = snapshot
            .plans
            .get(site)
            .ok_or_else(|| anyhow!("the plugins of site \"{site}\" are not loaded"))?;
        plans.push(plan);
    }
    let index = Index::new(plans.iter().map(|plan| plan.selectors.clone()).collect());
    let mut routers = Vec::from_iter(plans.into_iter().map(Router::for_trial));
    let (mut census, has_patients) = (Census::open(&name, source).await?, source.capture.may_raise(PATIENT));
    loop {
        let (subjects, is_last) = census.subjects(&handle.journal, &mut position).await?;
        for event in subjects.into_iter().filter(|event| !has_patients || event.kind == PATIENT) {
            if handle.journal.is_marked(std::slice::from_ref(&event)) {
                continue;
            }
            found.patients += 1;
            if !has_site(&event, &index, &mut routers).await? {
                found.unplaced.push(UnplacedPatient {
                    source: name.clone(),
                    why: why(&event),
                    subject: event.uuid,
                });
            }
        }
        if is_last || begun.elapsed() > LONGEST_RUN || found.unplaced.len() >= MOST_FOUND {
            census.close().await;
            return Ok(Unplaced { next: (!is_last).then_some(position), ..found });
        }
    }
}

async fn has_site(event: &Event, index: &Index, routers: &mut [Router]) -> Result<bool> {
    let mut likely = Vec::new();
    index.for_each_route(event, |place| likely.push(place));
    for place in likely {
        if routers[place].keeps(event).await.map_err(anyhow::Error::msg)? {
            return Ok(true);
        }
    }
    Ok(false)
}

fn why(event: &Event) -> String {
    let address = match event.attribute("catchment") {
        Some(address) => format!("no site takes the address {}", cut(address, 300)),
        None => "no address".into(),
    };
    let names = event.attribute("locations").into_iter().flat_map(|all| all.split('|'));
    let locations = match listed(names.filter(|name| !name.is_empty() && !is_uuid(name))) {
        none if none.is_empty() => "not registered or seen at any location".into(),
        names => format!("no site has the locations {}", cut(&names, 500)),
    };
    format!("{address}; {locations}")
}
