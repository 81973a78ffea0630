//! Answers a site's calls. All that must last is in the databases, so any node of a cluster can answer any call.

use std::collections::HashMap;
use std::sync::{Arc, Weak};
use std::time::Duration;

use anyhow::Result;
use axum::http::StatusCode;
use parking_lot::Mutex;
use serde::Deserialize;
use tokio::sync::OwnedSemaphorePermit;
use tokio::time::{Instant, sleep, sleep_until};

use super::child::{GATHER, MOST_ROOM};
use super::exchange::{Filters, Interest, Peer, Side, TwoChildren, is_news, now_millis};
use super::link::LONGEST_WAIT;
use super::store::{Known, Store};
use super::wire::{self, Call, Greeting, Message, Reply, Request, VERSION};
use crate::formats::problem::Problem;
use crate::journal::{Journal, Signal};
use crate::model::status::Activity;
use crate::model::text::causes;
use crate::model::{Monitor, StageKind, State};
use crate::routing::Plan;

/// A greeting is kept in memory, so it may name only so many columns.
const MOST_COLUMNS: usize = 20_000;
/// A long poll looks this often whether its site's route or token has changed.
const LOOK_AT_CONFIG: Duration = Duration::from_millis(500);

/// A refused child tries again sooner than this.
const SHOW_REFUSAL: Duration = Duration::from_secs(10);

/// This is what a node remembers of the sites that have called it.
#[derive(Default)]
pub(crate) struct Sites {
    by_name: Mutex<HashMap<String, Arc<Site>>>,
    /// Most sites have the same tables, and share one greeting.
    greetings: Mutex<HashMap<i64, Weak<Greeting>>>,
}

struct Site {
    monitor: Monitor,
    greeting: Mutex<Option<(i64, Arc<Greeting>)>>,
    refused_at: Mutex<Option<Instant>>,
    /// Whoever holds this has the site's turn.
    interest: tokio::sync::Mutex<Interest>,
}

/// A visit is one call of a site that may sync, whose route is not paused.
pub(crate) struct Visit<'a> {
    pub name: &'a str,
    pub sites: &'a Sites,
    pub store: Arc<Store>,
    pub journal: &'a Journal,
    pub plan: &'a Plan,
    pub threads: &'a tokio::runtime::Handle,
    /// This says whether all of the above still holds.
    pub is_in_force: &'a (dyn Fn() -> bool + Sync),
}

impl Sites {
    pub fn activity(&self, name: &str) -> Option<Activity> {
        self.by_name.lock().get(name).map(|site| site.monitor.activity())
    }

    fn named(&self, name: &str) -> Arc<Site> {
        let new = || {
            let monitor = Monitor::new(StageKind::Sync.named(name));
            monitor.set(State::Active, None);
            Arc::new(Site {
                monitor,
                greeting: Mutex::default(),
                refused_at: Mutex::default(),
                interest: Default::default(),
            })
        };
        self.by_name.lock().entry(name.into()).or_insert_with(new).clone()
    }

    fn share(&self, greeting: Greeting) -> (i64, Arc<Greeting>) {
        let (mut all, digest) = (self.greetings.lock(), greeting.digest());
        all.retain(|_, known| known.strong_count() > 0);
        let known = all.get(&digest).and_then(Weak::upgrade).filter(|known| **known == greeting);
        let shared = known.unwrap_or_else(|| greeting.into());
        all.insert(digest, Arc::downgrade(&shared));
        (digest, shared)
    }
}

