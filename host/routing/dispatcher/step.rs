//! Moves one wave of routes over the next events.

use std::collections::HashSet;
use std::pin::pin;
use std::time::{Duration, Instant};

use anyhow::Result;
use futures_util::FutureExt;
use indexmap::IndexMap;

use super::index::Index;
use super::members::{MOST_ROUTES_AT_ONCE, Member, Members, Pending};
use crate::journal::{Events, Journal};
use crate::model::limits::{BATCH_BYTES, BATCH_ITEMS};
use crate::model::{Event, Seq};

/// A step ends early once this many groups are handed to routes, so that it stays short.
const MOST_CALLS: usize = 16 * 1024;
const LONGEST_STRIDE: i64 = 12 * BATCH_ITEMS as i64;
/// A route that takes longer than this for its share of a step goes on at its own pace.
const LONGEST_SHARE: Duration = Duration::from_millis(20);
/// Once so many routes have been slow in one step, the rest probably are too, and are not waited for.
const MOST_SLOW_ROUTES: usize = 5;
/// Each step has one event that a selector leaves out shown to its filter, and one more for so many events.
const EVENTS_PER_SAMPLE: usize = 64;

impl Members {
    /// Moves the routes that stand at `from`. Returns true if there was anything to route.
    pub async fn step(&mut self, from: Seq) -> bool {
        let wave = Vec::from_iter(
            (0..self.all.len())
                .filter(|place| !self.all[*place].is_leaving && self.all[*place].run.cursor == from),
        );
        let Some(journal) = wave.first().map(|place| self.all[*place].run.journal.clone()) else {
            return false;
        };
        let Ok(slice) = self.read(&journal, from, &wave).await else {
            // Each route meets the error again by itself, if it concerns one of its own sources.
            wave.iter().for_each(|place| self.all[*place].leave(&mut self.pending));
            return true;
        };
        if slice.end == from {
            return false;
        }
        let end = self.cursors().filter(|cursor| *cursor > from).fold(slice.end, Seq::min);
        let mut groups = slice.groups();
        groups.retain(|group| last_seq(group) <= end && !journal.is_erased(group));
        self.sample(&wave, &groups);
        self.last_stride = self.route(&wave, &groups, end).0 - from.0;
        true
    }

    /// Many routes in a backlog take several batches at once. Each instance then has several events in a
    /// row, which costs far less than turning to another instance for each event.
    async fn read(&mut self, journal: &Journal, from: Seq, wave: &[usize]) -> Result<Events> {
        let mut sources = Vec::<String>::new();
        for source in wave.iter().flat_map(|place| &self.all[*place].run.route.sources) {
            sources.extend((!sources.contains(source)).then(|| source.clone()));
        }
        let sources = &sources;
        let most =
            if wave.len() > MOST_ROUTES_AT_ONCE { LONGEST_STRIDE.min(2 * self.last_stride) } else { 0 };
        let mut slice = journal.events_for_route(from, sources).await?;
        while slice.end > from && slice.end.0 - from.0 < most && slice.bytes < BATCH_BYTES {
            if !slice.extend(journal.events_for_route(slice.end, sources).await?) {
                break;
            }
        }
        Ok(slice)
    }

    fn sample(&mut self, wave: &[usize], groups: &[&[Event]]) {
        for _ in 0..groups.len().div_ceil(EVENTS_PER_SAMPLE) {
            self.samples_taken += 1;
            let member = &mut self.all[wave[self.samples_taken % wave.len()]];
            let group = groups[rand::random_range(..groups.len())];
            let event = &group[rand::random_range(..group.len())];
            if !member.is_leaving && !event.is_tombstone() && member.run.route.sources.contains(&event.source)
            {
                let is_slow = member.run.catches_a_lie(event).now_or_never().is_none();
                if is_slow {
                    member.leave(&mut self.pending);
                }
            }
        }
        // The index is out of date for a route that has given up a selector, so that route joins afresh.
        for member in &mut self.all {
            member.run.drop_liars();
            if member.run.pending.has_new_state {
                member.leave(&mut self.pending);
            }
        }
    }

    /// Returns how far the step has got, which is `end` at most.
    fn route(&mut self, wave: &[usize], groups: &[&[Event]], end: Seq) -> Seq {
        let (shares, count) = self.share_out(wave, groups);
        let end = if count < groups.len() { last_seq(groups[count - 1]) } else { end };
        let (groups, mut slow_routes) = (&groups[..count], 0);
        let kinds = Kinds::of(groups);
        self.pending.since.get_or_insert_with(Instant::now);
        for place in wave {
            let (member, share) = (&mut self.all[*place], shares[*place].as_slice());
            if member.is_leaving {
                continue;
            } else if !share.is_empty() && slow_routes >= MOST_SLOW_ROUTES {
                member.leave(&mut self.pending);
                continue;
            }
            let (taken, was_slow) = member.take_share(groups, share, &mut self.pending);
            slow_routes += usize::from(was_slow);
            if taken == share.len() && !member.is_leaving {
                kinds.pass_others(member, share);
                member.run.move_to(end);
            } else if let Some(last) = share[..taken].last() {
                Kinds::of(&groups[..=*last]).pass_others(member, &share[..taken]);
            }
        }
        end
    }

