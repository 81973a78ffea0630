//! A damaged journal is never served, is found by `journal verify`, and is kept as far as can be by a salvage.

use crate::support::ferroehr::{Cdr, composition, reader_path};
use crate::support::*;

async fn journal_of(site: &Site) -> Database {
    match &site.journal {
        Some(url) => {
            Database::connect(Engine::Postgres, &format!("{url}?options=-csearch_path%3Dfeedweir_journal"))
                .await
        }
        None => {
            Database::connect(Engine::Sqlite, &format!("sqlite://{}", site.path("feedweir.db").display()))
                .await
        }
    }
}

/// Changes the tenth byte of a column, in the rows that pass a test.
async fn spoil(site: &Site, table: &str, column: &str, test: &str) {
    let spoiled = match site.journal {
        Some(_) => format!("set_byte({column}, 9, get_byte({column}, 9) # 1)"),
        None => format!(
            "cast(substr({column}, 1, 9) || iif(substr({column}, 10, 1) = x'41', 'B', 'A') || substr({column}, 11) as blob)"
        ),
    };
    journal_of(site).await.run(&format!("update {table} set {column} = {spoiled} where {test}")).await;
}

#[tokio::test]
async fn stages_stop_just_before_a_damaged_batch_and_upkeep_goes_on() {
    let mut site =
        Site::running("atom.page_size = 1\n[readers.lab]\nroute = 'main'\n[routes.late]\nsources = ['app']")
            .await;
    site.ok(&["pause", "late"]);
    for (number, uuid) in ["a", "b", "c"].into_iter().enumerate() {
        site.db.insert([Row::new(uuid)]).await;
        site.entries(number + 1).await;
    }
    assert_has(site.ok(&["journal", "verify"]), &["No damage"]);
    site.stop().await;
    spoil(&site, "event_batches", "events", "last_seq = 2").await;
    spoil(&site, "entry_chunks", "entries", "last_seq = 2").await;
    site.start().await;
    let found = [
        "the events 2 to 2 of source \"app\"",
        "the entries 2 to 2 of route \"main\", on page 2",
        "--salvage",
    ];
    assert_has(site.fails(&["journal", "verify"]), &found);
    assert_has(site.fails(&["journal", "copy", "whole.db"]), &["is damaged", "--salvage"]);

    site.ok(&["resume", "late"]);
    assert_has(site.wait_for_state("/routes/late", "retrying").await, &["damaged", "feedweir seek NAME 2"]);
    site.routed("late", 1).await;
    site.ok(&["seek", "late", "2"]);
    site.wait_for("/routes/late/entries", |entries| entries == 2).await;
    assert_eq!(uuids(&site.events("lab", "?limit=1").await), ["a"]);
    assert_has(site.fails(&["status", "--check"]), &["journal: ", "journal verify"]);
    site.ok(&["erase", "c", "--yes"]);
    site.wait_for_log("scrubbed 1 erased id").await;

    site.stop().await;
    assert_has(site.ok(&["journal", "copy", "--salvage", "saved/journal.db"]), &found[..2]);
    site.journal = None;
    site.configure("[journal]\nurl = 'sqlite://saved/journal.db'");
    site.ok(&["journal", "verify"]);
    site.start().await;
    let page = site.feed("Patient").page(&site.url("/main/ws/atomfeed/Patient/2")).await.unwrap();
    assert!(page.entries.is_empty() && page.links.contains_key("next-archive"));
}

#[tokio::test]
async fn a_damaged_envelope_or_parked_item_is_not_delivered() {
    let (cdr, mut site) = Cdr::running("").await;
    cdr.lock().commit(Some(1), [composition(2)]);
    cdr.lock().append(0, json!({"versions": []}));
    site.parked(1).await;
    cdr.settle(&site).await;
    site.stop().await;
    spoil(&site, "commits", "envelope", "true").await;
    spoil(&site, "parked", "item", "true").await;
    site.start().await;
    assert_has(
        site.fails(&["journal", "verify"]),
        &["the envelope of the entries 1 to 1", "the parked item 1"],
    );
    let readers = site.get("/admin/status").await["readers"].as_object().unwrap().clone();
    let mut statuses = Vec::new();
    for reader in readers.keys() {
        statuses.push(
            site.admin(reqwest::Method::GET, &reader_path(reader, ""))
                .send()
                .await
                .unwrap()
                .status()
                .as_u16(),
        );
    }
    assert!(statuses.contains(&503), "{statuses:?}");
    assert_has(site.fails(&["parked", "show", "1"]), &["is damaged", "parked discard 1"]);
    site.ok(&["parked", "discard", "1"]);
}

#[tokio::test]
async fn sqlites_own_pages_may_be_damaged_anywhere() {
    const PAGE: usize = 8192;
    let mut site = Site::new("").await;
    site.journal = None;
    site.configure("atom.page_size = 5");
    site.start().await;
    site.db.insert(Row::many(&numbered("r", 0..2000))).await;
    site.delivered("archive", 2000).await;
    site.stop().await;
    let all = site.json(&["journal", "verify"])["rows"].as_u64().unwrap();
    let mut db = journal_of(&site).await;
    let leaf = "select min(pageno) + 0 from (select pageno from dbstat where name = 'entry_chunks' and pagetype = 'leaf' order by path limit 1 offset 3)";
    let pages = [
        db.number(leaf).await,
        db.number("select rootpage from sqlite_schema where name = 'parked_by_stage'").await,
    ];
    db.run("pragma journal_mode = delete").await;
    let mut bytes = std::fs::read(site.path("feedweir.db")).unwrap();
    pages.into_iter().for_each(|page| bytes[(page as usize - 1) * PAGE..][..PAGE].fill(0xff));
    std::fs::write(site.path("feedweir.db"), bytes).unwrap();

    assert_has(site.fails(&["journal", "verify"]), &["some rows of the table entry_chunks cannot be read"]);
    site.start().await;
    assert_has(site.ok(&["status"]), &["archive", "malformed"]);
    site.fails(&["status", "--check"]);
    site.stop().await;
    let saved = site.json(&["journal", "copy", "--salvage", "saved.db"])["rows"].as_u64().unwrap();
    assert!((all - 60..all).contains(&saved), "{saved} of {all}");
    site.configure("[journal]\nurl = 'sqlite://saved.db'");
    site.start().await;
    site.db.insert([Row::new("new")]).await;
    assert_eq!(site.entries(2001).await[2000]["seq"], 2001);
    assert_eq!(site.ok(&["status", "--check"]), "");

    site.stop().await;
    site.write("saved.db", [7; PAGE]);
    assert_has(site.fails(&["run"]), &["--salvage", "feedweir restore"]);
}
