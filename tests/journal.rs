use std::collections::BTreeMap;
use std::os::unix::fs::PermissionsExt;

use crate::support::*;

fn journal_files(site: &Site) -> BTreeMap<String, Vec<u8>> {
    let names = std::fs::read_dir(site.dir.path())
        .unwrap()
        .map(|file| file.unwrap().file_name().into_string().unwrap());
    names
        .filter(|name| name.starts_with("feedweir.db"))
        .map(|name| (name.clone(), std::fs::read(site.path(&name)).unwrap()))
        .collect()
}

async fn change_journal(site: &Site, sql: &str) {
    use sqlx::Connection;
    let url = format!("sqlite://{}?mode=rwc", site.path("feedweir.db").display());
    let mut journal = sqlx::SqliteConnection::connect(&url).await.unwrap();
    sqlx::raw_sql(sqlx::AssertSqlSafe(sql)).execute(&mut journal).await.unwrap();
    journal.close().await.unwrap();
}

/// The fixture has three entries, a parked row, a reader that has read one entry, and a row that
/// was journalled and not deleted.
#[tokio::test]
async fn the_first_releases_sqlite_journal_opens_whole() {
    let mut site = Site::new("").await;
    site.top = "[journal]\nevent_retention = '36500d'".into();
    site.configure(
        "[readers.r]\nroute = 'main'\n[sinks.again]\nroute = 'main'\ntype = 'file'\npath = 'again.jsonl'\n\
         [routes.second]\nsources = ['app']\n[readers.second]\nroute = 'second'",
    );
    let delivered = include_str!("fixtures/first-release/entries.jsonl");
    site.write("feedweir.db", include_bytes!("fixtures/first-release/feedweir.db"));
    site.write("entries.jsonl", delivered);
    site.db
        .run(
            "insert into feedweir_outbox (id, kind, action, uuid, occurred_at)
             values (4, 'Patient', 'UPDATED', 'undeleted', '2026-01-01 00:00:00')",
        )
        .await;
    site.start().await;
    site.db.wait_for_rows_left(0).await;
    site.db.insert([Row::new("new")]).await;

    let all = ["a", "b", "undeleted", "new"];
    let entries = site.entries(4).await;
    assert_eq!(uuids(&entries), all);
    assert_eq!(site.lines("again.jsonl", 4).await, entries);
    assert!(site.read("again.jsonl").starts_with(delivered));
    assert_eq!(uuids(&site.events("r", "").await), all[1..]);
    site.routed("second", 5).await;
    assert_eq!(uuids(&site.events("second", "").await), all);
    assert_eq!(site.feed("patient").entries(4).await.len(), 4);
    assert_has(&site.parked(1).await[0], &["unreadable"]);
}

#[tokio::test]
async fn a_newer_versions_sqlite_journal_is_refused_untouched() {
    let mut site = Site::running("").await;
    site.stop().await;
    change_journal(
        &site,
        "insert into _sqlx_migrations values (9999, 'later', current_timestamp, true, x'00', 1)",
    )
    .await;
    site.db.insert([Row::new("a")]).await;
    let before = journal_files(&site);

    assert_has(site.fails(&["run"]), &["feedweir.db", "a newer feedweir", "9999"]);
    assert!(journal_files(&site) == before);
    assert_eq!(site.db.rows_left().await, 1);
}

#[tokio::test]
async fn another_programs_file_is_not_taken_for_a_sqlite_journal() {
    let site = Site::new("").await;
    change_journal(&site, "create table patients (name text)").await;
    let before = journal_files(&site);
    assert_has(site.fails(&["run"]), &["another program's database"]);
    assert!(journal_files(&site) == before);

    site.write("feedweir.db", "This is a letter, and no database at all, however one looks at it.");
    assert_has(site.fails(&["run"]), &["feedweir.db", "not a database"]);
}

#[tokio::test]
async fn a_second_run_on_one_sqlite_journal_is_refused() {
    let site = Site::running("").await;
    assert_has(site.fails(&["run"]), &["another feedweir is running on it"]);
    assert_eq!(site.path("feedweir.db").metadata().unwrap().permissions().mode() & 0o077, 0);
}

#[tokio::test]
async fn a_new_route_and_a_new_sink_start_at_the_oldest() {
    let mut site = Site::running("").await;
    site.db.insert([Row::new("a"), Row::new("b")]).await;
    let first = site.entries(2).await;
    site.stop().await;

    let sink =
        |name, route| format!("[sinks.{name}]\nroute = '{route}'\ntype = 'file'\npath = '{name}.jsonl'\n");
    site.configure(&format!(
        "[routes.second]\nsources = ['app']\n{}{}",
        sink("again", "main"),
        sink("second", "second")
    ));
    site.start().await;
    assert_eq!(site.lines("again.jsonl", 2).await, first);
    assert_eq!(uuids(&site.lines("second.jsonl", 2).await), ["a", "b"]);
}