    /// Lists for each member the places of the groups that it must see. It may stop before the last group,
    /// and returns how many it has shared out.
    fn share_out(&mut self, wave: &[usize], groups: &[&[Event]]) -> (Vec<Vec<usize>>, usize) {
        let all = &self.all;
        let index = self.index.get_or_insert_with(|| {
            Index::new(all.iter().map(|member| member.run.selection.selectors().cloned().collect()).collect())
        });
        let (mut shares, mut is_in_wave, mut calls) =
            (vec![Vec::new(); all.len()], vec![false; all.len()], 0);
        wave.iter().for_each(|place| is_in_wave[*place] = true);
        for (number, group) in groups.iter().enumerate() {
            if calls >= MOST_CALLS {
                return (shares, number);
            }
            let mut hand_to = |place: usize| {
                let is_new = shares[place].last() != Some(&number);
                if is_new && is_in_wave[place] && all[place].run.route.sources.contains(&group[0].source) {
                    shares[place].push(number);
                    calls += 1;
                }
            };
            if group[0].is_tombstone() {
                let has_it: HashSet<&str> = group[0].published_on.iter().map(String::as_str).collect();
                wave.iter()
                    .filter(|place| !has_it.contains(all[**place].run.name()))
                    .for_each(|place| hand_to(*place));
            } else {
                group.iter().for_each(|event| index.for_each_route(event, &mut hand_to));
            }
        }
        (shares, groups.len())
    }
}

impl Member {
    /// Routes the groups at the places in `share`, for as long as that goes well and there is room for the
    /// results. Returns how many it has taken, and whether it was slow.
    fn take_share(&mut self, groups: &[&[Event]], share: &[usize], pending: &mut Pending) -> (usize, bool) {
        let mut begun = None;
        for (taken, place) in share.iter().enumerate() {
            if pending.is_full() {
                return (taken, false);
            }
            let own = &self.run.pending;
            let (had_results, entries, bytes) = (own.has_results(), own.publication.entries.len(), own.bytes);
            let is_overdue = begun.get_or_insert_with(Instant::now).elapsed() > LONGEST_SHARE;
            // The index has asked one of the route's selectors, and about one of the group's events.
            let group = groups[*place];
            let is_selected = group.len() == 1 && self.run.selection.selectors().count() <= 1;
            // A call that does not end in its first turn is given up, and made again at the route's own pace.
            let result =
                if is_overdue { None } else { pin!(self.run.take(group, is_selected)).now_or_never() };
            let Some(Ok(_)) = result else {
                self.leave(pending);
                return (taken, result.is_none());
            };
            let own = &self.run.pending;
            pending.routes_with_results += usize::from(own.has_results() && !had_results);
            pending.entries += own.publication.entries.len() - entries;
            pending.bytes += own.bytes - bytes;
            if self.run.failures > 0 || own.has_new_state {
                self.leave(pending);
                return (taken + 1, false);
            }
        }
        (share.len(), false)
    }
}

/// Sorts a step's events by all that decides whether a route has a feed for them. A route then counts the
/// events that it was spared with one look for each kind.
struct Kinds<'a> {
    /// Each kind has its last event, and its number of events.
    all: Vec<(&'a Event, u64)>,
    /// The kinds of each group's events are in the range of `of_events` that starts at its place in `starts`.
    of_events: Vec<usize>,
    starts: Vec<usize>,
}

impl<'a> Kinds<'a> {
    fn of(groups: &[&'a [Event]]) -> Self {
        let (mut all, mut of_events, mut starts) = (IndexMap::new(), Vec::new(), vec![0]);
        for group in groups {
            for event in group.iter().filter(|_| !group[0].is_tombstone()) {
                let kind = all.entry((&event.source, &event.kind, event.from_feed.is_some()));
                of_events.push(kind.index());
                let (last, count) = kind.or_insert((event, 0));
                (*last, *count) = (event, *count + 1);
            }
            starts.push(of_events.len());
        }
        Self { all: all.into_values().collect(), of_events, starts }
    }

    /// Has the route count the events of all groups but those in its share.
    fn pass_others(&self, Member { run, .. }: &mut Member, share: &[usize]) {
        let mut taken = vec![0; if share.is_empty() { 0 } else { self.all.len() }];
        let in_share =
            share.iter().flat_map(|place| &self.of_events[self.starts[*place]..self.starts[place + 1]]);
        in_share.for_each(|kind| taken[*kind] += 1);
        for (kind, (last, count)) in self.all.iter().enumerate() {
            let spared = count - taken.get(kind).unwrap_or(&0);
            if spared > 0 && run.route.sources.contains(&last.source) {
                run.pass(last, spared);
            }
        }
    }
}

fn last_seq(group: &[Event]) -> Seq {
    group[group.len() - 1].seq
}
