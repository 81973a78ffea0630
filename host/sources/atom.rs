//! Reads an ICT4H feed as its client. Each category's marker is committed together with its events.

mod category;
mod marker;
mod pages;

use anyhow::{Context, Result};
use async_trait::async_trait;
use schemars::JsonSchema;
use serde::Deserialize;
use serde_inline_default::serde_inline_default;
use tokio_util::sync::CancellationToken;

use super::Intake;
use super::connector::{SourceConnection, SourceType, Tried};
use super::feed_entry::FeedEntry;
use crate::config::{Period, Remote, Validation};
use crate::journal::Signal;
use crate::model::text::causes;
use crate::model::{ERASURE, RetryAfter, State};
use category::Category;
use pages::Pages;

/// This is a client of another Atom feed.
#[serde_inline_default]
#[derive(Clone, Debug, PartialEq, Deserialize, JsonSchema)]
pub(crate) struct AtomSource {
    #[serde(rename = "*remote")]
    #[schemars(flatten)]
    remote: Remote,
    /// One request, with its reply, may take this long.
    #[serde_inline_default(Period::seconds(60))]
    timeout: Period,
    /// These categories are read below `url`. They are left out where `url` is one feed's, and ends in `/recent`.
    #[serde(default, deserialize_with = "distinct")]
    categories: Vec<String>,
    /// feedweir waits this long between two polls.
    #[serde_inline_default(Period::seconds(5))]
    poll_interval: Period,
    /// A category that has no marker begins at this end of its feed.
    #[serde_inline_default(Start::Oldest)]
    start: Start,
    /// If true, redirects within the origin of `url` are followed.
    #[serde_inline_default(true)]
    follow_redirects: bool,
}

#[derive(Clone, Copy, Debug, PartialEq, serde::Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "lowercase")]
enum Start {
    Oldest,
    Newest,
}

/// Servers ignore case, so a second spelling of a category would give each entry twice.
fn distinct<'de, D: serde::Deserializer<'de>>(list: D) -> Result<Vec<String>, D::Error> {
    let (written, mut seen) = (Vec::<String>::deserialize(list)?, std::collections::HashSet::new());
    let names = written.iter().map(|name| name.trim()).filter(|name| seen.insert(name.to_lowercase()));
    Ok(names.map(|name| if name.eq_ignore_ascii_case(ERASURE) { ERASURE } else { name }.into()).collect())
}

#[async_trait]
impl SourceType for AtomSource {
    fn validate(&self, Validation { table, .. }: &mut Validation<'_>) {
        self.remote.validate(table);
        match (self.remote.url.path().ends_with("/recent"), table.has("categories")) {
            (true, true) => table.refuse("url", "must end before the category where `categories` is given"),
            (false, false) => table.refuse("categories", "is missing"),
            (false, true) => table.child("categories").require_items(),
            (true, false) => {}
        }
    }

    fn is_feed(&self) -> bool {
        true
    }

    async fn try_connection(&self, _: &str) -> Result<Tried> {
        let mut pages = Pages::new(self)?;
        for category in marker::categories(self).filter(|name| *name != Some(ERASURE)) {
            let page =
                pages.get(category, None).await.and_then(|page| page.context("the server has no such feed"));
            page.with_context(|| category.map_or("the feed".into(), |name| format!("category \"{name}\"")))?;
        }
        Ok(String::from("the newest page of each feed can be read").into())
    }

    async fn connect<'a>(&'a self, intake: &'a Intake<'a>) -> Result<Box<dyn SourceConnection + 'a>> {
        let erasures = Category::load(self, Some(ERASURE), intake).await?;
        Ok(Box::new(Client { source: self, intake, pages: Pages::new(self)?, erasures }))
    }
}

struct Client<'a> {
    source: &'a AtomSource,
    intake: &'a Intake<'a>,
    pages: Pages<'a>,
    erasures: Category<'a>,
}

#[async_trait]
impl SourceConnection for Client<'_> {
    /// Each commit stands on its own, so a stop need not wait for anything.
    async fn run(mut self: Box<Self>, stop: &CancellationToken) -> Result<()> {
        stop.run_until_cancelled(poll_forever(&mut self)).await.unwrap_or(Ok(()))
    }
}

async fn poll_forever(client: &mut Client<'_>) -> Result<()> {
    let (source, intake, mut categories) = (client.source, client.intake, Vec::new());
    for name in marker::categories(source).filter(|name| *name != Some(ERASURE)) {
        categories.push(Category::load(source, name, intake).await?);
    }
    let mut retries = intake.journal.watch(Signal::Retries);
    loop {
        intake.retry_parked(&mut retries, FeedEntry::read_parked).await?;
        client.read_erasures().await?;
        // The categories take turns, and trouble in one holds up no other.
        let (mut has_more, mut failure) = (false, None);
        for category in &mut categories {
            match client.take_turn(category).await? {
                Ok(more) => has_more |= more,
                Err(error) if error.is::<RetryAfter>() => return Err(error),
                Err(error) => _ = failure.get_or_insert(error),
            }
        }
        match failure {
            Some(error) if has_more => intake.monitor.set(State::Retrying, Some(causes(&error))),
            Some(error) => return Err(error),
            None => intake.monitor.running(),
        }
        if !has_more {
            tokio::select! {
                () = tokio::time::sleep(*source.poll_interval) => {}
                _ = retries.changed() => retries.mark_changed(),
            }
        }
    }
}

impl Client<'_> {
    /// Returns true if there were any new erasures.
    async fn read_erasures(&mut self) -> Result<bool> {
        let mut any = false;
        while self.erasures.may_exist() {
            let turn = self.erasures.read(&mut self.pages).await;
            any |= !turn.arrivals.is_empty();
            if !self.erasures.commit(turn, self.intake).await?? {
                break;
            }
        }
        Ok(any)
    }

    /// Reads and commits some of a category's pages. The result is that of [`Category::commit`].
    async fn take_turn(&mut self, category: &mut Category<'_>) -> Result<Result<bool>> {
        let turn = category.read(&mut self.pages).await;
        // There is no telling whether these entries were read before or after a new erasure, so they are
        // dropped. On a second reading, whatever the erasure covers is blank.
        if !turn.arrivals.is_empty() && self.read_erasures().await? {
            return Ok(Ok(true));
        }
        category.commit(turn, self.intake).await
    }
}