on!(the_first_releases_marks_erasures_and_parked_items_keep_their_meaning: sqlite, postgres);
/// In the fixture, subject 5 is erased, and the subject of `Marked` has a mark in capitals. The route and the
/// sink have each parked an item of subject 7 and one of subject 12, and the source a row of subject 7.
async fn the_first_releases_marks_erasures_and_parked_items_keep_their_meaning(journal: Engine) {
    let receiver = crate::support::receiver::Receiver::start().await;
    let route = format!(
        "filters = ['puppet']\n[readers.r]\nroute = 'main'\n[sinks.hook]\nroute = 'main'\ntype = 'webhook'\nurl = '{}'",
        receiver.url
    );
    let mut site = Site::new("").await;
    (site.journal, site.top) = (None, "[journal]\nevent_retention = '36500d'".into());
    site.configure(&route);
    site.write("feedweir.db", include_bytes!("fixtures/first-release/parked.db"));
    if journal == Engine::Postgres {
        // A copy has the format of its original, so the migration runs on PostgreSQL.
        let url = Database::create(journal, site.dir.path()).await.url;
        site.ok(&["journal", "copy", &url]);
        site.journal = Some(url);
        site.configure(&route);
    }
    site.start().await;
    site.parked(5).await;
    assert_eq!(each(&site.events("r", "").await, "kind"), ["Refused", "Refused", "Tombstone"]);
    site.ok(&["mark", "lift", "9a2e1f4c-8c3a-7d2e-9b1a-3c5d7e9f1a2b", "access"]);
    assert_eq!(site.events("r", "").await.len(), 4);

    site.db.insert([Row::new("7").kind("Tombstone").action("ERASED")]).await;
    assert_eq!(each(&site.parked(2).await, "subject"), ["12", "12"]);
    site.ok(&["parked", "retry", "5"]);
    assert_eq!(each(&site.parked(1).await, "kind"), ["Failed"]);
    assert_eq!(uuids(&site.events("r", "").await), ["3", "8", "5", "7"]);
}

/// The tests of erasure prove something only if their search can fail.
#[tokio::test]
async fn the_search_for_erased_ids_finds_packed_and_deleted_rows_in_a_sqlite_journal() {
    let mut site = Site::new("").await;
    let ids = Vec::from_iter((0..1500).map(|_| uuid::Uuid::new_v4().to_string()));
    site.db.insert(Row::many(&ids)).await;
    site.start().await;
    site.entries(ids.len()).await;
    let finds_all = |site: &Site| [0, 700, 1499].map(|at| site.find_in_journal(&ids[at..=at]).is_some());
    assert_eq!(finds_all(&site), [true; 3]);
    site.stop().await;

    // The entries lie within single pages, and the events in chains of them.
    change_journal(&site, "pragma secure_delete = on; delete from entry_chunks").await;
    assert_eq!(finds_all(&site), [true; 3]);
    change_journal(&site, "pragma secure_delete = off; delete from event_batches where first_seq > 1").await;
    assert_eq!(finds_all(&site), [true; 3]);
    change_journal(&site, "delete from event_batches; vacuum").await;
    assert_eq!(finds_all(&site), [false; 3]);
}

#[tokio::test]
async fn a_damaged_batch_in_a_sqlite_journal_is_reported_and_never_served() {
    let mut site = Site::running("[readers.r]\nroute = 'main'").await;
    site.db.insert([Row::new("a")]).await;
    site.entries(1).await;
    site.stop().await;
    let spoil = |table, column| format!("update {table} set {column} = cast({column} || x'01' as blob);");
    change_journal(&site, &(spoil("entry_chunks", "entries") + &spoil("event_batches", "events"))).await;
    site.start().await;
    let page = site.admin(reqwest::Method::GET, "/main/ws/atomfeed/patient/1").send().await.unwrap();
    assert!(page.status().is_server_error());

    site.ok(&["seek", "route:main", "0"]);
    let error = site.wait_for_state("/routes/main", "retrying").await;
    assert_has(error, &["the batch that ends with event 1", "is damaged: its checksum does not match"]);
    site.ok(&["seek", "route:main", "1"]);
    site.db.insert([Row::new("b")]).await;
    site.wait_for("/routes/main/entries", |entries| entries == 2).await;
}
