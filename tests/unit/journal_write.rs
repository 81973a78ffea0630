use std::time::Duration;

use futures_util::FutureExt;

use super::*;
use crate::config::Database;

async fn append(journal: &Journal) {
    let mut write = journal.write().await.unwrap();
    let numbers = write.number_events(1).await.unwrap();
    write.append_events("app", numbers, Vec::new(), None).await.unwrap();
    write.commit().await.unwrap();
}

#[tokio::test]
async fn a_cancelled_commit_that_lands_reaches_the_routes() {
    let dir = tempfile::tempdir().unwrap();
    let journal = Journal::open(&Database::Sqlite(dir.path().join("feedweir.db"))).await.unwrap();
    append(&journal).await;
    let mut signal = journal.watch(Signal::Events);
    signal.mark_unchanged();

    let mut cancelled = Box::pin(append(&journal));
    // One poll hands the whole transaction to SQLite's thread.
    cancelled.as_mut().now_or_never();
    let landed = async { while journal.events_after(Seq(1), &[]).await.unwrap().end == Seq(1) {} };
    tokio::time::timeout(Duration::from_secs(60), landed).await.unwrap();
    drop(cancelled);

    tokio::time::timeout(Duration::from_secs(60), signal.changed()).await.unwrap().unwrap();
    assert_eq!(journal.events_for_route(Seq(1), &[]).await.unwrap().end, Seq(2));
    append(&journal).await;
    assert_eq!(journal.events_for_route(Seq(2), &[]).await.unwrap().end, Seq(3));
}
