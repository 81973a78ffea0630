//! Journals and databases that were put back without `restore`.

use tempfile::TempDir;

use super::{ANN, BEN, rows, table};
use crate::support::synced::{Pair, patient};
use crate::support::*;

/// Gives a site that has published `a`, then `b` and `c`, and has erased `ANN`, with the journal of the time of `a`.
async fn put_back(more: &str, keeps_lock: bool) -> (Site, Site) {
    let mut site = Site::new("").await;
    site.journal = None;
    site.write("feeds.json", r#"{"feedConfigurations": [{"kind": "*", "enabled": true, "category": "all", "linkTemplates": {"rest": "/r/{uuid}"}}]}"#);
    site.configure(&format!(
        "feeds = 'feeds.json'\n[clients.ahero]\ntoken = 'the-token-of-ahero'\nscopes = ['feed:main']\n{more}"
    ));
    site.start().await;
    let child = site.child("main", "the-token-of-ahero").await;
    site.db.insert(rows(&["a"], ANN)).await;
    site.delivered("archive", 1).await;
    site.ok(&["journal", "copy", "copy.db"]);
    site.db.insert(rows(&["b", "c"], BEN)).await;
    site.entries(3).await;
    child.received("\"c\"").await;
    site.ok(&["erase", ANN, "--yes"]);
    site.stop().await;
    std::fs::rename(site.path("copy.db"), site.path("feedweir.db")).unwrap();
    if !keeps_lock {
        std::fs::remove_file(site.path("feedweir.db.lock")).unwrap();
    }
    (site, child)
}

#[tokio::test]
async fn a_journal_that_was_put_back_by_hand_is_noticed_by_its_lock_file_or_the_backups_log() {
    let dir = TempDir::new().unwrap();
    for (more, sign) in [(String::new(), "its lock file"), (table(dir.path(), ""), "the backup's folder")] {
        let (mut site, child) = put_back(&more, more.is_empty()).await;
        site.start().await;
        assert_has(site.fails(&["status", "--check"]), &["journal: ", "gone back", sign, "journal restored"]);
        assert_eq!(site.feed("all").entries(1).await[0].content.contains("/r/a"), more.is_empty());
        site.db.insert(rows(&["new"], BEN)).await;
        assert_eq!(child.received("new").await.iter().filter(|uuid| *uuid == "a").count(), 1);
        assert_eq!(site.json(&["journal", "restored"])["is_new"], false);
        assert_eq!(site.ok(&["status", "--check"]), "");
    }
}

#[tokio::test]
async fn a_file_sink_or_a_client_that_is_ahead_shows_it_too_and_one_command_frees_the_children() {
    for sign in ["the file of sink \"archive\"", "client \"ahero\""] {
        let (mut site, child) = put_back("", false).await;
        if sign.starts_with("client") {
            std::fs::remove_file(site.path("entries.jsonl")).unwrap();
        } else {
            child.ok(&["pause", "app"]);
        }
        site.start().await;
        let warning =
            site.wait_for("/journal", |journal| journal["needs_admin"] == true).await["warning"].clone();
        assert_has(warning, &["put back by hand", sign]);
        site.db.insert(rows(&["new"], BEN)).await;
        site.routed("main", 2).await;
        child.ok(&["resume", "app"]);
        assert_eq!(site.json(&["journal", "restored"])["is_new"], true);
        child.received("new").await;
        assert_eq!(site.ok(&["status", "--check"]), "");
    }
}

on!(the_printed_sql_moves_only_the_markers_that_are_ahead: postgres, mysql);
async fn the_printed_sql_moves_only_the_markers_that_are_ahead(engine: Engine) {
    const PREFIX: &str = "tag:atomfeed.ict4h.org:";
    let dir = TempDir::new().unwrap();
    let mut site = Site::on(engine, &format!("atom.page_size = 2\n{}", table(dir.path(), ""))).await;
    site.start().await;
    site.backed_up().await;
    site.db.run("create table markers (id int, feed_uri varchar(250), last_read_entry_id varchar(250), feed_uri_for_last_read_entry varchar(250))").await;
    let mut clients = [site.feed("patient"), site.feed("Patient")];
    for (number, uuid) in ["a", "b", "c", "lost1", "lost2"].into_iter().enumerate() {
        site.db.insert(rows(&[uuid], ANN)).await;
        site.entries(number + 1).await;
        clients[usize::from(number > 0)].poll().await.unwrap();
        if uuid == "c" {
            site.ok(&["backup"]);
        }
    }
    for (number, client) in clients.iter().enumerate() {
        let (entry, page) = client.marker.clone().unwrap();
        site.db
            .run(&format!(
                "insert into markers values ({number}, '{}', '{PREFIX}{entry}', '{page}')",
                client.url
            ))
            .await;
    }
    site.lose_everything().await;
    for statement in site.restore(&dir)["marker_sql"].as_array().unwrap() {
        site.db.run(statement.as_str().unwrap()).await;
    }
    site.start().await;
    site.db.insert(rows(&["new"], ANN)).await;
    for (number, (client, expected)) in clients.iter_mut().zip([3, 1]).enumerate() {
        let mut column = async |name| {
            site.db.texts(&format!("select {name} from markers where id = {number}")).await.concat()
        };
        (client.marker, client.read) = (
            Some((
                column("last_read_entry_id").await.replace(PREFIX, ""),
                column("feed_uri_for_last_read_entry").await,
            )),
            Vec::new(),
        );
        assert_eq!(client.entries(expected).await.len(), expected);
    }
}

on!(a_sync_child_gets_the_changes_whose_events_were_lost: mysql);
async fn a_sync_child_gets_the_changes_whose_events_were_lost(engine: Engine) {
    let (dir, mut pair) = (TempDir::new().unwrap(), Pair::new(engine).await);
    pair.parent
        .reload(|parent| parent.write("feedweir.toml", parent.read("feedweir.toml") + &table(dir.path(), "")))
        .await;
    pair.at_parent(&patient("ann", "ahero")).await;
    assert_has(pair.parent.disclosed("ann").await.join(";"), &["sync:ahero ahero "]);
    pair.at_child("update obs set value_text = 'second'").await;
    assert_has(pair.child.disclosed("ann").await.join(";"), &["sync:parent  1"]);
    pair.child.stop().await;
    pair.parent.ok(&["backup"]);
    pair.parent.db.change(&patient("ben", "ahero")).await;
    pair.parent.db.wait_for_rows_left(0).await;
    pair.parent.lose_everything().await;
    pair.parent.restore(&dir);
    pair.parent.start().await;
    pair.child.start().await;
    eventually("the lost patient", async || {
        (pair.child.db.value_of("ben-o").await == "first").then_some(()).ok_or_else(String::new)
    })
    .await;
}

#[tokio::test]
#[ignore = "needs PostgreSQL"]
async fn postgresqls_own_restore_begins_an_epoch_and_gets_its_erasures_back() {
    let (dir, mut site) = (TempDir::new().unwrap(), Site::new("").await);
    let url = Database::create(Engine::Postgres, site.dir.path()).await.url;
    site.journal = Some(url.clone());
    site.configure(&table(dir.path(), ""));
    site.start().await;
    site.db.insert(rows(&["a"], ANN)).await;
    site.delivered("archive", 1).await;
    site.stop().await;
    let dump = site.path("dump.sql");
    succeeds(tokio::process::Command::new("pg_dump").arg(&url).arg("-f").arg(&dump)).await;
    site.start().await;
    assert!(site.get("/admin/status").await["journal"]["epoch"].is_null());
    site.ok(&["erase", ANN, "--yes"]);
    site.stop().await;

    Database::connect(Engine::Postgres, &url).await.run("drop schema feedweir_journal cascade").await;
    succeeds(tokio::process::Command::new("psql").arg(&url).arg("-f").arg(&dump)).await;
    site.start().await;
    assert_has(&site.get("/admin/status").await["journal"]["epoch"]["cause"], &["PostgreSQL"]);
    assert_eq!(site.feed("Patient").entries(1).await[0].subject, None);
    assert_eq!(site.feed("erasure").entries(1).await[0].content, ANN);
}
