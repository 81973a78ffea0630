//! Moves one wave of routes over the next events.

use std::collections::HashSet;
use std::pin::pin;
use std::time::{Duration, Instant};

use anyhow::Result;
use futures_util::FutureExt;

use super::kinds::Kinds;
use super::members::{MOST_ROUTES_AT_ONCE, Member, Members, Pending, Survey};
use crate::journal::{Events, Journal};
use crate::model::limits::{BATCH_BYTES, BATCH_ITEMS};
use crate::model::{Event, Seq};
use crate::plugins::time_on_this_thread;
use crate::routing::route_run::SLOW_CALL;

/// A step ends early once this many groups are handed to routes, so that it stays short.
const MOST_CALLS: usize = 16 * 1024;
const LONGEST_STRIDE: i64 = 16 * BATCH_ITEMS as i64;
/// A route that computes for longer than this in one step goes on at its own pace, as does one with slow calls.
const LONGEST_SHARE: Duration = Duration::from_millis(20);
/// A route's first call in a step may have to make its instance.
pub(super) const FIRST_CALL: Duration = Duration::from_millis(3);
/// Once so many routes have been slow in one step, others with the same plugins are not waited for.
const MOST_SLOW_ROUTES: usize = 5;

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
        self.sample(from, &groups);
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

    /// Returns how far the step has got, which is `end` at most.
    fn route(&mut self, wave: &[usize], groups: &[&[Event]], end: Seq) -> Seq {
        let (shares, count) = self.share_out(wave, groups);
        let end = if count < groups.len() { last_seq(groups[count - 1]) } else { end };
        let (groups, mut slow_routes) = (&groups[..count], Vec::<usize>::new());
        let kinds = Kinds::of(groups);
        self.pending.since.get_or_insert_with(Instant::now);
        // If there is no room for all results, the routes that keep the most are the ones to fall behind.
        let mut wave = wave.to_vec();
        wave.sort_by_key(|place| shares[*place].len().checked_ilog2());
        for place in &wave {
            let (share, router) = (shares[*place].as_slice(), &self.all[*place].run.router);
            let alike =
                slow_routes.iter().filter(|slow| self.all[**slow].run.router.has_same_modules(router));
            let is_likely_slow = !share.is_empty() && alike.count() >= MOST_SLOW_ROUTES;
            let member = &mut self.all[*place];
            if member.is_leaving {
                continue;
            } else if is_likely_slow {
                member.leave(&mut self.pending);
                continue;
            }
            let (taken, was_slow) = member.take_share(groups, share, &mut self.pending);
            slow_routes.extend(was_slow.then_some(*place));
            if taken == share.len() && !member.is_leaving {
                kinds.pass_others(&mut member.run, share);
                member.run.move_to(end);
            } else if let Some(last) = share[..taken].last() {
                Kinds::of(&groups[..=*last]).pass_others(&mut member.run, &share[..taken]);
            }
        }
        end
    }

    /// Lists for each member the places of the groups that it must see. It may stop before the last group,
    /// and returns how many it has shared out.
    fn share_out(&mut self, wave: &[usize], groups: &[&[Event]]) -> (Vec<Vec<usize>>, usize) {
        let (all, index) = (&self.all, &self.survey.get_or_insert_with(|| Survey::of(&self.all)).index);
        let (mut shares, mut is_in_wave, mut calls) =
            (vec![Vec::new(); all.len()], vec![false; all.len()], 0);
        wave.iter().for_each(|place| is_in_wave[*place] = true);
        for (number, group) in groups.iter().enumerate() {
            if calls >= MOST_CALLS {
                return (shares, number);
            }
            let mut hand_to = |place: usize| {
                let is_new = shares[place].last() != Some(&number);
                let run = &all[place].run;
                if is_new && is_in_wave[place] && run.route.takes(&group[0]) && group[0].is_for(run.name()) {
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
                for event in group.iter().filter(|event| !event.owed_to.is_empty()) {
                    wave.iter()
                        .filter(|place| event.is_owed_to(all[**place].run.name()))
                        .for_each(|place| hand_to(*place));
                }
            }
        }
        (shares, groups.len())
    }
}

impl Member {
    /// Routes the groups at the places in `share`, for as long as that goes well and there is room for the
    /// results. Returns how many it has taken, and whether it was slow.
    fn take_share(&mut self, groups: &[&[Event]], share: &[usize], pending: &mut Pending) -> (usize, bool) {
        if share.is_empty() {
            return (0, false);
        }
        self.run.pending.publication.entries.reserve(share.len().min(BATCH_ITEMS));
        let (begun, computed_before) = (Instant::now(), time_on_this_thread());
        for (taken, place) in share.iter().enumerate() {
            if pending.is_full() {
                return (taken, false);
            }
            let own = &self.run.pending;
            let (had_results, entries, bytes) = (own.has_results(), own.publication.entries.len(), own.bytes);
            // The index has asked one of the route's selectors, and about one of the group's events.
            let group = groups[*place];
            let is_selected = group.len() == 1 && self.run.selection.selectors().count() <= 1;
            // A call that does not end in its first turn is given up, and made again at the route's own pace.
            let result = pin!(self.run.take(group, is_selected)).now_or_never();
            let Some(Ok(_)) = result else {
                self.leave(pending);
                return (taken, result.is_none());
            };
            let own = &self.run.pending;
            pending.routes_with_results += usize::from(own.has_results() && !had_results);
            pending.entries += own.publication.entries.len() - entries;
            pending.bytes += own.bytes - bytes;
            // A wait for a core does not count against the route.
            let allowed = LONGEST_SHARE.min(FIRST_CALL + SLOW_CALL * taken as u32);
            let is_slow = begun.elapsed() > allowed && time_on_this_thread() - computed_before > allowed;
            if is_slow || self.run.failures > 0 || !own.wrong_selectors.is_empty() {
                self.leave(pending);
                return (taken + 1, is_slow);
            }
        }
        (share.len(), false)
    }
}

fn last_seq(group: &[Event]) -> Seq {
    group[group.len() - 1].seq
}
