use std::time::Duration;

use rand::rngs::StdRng;
use rand::{RngExt, SeedableRng};
use tokio_util::sync::CancellationToken;

use crate::support::atom_client::ids;
use crate::support::*;

/// Commits and rolls back until it is told to stop. Gives the number of rows committed.
async fn write(mut db: Database, stop: CancellationToken) -> usize {
    let (mut random, mut committed) = (StdRng::seed_from_u64(1), 0);
    while !stop.is_cancelled() {
        let count = random.random_range(1..20);
        let commits = random.random_bool(0.9);
        db.run("begin").await;
        db.insert(Row::many(&numbered(if commits { "r" } else { "never" }, committed..committed + count)))
            .await;
        db.run(if commits { "commit" } else { "rollback" }).await;
        committed += if commits { count } else { 0 };
        tokio::time::sleep(Duration::from_millis(4)).await;
    }
    committed
}

on!(each_committed_row_gives_one_entry_through_kills);
async fn each_committed_row_gives_one_entry_through_kills(engine: Engine) {
    let mut site = Site::on(engine, "filters = ['match']\natom = { page_size = 37 }").await;
    let stop = CancellationToken::new();
    let writer = tokio::spawn(write(site.db.session().await, stop.clone()));
    let (mut client, mut random) = (site.feed("patient"), StdRng::seed_from_u64(engine as u64));
    for round in 0..repeats(7, 30) {
        // Some kills land in the start-up itself, the very first migration included.
        if round % 5 == 0 {
            site.spawn(&["run"]);
        } else {
            site.start().await;
        }
        let moment = Duration::from_millis(random.random_range(0..if round % 5 == 0 { 80 } else { 300 }));
        let _ =
            tokio::time::timeout(moment, async { while client.poll().await.is_ok() || round % 5 == 0 {} })
                .await;
        site.kill();
    }
    stop.cancel();
    let committed = writer.await.unwrap();
    site.start().await;
    site.db.wait_for_rows_left(0).await;
    site.db.insert([Row::new(&format!("r{committed}"))]).await;

    let entries = site.entries(committed + 1).await;
    assert_eq!(uuids(&entries), numbered("r", 0..committed + 1));
    assert_eq!(ids(&client.entries(committed + 1).await), each(&entries, "id"));
}

#[tokio::test]
async fn sigterm_stops_cleanly_under_load() {
    let mut site = Site::new("filters = ['match']").await;
    let stop = CancellationToken::new();
    let writer = tokio::spawn(write(site.db.session().await, stop.clone()));
    for round in 1..=3 {
        site.start().await;
        site.wait_for("/sinks/archive/cursor", |cursor| cursor.as_i64().unwrap() > round * 200).await;
        site.stop().await;
        assert!(!site.path("feedweir.db-wal").exists());
    }
    stop.cancel();
    let committed = writer.await.unwrap();
    site.start().await;
    assert_eq!(uuids(&site.entries(committed).await), numbered("r", 0..committed));
}

on!(a_backlog_with_holes_is_drained_once_through_kills);
async fn a_backlog_with_holes_is_drained_once_through_kills(engine: Engine) {
    let mut site = Site::on(engine, "").await;
    let rounds = repeats(4, 8);
    let rows = rounds * 2500;
    site.db.insert(Row::many(&numbered("r", 0..rows))).await;
    site.db.run("delete from feedweir_outbox where id % 100 in (50, 52, 60)").await;
    let mut random = StdRng::seed_from_u64(engine as u64);
    for round in 1..=rounds as i64 {
        site.start().await;
        site.wait_for("/journal/events", |events| events.as_i64().unwrap() > round * 2000).await;
        tokio::time::sleep(Duration::from_millis(random.random_range(0..40))).await;
        if round % 4 == 0 { site.stop().await } else { site.kill() }
    }
    site.start().await;
    site.db.wait_for_rows_left(0).await;
    let kept: Vec<String> =
        (0..rows).filter(|n| ![50, 52, 60].contains(&((n + 1) % 100))).map(|n| format!("r{n}")).collect();
    assert_eq!(uuids(&site.entries(kept.len()).await), kept);
}
