//! Knows when each client was last seen and how far it has come. It is kept in memory, and saved with no sync:
//! soon after a client has moved, and every few minutes while it only polls.

mod needed_pages;
mod status;

use std::collections::{BTreeMap, HashMap, HashSet};
use std::time::Duration;

use anyhow::Result;
use jiff::Timestamp;
use parking_lot::{Mutex, RwLock};
use tokio::sync::Notify;

pub(super) use needed_pages::PagesOfSites;

use crate::journal::{ClientRow, Journal, PositionRow};
use crate::model::text::brief;
use crate::model::{FeedPosition, Seq, ServedPage, TokenHash};
use crate::root_config::Config;

/// Changes that come within this time share a write.
const GATHER: Duration = Duration::from_secs(1);
/// A client that only polls calls for a write once its saved visit is this old. Those whose visit is half as
/// old are saved with it, so that all fall into step.
const SAVED_VISIT_MICROS: i64 = 300_000_000;
const LONG_GAP_MICROS: i64 = 7 * 86_400_000_000;
/// Clients choose what they ask for, so these need a bound.
const MOST_FEEDS: usize = 256;
const MOST_UNPUBLISHED: usize = 10;

#[derive(Default)]
pub(crate) struct Visits {
    known: Mutex<Known>,
    revoked: RwLock<HashSet<TokenHash>>,
    has_news: Notify,
}

/// Times are microseconds since 1970.
#[derive(Default)]
struct Known {
    clients: HashMap<String, Visitor>,
    /// Each route has the categories that it does not publish and that a client, or anyone, last asked for then.
    unpublished: HashMap<String, BTreeMap<(Option<String>, String), i64>>,
    /// Each route's feeds had these counts when its last entry had this `seq`.
    counts: HashMap<String, (Seq, HashMap<String, i64>)>,
    /// What the journal had saved by this time has been taken in.
    read_until: i64,
}

#[derive(Default)]
struct Visitor {
    known_since: i64,
    last_seen: Option<i64>,
    steady_since: Option<i64>,
    tokens: Vec<TokenHash>,
    /// The journal has this visit.
    saved_visit: Option<i64>,
    is_unsaved: bool,
    /// The keys are routes, and then folded categories.
    feeds: HashMap<String, HashMap<String, InFeed>>,
}

struct InFeed {
    position: FeedPosition,
    asked_at: i64,
    is_unsaved: bool,
    /// The first entry after the position was published at this time, if that has been looked up.
    first_unserved: Option<Timestamp>,
}

fn now() -> i64 {
    Timestamp::now().as_microsecond()
}

impl Visitor {
    fn visit_is_unsaved_for(&self, micros: i64) -> bool {
        self.last_seen.is_some_and(|seen| self.saved_visit.is_none_or(|saved| seen - saved > micros))
    }
}

impl Visits {
    /// Starts the clock of each client that is new, so that one that never comes is found to be silent. It also
    /// notes each site's tokens, so that they can be revoked when its file has gone.
    pub(super) fn expect(&self, config: &Config) {
        let clients = &mut self.known.lock().clients;
        for (name, client) in &config.clients {
            let tokens = if config.sites.contains_key(name) { &client.tokens[..] } else { &[] };
            if clients.get(name).is_none_or(|visitor| visitor.tokens != tokens) {
                let new = || Visitor { known_since: now(), ..Visitor::default() };
                let visitor = clients.entry(name.clone()).or_insert_with(new);
                (visitor.tokens, visitor.is_unsaved) = (tokens.to_vec(), true);
                self.has_news.notify_one();
            }
        }
    }

    pub fn note_visit(&self, client: &str) {
        if let Some(visitor) = self.known.lock().clients.get_mut(client) {
            let now = now();
            if visitor.last_seen.replace(now).is_none_or(|before| now - before > LONG_GAP_MICROS) {
                visitor.steady_since = Some(now);
            }
            if visitor.visit_is_unsaved_for(SAVED_VISIT_MICROS) {
                self.has_news.notify_one();
            }
        }
    }

    pub fn note_page(&self, client: &str, route: &str, category: &str, served: &ServedPage) {
        let clients = &mut self.known.lock().clients;
        let Some(visitor) = clients.get_mut(client) else { return };
        let feeds = visitor.feeds.entry(route.to_owned()).or_default();
        let before = feeds.get(category).map(|feed| &feed.position);
        let position = FeedPosition::after(before, served);
        if before.map_or(feeds.len() < MOST_FEEDS, |before| *before != position) {
            feeds.insert(
                category.to_owned(),
                InFeed { position, asked_at: now(), is_unsaved: true, first_unserved: None },
            );
            visitor.is_unsaved = true;
            self.has_news.notify_one();
        }
    }

