//! Says how each client is doing. It reads the journal only for what has changed since it was last asked.

use std::collections::HashMap;

use anyhow::Result;
use jiff::Timestamp;

use super::{Known, Visits, now};
use crate::config::{Client, Route, Scope};
use crate::journal::Journal;
use crate::model::Seq;
use crate::model::status::{ClientStatus, Status};
use crate::model::text::listed;
use crate::root_config::Config;

/// A client that has not asked for a category for this long has stopped asking.
const STILL_ASKS_MICROS: i64 = 3_600_000_000;

fn seconds_since(micros: i64) -> f64 {
    ((now() - micros).max(0) / 1000) as f64 / 1000.0
}

impl Visits {
    /// Adds the clients to a status that has its readers. `heads` has each route's last `seq`.
    pub(in crate::supervisor) async fn add_to(
        &self,
        status: &mut Status,
        journal: &Journal,
        config: &Config,
        heads: &HashMap<String, Seq>,
    ) -> Result<()> {
        if journal.is_shared() {
            let read_until = self.known.lock().read_until;
            self.take_in(journal, read_until).await?;
        }
        self.read_counts(journal, heads).await?;
        self.read_first_unserved(journal).await?;
        let known = &mut *self.known.lock();
        known.forget_old_asks(config);
        for (name, client) in &config.clients {
            let mut own = known.describe(name, client, status, config, heads);
            let mut replaced =
                client.tokens.last().into_iter().flat_map(|newest| client.replaced_by(*newest));
            own.rotating = replaced.any(|token| !self.is_revoked(token));
            if !client.tokens.is_empty() && client.tokens.iter().all(|token| self.is_revoked(token)) {
                own.warning =
                    Some("its token was replaced or retired, and works no more: give it a new one".into());
            }
            status.clients.insert(name.clone(), own);
        }
        for (name, route) in
            status.routes.iter_mut().filter(|(name, _)| known.unpublished.contains_key(*name))
        {
            route
                .activity
                .add_warnings(known.asked_in_vain(name, None).map(|what| format!("a client {what}")));
        }
        Ok(())
    }

    async fn read_counts(&self, journal: &Journal, heads: &HashMap<String, Seq>) -> Result<()> {
        let mut outdated = HashMap::new();
        {
            let Known { clients, counts, .. } = &*self.known.lock();
            let read = clients.values().flat_map(|visitor| visitor.feeds.keys());
            for (route, head) in read.filter_map(|route| heads.get_key_value(route)) {
                if counts.get(route).is_none_or(|(at, _)| at != head) {
                    outdated.insert(route.clone(), (*head, HashMap::new()));
                }
            }
        }
        for (route, category, count) in journal.feed_counts(&Vec::from_iter(outdated.keys())).await? {
            outdated.entry(route).or_default().1.insert(category, count);
        }
        self.known.lock().counts.extend(outdated);
        Ok(())
    }

    async fn read_first_unserved(&self, journal: &Journal) -> Result<()> {
        let mut unknown = Vec::new();
        {
            let known = &*self.known.lock();
            for (client, visitor) in &known.clients {
                for (route, feeds) in &visitor.feeds {
                    let is_behind = |(category, feed): &(&String, &super::InFeed)| {
                        feed.first_unserved.is_none()
                            && feed.position.behind(known.count(route, category)) > 0
                    };
                    let behind = feeds.iter().filter(is_behind);
                    unknown.extend(behind.map(|(category, feed)| {
                        ([client, route, category].map(String::clone), feed.position.clone())
                    }));
                }
            }
        }
        for ([client, route, category], position) in unknown {
            let time = journal.first_unserved(&route, &category, &position).await?;
            let clients = &mut self.known.lock().clients;
            let feed = clients
                .get_mut(&client)
                .and_then(|visitor| visitor.feeds.get_mut(&route)?.get_mut(&category));
            feed.filter(|feed| feed.position == position)
                .into_iter()
                .for_each(|feed| feed.first_unserved = time);
        }
        Ok(())
    }
}

impl Known {
    fn count(&self, route: &str, category: &str) -> i64 {
        self.counts.get(route).and_then(|(_, counts)| counts.get(category)).copied().unwrap_or_default()
    }

    fn forget_old_asks(&mut self, config: &Config) {
        let Self { unpublished, counts, .. } = self;
        unpublished.retain(|name, asked| {
            let is_in_vain = |route: &Route, category: &String| {
                let has_entries = counts.get(name).is_some_and(|(_, counts)| counts.contains_key(category));
                !route.may_publish(category, has_entries)
            };
            let route = config.routes.get(name);
            asked.retain(|(_, category), at| {
                now() - *at < STILL_ASKS_MICROS && route.is_some_and(|route| is_in_vain(route, category))
            });
            !asked.is_empty()
        });
    }

    fn asked_in_vain(&self, route: &str, client: Option<&String>) -> Option<String> {
        let asked = self.unpublished.get(route)?.keys().filter(|(by, _)| by.as_ref() == client);
        let categories = listed(asked.map(|(_, category)| format!("\"{category}\"")));
        (!categories.is_empty())
            .then(|| format!("asks for {categories}, which route \"{route}\" does not publish"))
    }

    fn describe(
        &self,
        name: &String,
        client: &Client,
        status: &Status,
        config: &Config,
        heads: &HashMap<String, Seq>,
    ) -> ClientStatus {
        let mut own = ClientStatus { site: config.sites.contains_key(name), ..ClientStatus::default() };
        let Some(visitor) = self.clients.get(name) else { return own };
        own.last_seen =
            visitor.last_seen.and_then(|seen| Timestamp::from_microsecond(seen).ok()).map(Into::into);
        let (mut lags, mut warnings) = (Vec::new(), Vec::new());
        let readers =
            client.scopes.iter().filter_map(|scope| scope.reader().and_then(|name| status.readers.get(name)));
        let feeds =
            client.scopes.iter().filter_map(Scope::feed).filter(|route| config.routes.contains_key(*route));
        if readers.clone().count()
            + feeds.clone().count()
            + client.scopes.iter().filter_map(Scope::sync).count()
            > 0
        {
            own.silent_seconds = Some(seconds_since(visitor.last_seen.unwrap_or(visitor.known_since)));
        }
        for route in feeds {
            warnings.extend(self.asked_in_vain(route, Some(name)));
            // A client that has a reader of the route may have no use for its feeds.
            if !visitor.feeds.contains_key(route)
                && readers.clone().all(|reader| reader.route.as_ref() != Some(route))
            {
                own.behind += heads.get(route).map_or(0, |head| head.0.unsigned_abs());
            }
            for (category, feed) in visitor.feeds.get(route).into_iter().flatten() {
                own.behind += feed.position.behind(self.count(route, category));
                lags.push(feed.first_unserved.map_or(0.0, |time| seconds_since(time.as_microsecond())));
            }
        }
        for reader in readers {
            own.behind += reader.lag.unwrap_or_default().unsigned_abs();
            lags.extend(reader.lag_seconds);
        }
        own.lag_seconds = lags.into_iter().reduce(f64::max);
        own.warning = (!warnings.is_empty()).then(|| format!("it {}", warnings.join("; it ")));
        own
    }
}
