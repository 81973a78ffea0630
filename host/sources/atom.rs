//! A client of an ICT4H feed. Each category's marker commits with its events.

mod category;
mod marker;
mod pages;

use anyhow::Result;
use tokio_util::sync::CancellationToken;

use super::Intake;
use super::feed_entry::FeedEntry;
use crate::config::AtomSource;
use crate::journal::Signal;
use crate::model::text::causes;
use crate::model::{ERASURE, State, Wait};
use category::Category;
pub(crate) use marker::rewind;
use pages::Pages;

struct Client<'a> {
    intake: &'a Intake<'a>,
    pages: Pages<'a>,
    erasures: Category<'a>,
}

pub(super) async fn follow(source: &AtomSource, intake: &Intake<'_>, stop: &CancellationToken) -> Result<()> {
    // Each commit stands on its own, so a stop need not wait for anything.
    stop.run_until_cancelled(poll_for_good(source, intake)).await.unwrap_or(Ok(()))
}

async fn poll_for_good(source: &AtomSource, intake: &Intake<'_>) -> Result<()> {
    let erasures = Category::load(source, Some(ERASURE), intake).await?;
    let mut client = Client { intake, pages: Pages::new(source)?, erasures };
    let mut categories = Vec::new();
    for name in marker::categories(source).filter(|name| *name != Some(ERASURE)) {
        categories.push(Category::load(source, name, intake).await?);
    }
    let mut retries = intake.journal.watch(Signal::Retries);
    loop {
        let read_again = |item: &[u8]| FeedEntry::read_parked(item, &intake.monitor.stage.name);
        if retries.borrow_and_update().has_changed() && intake.retry(read_again).await? {
            retries.mark_changed();
        }
        client.read_erasures().await?;
        // The categories take turns, and trouble in one holds up no other.
        let (mut has_more, mut failure) = (false, None);
        for category in &mut categories {
            match client.take_turn(category).await? {
                Ok(more) => has_more |= more,
                Err(error) if error.is::<Wait>() => return Err(error),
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
                () = tokio::time::sleep(source.poll_interval) => {}
                _ = retries.changed() => retries.mark_changed(),
            }
        }
    }
}

impl Client<'_> {
    /// Gives whether there were any.
    async fn read_erasures(&mut self) -> Result<bool> {
        let mut any = false;
        while self.erasures.may_exist() {
            let read = self.erasures.read(&mut self.pages).await;
            any |= !read.arrivals.is_empty();
            if !self.erasures.commit(read, self.intake).await?? {
                break;
            }
        }
        Ok(any)
    }

    /// Gives what [`Category::commit`] does.
    async fn take_turn(&mut self, category: &mut Category<'_>) -> Result<Result<bool>> {
        let read = category.read(&mut self.pages).await;
        // There is no telling whether these entries were read before or after such an erasure. On
        // a second reading, what it covers is blank.
        if !read.arrivals.is_empty() && self.read_erasures().await? {
            return Ok(Ok(true));
        }
        category.commit(read, self.intake).await
    }
}