    pub fn note_unpublished(&self, client: Option<&String>, route: &str, category: &str) {
        let unpublished = &mut self.known.lock().unpublished;
        let (asked, key) = (
            unpublished.entry(route.to_owned()).or_default(),
            (client.cloned(), brief(category).into_owned()),
        );
        if (asked.contains_key(&key) || asked.len() < MOST_UNPUBLISHED) && asked.insert(key, now()).is_none()
        {
            let who = client.map_or("a client".into(), |name| format!("client \"{name}\""));
            tracing::warn!(
                "{who} asks for the category \"{}\", which route \"{route}\" does not publish",
                brief(category)
            );
        }
    }

    pub fn is_revoked(&self, token: &TokenHash) -> bool {
        self.revoked.read().contains(token)
    }

    pub async fn revoke(&self, journal: &Journal, client: &str, tokens: &[TokenHash]) -> Result<()> {
        journal.revoke_tokens(client, tokens).await?;
        self.revoked.write().extend(tokens);
        Ok(())
    }

    pub(super) fn forget(&self, site: &str) {
        let known = &mut *self.known.lock();
        known.clients.remove(site);
        known.clients.values_mut().for_each(|visitor| drop(visitor.feeds.remove(site)));
        known.unpublished.remove(site);
        known.counts.remove(site);
    }

    /// Reads the revoked tokens and all visits, and forgets the sites that another node has retired.
    pub(super) async fn load(&self, journal: &Journal) -> Result<()> {
        let revoked = journal.revoked_tokens().await?;
        self.revoked.write().extend(revoked);
        let saved = self.take_in(journal, 0).await?;
        let known = &mut *self.known.lock();
        known.clients.retain(|name, visitor| visitor.is_unsaved || saved.contains(name));
        known.counts.clear();
        Ok(())
    }

    /// Takes in what was saved after a time, and names the clients that it is of.
    async fn take_in(&self, journal: &Journal, saved_after: i64) -> Result<HashSet<String>> {
        let (clients, positions) = journal.visits(saved_after).await?;
        let known = &mut *self.known.lock();
        for ClientRow { client, known_since, last_seen, steady_since, saved_at, .. } in &clients {
            let visitor = known.clients.entry(client.clone()).or_default();
            (visitor.known_since, visitor.saved_visit) = (*known_since, *last_seen);
            if *last_seen >= visitor.last_seen {
                (visitor.last_seen, visitor.steady_since) = (*last_seen, *steady_since);
            }
            known.read_until = known.read_until.max(*saved_at);
        }
        for PositionRow { client, route, category, position, asked_at } in positions {
            let Some(visitor) = known.clients.get_mut(&client) else { continue };
            let feeds = visitor.feeds.entry(route).or_default();
            if feeds.get(&category).is_none_or(|own| own.asked_at < asked_at) {
                feeds
                    .insert(category, InFeed { position, asked_at, is_unsaved: false, first_unserved: None });
            }
        }
        Ok(clients.into_iter().map(|row| row.client).collect())
    }

    pub(super) async fn keep_saving(&self, journal: &Journal) {
        loop {
            self.has_news.notified().await;
            tokio::time::sleep(GATHER).await;
            // The stages report a journal that is down.
            if self.save(journal, SAVED_VISIT_MICROS / 2).await.is_err() {
                self.has_news.notify_one();
            }
        }
    }

    /// Saves what has moved, and each visit that is more than `unsaved_micros` later than the saved one.
    pub async fn save(&self, journal: &Journal, unsaved_micros: i64) -> Result<()> {
        let (mut clients, mut positions) = (Vec::new(), Vec::new());
        for (client, visitor) in &self.known.lock().clients {
            if visitor.is_unsaved || visitor.visit_is_unsaved_for(unsaved_micros) {
                let Visitor { known_since, last_seen, steady_since, .. } = *visitor;
                let tokens = visitor.tokens.clone();
                clients.push(ClientRow {
                    client: client.clone(),
                    known_since,
                    last_seen,
                    steady_since,
                    tokens,
                    saved_at: 0,
                });
                for (route, feeds) in &visitor.feeds {
                    positions.extend(feeds.iter().filter(|(_, feed)| feed.is_unsaved).map(
                        |(category, feed)| {
                            let [client, route, category] = [client, route, category].map(String::clone);
                            PositionRow {
                                client,
                                route,
                                category,
                                position: feed.position.clone(),
                                asked_at: feed.asked_at,
                            }
                        },
                    ));
                }
            }
        }
        if clients.is_empty() {
            return Ok(());
        }
        journal.save_visits(&clients, &positions).await?;
        let known = &mut self.known.lock().clients;
        for row in positions {
            let feed = known
                .get_mut(&row.client)
                .and_then(|visitor| visitor.feeds.get_mut(&row.route)?.get_mut(&row.category));
            feed.into_iter().for_each(|feed| feed.is_unsaved = feed.asked_at != row.asked_at);
        }
        for row in clients {
            if let Some(visitor) = known.get_mut(&row.client) {
                visitor.saved_visit = row.last_seen;
                visitor.is_unsaved = visitor.tokens != row.tokens
                    || visitor.feeds.values().flat_map(HashMap::values).any(|feed| feed.is_unsaved);
            }
        }
        Ok(())
    }
}