fn read_request(packed: &[u8]) -> Result<Request> {
    #[derive(Deserialize)]
    struct Versioned {
        version: u32,
    }
    let json = wire::unpack(packed)?;
    let request: Result<Request> = wire::parse(&json);
    let version = request
        .as_ref()
        .map(|request| request.version)
        .or_else(|_| wire::parse(&json).map(|Versioned { version }| version))?;
    let older = if version < VERSION { "child" } else { "parent" };
    anyhow::ensure!(
        version == VERSION,
        "it is of version {version}, and the parent speaks {VERSION}: upgrade the {older}'s feedweir"
    );
    let request = request?;
    let columns: usize =
        request.greeting.iter().flat_map(|own| &own.tables).map(|(_, all)| all.len() + 1).sum();
    anyhow::ensure!(columns <= MOST_COLUMNS, "its greeting names more than {MOST_COLUMNS} columns");
    Ok(request)
}

impl Visit<'_> {
    /// Takes a packed request, and gives the packed reply.
    pub async fn answer(&self, packed: &[u8]) -> Result<Vec<u8>, Problem> {
        let site = self.sites.named(self.name);
        let answered = self.answer_site(&site, packed).await;
        match &answered {
            // A child that is refused greets the parent before each try, and another child may be served meanwhile.
            Ok(_) if site.refused_at.lock().is_some_and(|at| at.elapsed() < SHOW_REFUSAL) => {}
            Ok(_) => site.monitor.set(State::Active, None),
            Err(Problem { status, detail }) => {
                *site.refused_at.lock() = (*status == StatusCode::CONFLICT).then(Instant::now);
                site.monitor.set(State::Retrying, Some(detail.clone()));
            }
        }
        // The parent's own faults may name its tables and its other patients.
        answered.map_err(|problem| match problem.status {
            StatusCode::SERVICE_UNAVAILABLE => {
                Problem::new(problem.status, "it has a fault, which its `feedweir status` names")
            }
            _ => problem,
        })
    }

    async fn answer_site(&self, site: &Site, packed: &[u8]) -> Result<Vec<u8>, Problem> {
        let unreadable =
            |error| Problem::bad_request(format!("the request cannot be read: {}", causes(&error)));
        let fault = |error: anyhow::Error| {
            let is_childs = error.is::<TwoChildren>();
            Problem::new(
                if is_childs { StatusCode::CONFLICT } else { StatusCode::SERVICE_UNAVAILABLE },
                causes(&error),
            )
        };
        let Request { greetings, greeting, call, .. } = read_request(packed).map_err(unreadable)?;
        let ours = self.store.known().await.map_err(fault)?;
        if let Some(greeting) = greeting {
            *site.greeting.lock() = Some(self.sites.share(greeting));
        }
        let theirs = site.greeting.lock().clone().filter(|(digest, _)| *digest == greetings[0]);
        if let Some(why) = theirs.as_ref().and_then(|(_, theirs)| ours.greeting.refusal_of(theirs)) {
            return Err(Problem::new(StatusCode::CONFLICT, why));
        }
        let reply = match theirs.filter(|_| greetings[1] == ours.digest) {
            Some((_, theirs)) => self.reply(site, &ours, &theirs, call).await.map_err(fault)?,
            None => Reply::Greeting((*ours.greeting).clone()),
        };
        if !matches!(reply, Reply::News(_)) && !(self.is_in_force)() {
            return Err(Problem::new(StatusCode::LOCKED, "the site's route has just been changed or paused"));
        }
        wire::pack(&reply).map_err(fault)
    }

    async fn peer(
        &self,
        site: &Site,
        ours: &Known,
        theirs: &Arc<Greeting>,
    ) -> Result<(Peer, OwnedSemaphorePermit)> {
        let (db, permit) = self.store.borrow(ours).await?;
        let side = Side::Parent(Filters::new(self.plan.clone(), self.threads.clone()).into());
        Ok((Peer::new(db, self.journal, &site.monitor, side, theirs.clone()), permit))
    }

    async fn reply(&self, site: &Site, ours: &Known, theirs: &Arc<Greeting>, call: Call) -> Result<Reply> {
        if matches!(call, Call::Wait) {
            return self.wait(site, ours, theirs).await.map(Reply::News);
        }
        // A site has one call worked on at a time, so it cannot take all the connections.
        let mut interest = site.interest.lock().await;
        let (mut peer, _permit) = self.peer(site, ours, theirs).await?;
        let reply = match call {
            Call::Turn { message, room } => {
                turn(&mut peer, message, room, &mut interest).await.map(Reply::Turn)
            }
            Call::Counters(counters) => peer.close_counters(&counters).await.map(Reply::Counters),
            Call::List { table, after } => {
                peer.list(&table, after).await.map(|(rows, next)| Reply::List { rows, next })
            }
            Call::Sums(patients) => peer.sums(patients).await.map(Reply::Sums),
            Call::Hashes(patient) => peer.hashes(patient).await.map(Reply::Hashes),
            Call::Show { table, key } => peer.show(&table, &key).await.map(Reply::Show),
            Call::Wait => Ok(Reply::News(true)),
        };
        self.store.give_back(peer.db, reply).await
    }

    /// Returns true once a turn would do something. It holds no connection, and runs no plugin.
    async fn wait(&self, site: &Site, ours: &Known, theirs: &Arc<Greeting>) -> Result<bool> {
        let (journal, stage, deadline) = (self.journal, &site.monitor.stage, Instant::now() + LONGEST_WAIT);
        let [mut events, mut retries, mut marks] =
            [Signal::Events, Signal::Retries, Signal::Marks].map(|own| journal.watch(own));
        let (state, has_work) = {
            let mut interest = site.interest.lock().await;
            let (mut peer, _permit) = self.peer(site, ours, theirs).await?;
            let loaded = async { peer.load(false).await.and(peer.renew(&mut interest).await) }.await;
            let has_work = peer.state.has_work()
                || peer.state.walked_under != peer.conditions()
                || peer.state.epoch != journal.epoch().await?;
            self.store.give_back(peer.db, loaded).await?;
            (peer.state, has_work)
        };
        let (mut cursor, source) = (state.events, [ours.catalogue.describer.name.clone()]);
        let timed =
            journal.request_due_retries(stage).await?.map(|wait| now_millis() + wait.as_millis() as i64);
        let due = state.next_due().into_iter().chain(timed).min();
        while !has_work && (self.is_in_force)() && due.is_none_or(|due| due > now_millis()) {
            tokio::select! {
                () = sleep_until(deadline) => return Ok(cursor != state.events),
                () = sleep(LOOK_AT_CONFIG) => {}
                _ = marks.changed() => if !journal.lifted_marks(state.lifts).await?.is_empty() {
                    break;
                },
                _ = retries.changed() => if !journal.retries(stage, 1).await?.is_empty() {
                    break;
                },
                _ = events.changed() => {
                    let next = journal.events_for_route(cursor, &source).await?;
                    let interest = site.interest.lock().await;
                    let mut all = next.groups().into_iter().flatten();
                    if all.any(|event| interest.has(&ours.catalogue, event) && is_news(event, self.name, journal)) {
                        drop(interest);
                        sleep(GATHER).await;
                        break;
                    }
                    drop(interest);
                    if std::mem::replace(&mut cursor, next.end) < next.end {
                        events.mark_changed();
                    } else {
                        // With hundreds of sites waiting, each event must not wake them all.
                        sleep(2 * GATHER).await;
                    }
                }
            }
        }
        Ok(true)
    }
}

async fn turn(peer: &mut Peer, message: Message, room: usize, interest: &mut Interest) -> Result<Message> {
    let message = match peer.take(message).await? {
        true => peer.offer(room.clamp(1, MOST_ROOM), interest).await?,
        false => peer.state.message(),
    };
    let state = &peer.state;
    peer.monitor
        .update(|activity| (activity.files, activity.parked_at_peer) = (state.files, state.parked_there));
    Ok(Message { parked: peer.journal.parked_count(&peer.monitor.stage).await?, ..message })
}
