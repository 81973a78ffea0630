//! Publishes tombstones as they are recorded. That is not left to the routes, which may be paused, broken or far behind.

use anyhow::Result;
use uuid::Uuid;

use crate::journal::{Decision, Journal, NewEntries, Numbers, Write};
use crate::model::limits::BATCH_ITEMS;
use crate::model::{Event, Seq, Subscriber, groups, hash};
use crate::publishing::Publication;

/// Each group of tombstones comes with the routes that get it.
pub(super) struct Tombstones(Vec<(Vec<Event>, Vec<Subscriber>)>);

impl Tombstones {
    /// Decides where the tombstones among these events go, and notes in each that the `subscribers` are seen to.
    /// It must come before the events are recorded, since those erase what it goes by.
    pub async fn address(
        journal: &Journal,
        write: &mut Write<'_>,
        events: &mut [Event],
        subscribers: &[Subscriber],
    ) -> Result<Self> {
        for event in events.iter_mut().filter(|event| event.is_tombstone()) {
            event.published_on.extend(subscribers.iter().map(|subscriber| subscriber.route.clone()));
        }
        let all = Vec::from_iter(groups(events).filter(|group| group[0].is_tombstone()));
        let is_own = |subscriber: &Subscriber| journal.has_own_erasures(&subscriber.route);
        let published = match !all.is_empty() && subscribers.iter().any(is_own) {
            true => Some(
                write
                    .published(&Vec::from_iter(all.iter().copied().flatten().map(Event::erased_names)))
                    .await?,
            ),
            false => None,
        };
        let mut places = 0..0;
        let addressed = all.into_iter().map(|group| {
            places = places.end..places.end + group.len();
            let has_had = |own: &Subscriber| {
                places
                    .clone()
                    .any(|place| published.as_ref().is_none_or(|all| all.may_have_been_on(place, &own.route)))
            };
            (group.to_vec(), subscribers.iter().filter(|own| !is_own(own) || has_had(own)).cloned().collect())
        });
        Ok(Self(addressed.collect()))
    }

    pub async fn publish(self, write: &mut Write<'_>) -> Result<()> {
        let mut by_route = indexmap::IndexMap::<&String, (i64, Vec<&[Event]>)>::new();
        for (group, routes) in &self.0 {
            for Subscriber { route, page_size } in routes {
                by_route.entry(route).or_insert((*page_size, Vec::new())).1.push(group);
            }
        }
        let (mut batch, mut count) = (Vec::new(), 0);
        for (route, (page_size, groups)) in by_route {
            let mut publication = Publication::default();
            for group in groups {
                let start = publication.entries.len();
                publication.add_tombstones(group)?;
                publication.entries[start..]
                    .iter_mut()
                    .zip(group)
                    .for_each(|(entry, event)| entry.id = entry_id(event, route));
            }
            count += publication.entries.len();
            batch.push(NewEntries::new(route, page_size, publication.entries, publication.groups));
            if count >= BATCH_ITEMS {
                write.publish(std::mem::take(&mut batch)).await?;
                count = 0;
            }
        }
        write.publish(batch).await?;
        for (tombstones, routes) in self.0 {
            write.note_decision(&Decision::Erase { tombstones, routes }).await?;
        }
        Ok(())
    }
}

/// A tombstone that a restore publishes again has the same id as before. So a consumer that has had it does not take it
/// for a new erasure, which would reach later data too. The id keeps the time that begins its event's.
fn entry_id(tombstone: &Event, route: &str) -> Uuid {
    Uuid::from_u128(tombstone.id.as_u128() ^ u128::from(hash(&[route]).cast_unsigned() >> 32))
}

async fn number(write: &mut Write<'_>, group: &mut [Event]) -> Result<Numbers> {
    let numbers = write.number_events(group.len()).await?;
    group.iter_mut().zip(numbers.first.0..).for_each(|(event, seq)| event.seq = Seq(seq));
    Ok(numbers)
}

/// Records a tombstone that came from no source's own reading.
pub(crate) async fn record(
    journal: &Journal,
    write: &mut Write<'_>,
    tombstone: Event,
    to: &[Subscriber],
) -> Result<()> {
    let (source, mut group) = (tombstone.source.clone(), vec![tombstone]);
    let numbers = number(write, &mut group).await?;
    let addressed = Tombstones::address(journal, write, &mut group, to).await?;
    write.append_events(&source, numbers, group, None).await?;
    addressed.publish(write).await
}

/// Records tombstones that a restore has lost, and publishes them where they went before. They keep their place, and
/// so cover only what came before them.
pub(crate) async fn record_again(
    write: &mut Write<'_>,
    mut group: Vec<Event>,
    routes: Vec<Subscriber>,
) -> Result<()> {
    let Some(source) = group.first().map(|event| event.source.clone()) else { return Ok(()) };
    group.iter_mut().for_each(|event| event.late_from = Some(event.place()));
    let numbers = number(write, &mut group).await?;
    write.append_events(&source, numbers, group.clone(), None).await?;
    Tombstones(vec![(group, routes)]).publish(write).await
}
