//! Raises what follows when a subject moves to other routes, or a record to another subject.

use std::collections::HashMap;

use anyhow::Result;
use indexmap::IndexMap;

use super::lookups::{Moved, set};
use super::rules::PARENT_UUID;
use super::variants;
use super::walk::{children_of, own_records};
use crate::model::{Event, FormerAnswers};
use crate::sources::sql::connection::Connection;
use crate::sources::sql::layout::Layout;
use crate::sources::sql::recorder::Recorder;
use crate::sources::sql::row::Row;

/// A subject's records are to be sent again.
pub(crate) struct Resend {
    pub subject: String,
    /// This UPDATED for its own record tells the routes that had it.
    pub notice: Event,
    /// With these, the records are only for the routes that gain the subject.
    pub former: Option<FormerAnswers>,
}

/// A record's move to another owner raised this event. It has yet to go through the lookups.
pub(crate) struct Departure {
    kind: String,
    uuid: String,
    /// The former owner had this value in the attribute of this name.
    owner: (String, String),
}

impl Departure {
    pub fn of(event: &Event) -> Option<Self> {
        let mut names = event.attributes.iter().filter(|_| event.action == "DELETED");
        let name = names.find_map(|(name, _)| variants::owner_in(name))?;
        let owner = (name.to_owned(), event.value(name)?.to_owned());
        Some(Self { kind: event.kind.to_string(), uuid: event.uuid.clone(), owner })
    }
}

/// Gives an event its former answers, and takes away those that it did not have.
pub(super) fn as_formerly(event: &Event, former: &FormerAnswers) -> Event {
    let mut then = Event { unless: Vec::new(), ..event.clone() };
    for (name, value) in former {
        match value {
            Some(value) => set(&mut then, name, value),
            None => then.attributes.retain(|(own, _)| own != name),
        }
    }
    then
}

impl Moved<'_> {
    fn answers(&self, answer: &[(String, String)]) -> FormerAnswers {
        let value =
            |name: &String| answer.iter().find(|(own, _)| own == name).map(|(_, value)| value.clone());
        self.checked.columns.iter().map(|name| (name.clone(), value(name))).collect()
    }

    fn add_previous(&self, event: &mut Event) {
        self.before.iter().for_each(|(name, value)| set(event, &format!("previous-{name}"), value));
    }
}

/// A route that loses a subject because a visit is voided, say, must hear of that visit too.
pub(crate) fn tell_former_routes(
    events: &mut [Result<Event, String>],
    moved: &IndexMap<String, Vec<Moved<'_>>>,
) {
    let is_removal = |event: &&mut Event| matches!(event.action.as_str(), "DELETED" | "VOIDED");
    for event in events.iter_mut().flatten().filter(is_removal) {
        let changes = event.subject.as_ref().and_then(|subject| moved.get(subject)).into_iter().flatten();
        changes
            .filter(|change| change.checked.lookup.only_news)
            .for_each(|change| change.add_previous(event));
    }
}

impl<'a> Recorder<'a> {
    pub async fn resends(
        &self,
        db: &mut Connection,
        layout: &Layout,
        moved: IndexMap<String, Vec<Moved<'a>>>,
    ) -> Result<Vec<Resend>> {
        let subjects: Vec<&str> = moved.keys().map(String::as_str).collect();
        let records = own_records(db, layout, &self.schema.tables, &subjects).await?;
        let rows: Vec<&Row> =
            subjects.iter().filter_map(|subject| records.get(*subject)).map(|(_, row)| row).collect();
        // These answers are not kept: if the subject has moved again, that change has a row of its own.
        let (events, again) = self.look_up(db, layout, &rows, false).await?;
        let resending = || self.schema.lookups.iter().filter(|checked| checked.lookup.resend);
        let mut resends = Vec::new();
        for mut notice in events.into_iter().flatten() {
            let subject = notice.subject.get_or_insert_with(|| notice.uuid.clone()).clone();
            let changes = moved.get(&subject).map(Vec::as_slice).unwrap_or_default();
            if !changes.iter().all(|change| change.checked.lookup.only_news) {
                for change in changes {
                    change.now.iter().for_each(|(name, value)| set(&mut notice, name, value));
                    change.add_previous(&mut notice);
                }
                resends.push(Resend { subject, notice, former: None });
                continue;
            }
            let undone = again.moved.get(&subject).into_iter().flatten().chain(changes);
            let mut then =
                as_formerly(&notice, &undone.flat_map(|change| change.answers(&change.before)).collect());
            let names = resending().flat_map(|checked| &checked.columns);
            let former = names.map(|name| (name.clone(), then.attribute(name).map(String::from))).collect();
            then.unless.push(
                as_formerly(
                    &notice,
                    &changes.iter().flat_map(|change| change.answers(&change.now)).collect(),
                )
                .into(),
            );
            resends.push(Resend { subject, notice: then, former: Some(former) });
        }
        Ok(resends)
    }

    /// A record's parts in other tables go with it, though no row of theirs has changed.
    pub async fn parts_of(
        &self,
        db: &mut Connection,
        layout: &Layout,
        departures: &[Departure],
    ) -> Result<Vec<Event>> {
        let mut parts = Vec::new();
        for table in &self.schema.tables {
            let Some(parent) = table.rule.parent.as_ref().and_then(|parent| self.schema.table(&parent.table))
            else {
                continue;
            };
            let of_parent = departures.iter().filter(|departure| departure.kind == parent.rule.kind);
            let owners: HashMap<&str, _> =
                of_parent.map(|moved| (moved.uuid.as_str(), &moved.owner)).collect();
            let rows =
                children_of(db, layout, table, parent, &Vec::from_iter(owners.keys().copied())).await?;
            for (parent_uuid, row) in rows {
                let Ok(mut event) = row.event(layout, self.name(), &self.source.db.time_zone) else {
                    continue;
                };
                if let Some((name, value)) = parent_uuid.and_then(|uuid| owners.get(uuid.as_str())) {
                    event.attributes.push((variants::mark(1, name), value.clone()));
                    parts.push(Ok(event));
                }
            }
        }
        self.complete(db, &mut parts, false).await?;
        Ok(parts
            .into_iter()
            .flatten()
            .filter(|part| part.attribute(PARENT_UUID).is_some() && !part.uuid.is_empty())
            .collect())
    }
}
