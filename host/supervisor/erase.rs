//! Erases a subject when an admin asks for it, with no row in any outbox.

use std::collections::HashSet;
use std::time::Duration;

use serde_json::json;
use tokio::time::{Instant, sleep};
use uuid::Uuid;

use super::Handle;
use crate::formats::ferroehr::Domain;
use crate::formats::problem::Problem;
use crate::model::{ERASED, Envelope, Event, StageKind, Time, ids};
use crate::sources::{Source, tombstones};

/// Rows that were written before an erasure, and are read after it, would count as new data.
const WAIT_FOR_OUTBOXES: Duration = Duration::from_secs(5);
const ASK_EVERY: Duration = Duration::from_millis(20);
const DEPTH_LAG: Duration = Duration::from_millis(500);
/// FerroEHR tells of the erasure of these in its domain `party`.
const PARTIES: [&str; 6] = ["PERSON", "ORGANISATION", "GROUP", "AGENT", "ROLE", "PARTY_RELATIONSHIP"];

impl Handle {
    /// Records a tombstone in each of the sources. A route that has several of them gets one. `kind` is that of the
    /// subject's own record, if it is known.
    pub async fn erase(&self, id: &str, kind: Option<&str>, sources: &[String]) -> Result<(), Problem> {
        let (config, mut told) = (self.snapshot().config.clone(), HashSet::new());
        let mut write = self.journal.write().await?;
        for (name, source) in config.sources.iter().filter(|(name, _)| sources.contains(name)) {
            let (new, seen): (Vec<_>, Vec<_>) =
                config.subscribers(name).partition(|own| told.insert(own.route.clone()));
            let mut tombstone = Event {
                id: Uuid::now_v7(),
                source: name.into(),
                kind: kind.unwrap_or("Patient").into(),
                action: ERASED.into(),
                uuid: id.into(),
                subject: Some(id.into()),
                time: Time::now(),
                published_on: seen.into_iter().map(|own| own.route).collect(),
                ..Event::default()
            };
            if matches!(source, Source::Ferroehr(_)) && ids::is_uuid(id) {
                let party = kind.filter(|kind| PARTIES.contains(kind));
                (tombstone.kind, tombstone.envelope) =
                    (party.unwrap_or("EHR").into(), Some(envelope(&ids::fold(id), party)));
            }
            tombstones::record(&self.journal, &mut write, tombstone, &new).await?;
        }
        Ok(write.commit().await?)
    }

    /// Gives the sources a moment to take what their outboxes hold now, and names those that have not.
    pub async fn wait_for_outboxes(&self, sources: &[String]) -> Vec<String> {
        let (begun, snapshot) = (Instant::now(), self.snapshot());
        let mut waiting = sources.to_vec();
        loop {
            // A depth may have been counted a moment before it is given.
            let depths =
                if begun.elapsed() > DEPTH_LAG { snapshot.depths().await } else { Default::default() };
            let is_drained = |name: &String| {
                let activity =
                    snapshot.monitors.get(&StageKind::Source.named(name)).map(|own| own.activity());
                activity.and_then(|own| own.found_empty_at).is_some_and(|at| at > begun.into_std())
                    || depths.get(name) == Some(&0)
                    || !matches!(snapshot.config.sources.get(name), Some(Source::Sql(_)))
            };
            waiting.retain(|name| !is_drained(name));
            if waiting.is_empty() || begun.elapsed() > WAIT_FOR_OUTBOXES {
                return waiting;
            }
            sleep(ASK_EVERY).await;
        }
    }
}

/// Writes the tombstone as FerroEHR would, for the consumers of its format.
fn envelope(id: &str, party: Option<&str>) -> Envelope {
    let (domain, json) = match party {
        None => (
            Domain::Clinical,
            json!({"event": "erase", "ehr_id": id, "versions": [{"kind": "EHR", "change_type": "erase"}]}),
        ),
        Some(kind) => {
            let version = json!({"vo_id": id, "kind": kind, "change_type": "erase"});
            (Domain::Party, json!({"event": "erase", "ehr_id": null, "vo_id": id, "versions": [version]}))
        }
    };
    Envelope { partition: domain.as_str().into(), json: json.to_string() }
}
