use std::fs;

use crate::support::*;

async fn with_entries(count: usize) -> Site {
    let mut site = Site::running("").await;
    site.db.insert(Row::many(&numbered("r", 0..count))).await;
    site.wait_for("/sinks/archive/cursor", |cursor| cursor == count).await;
    site
}

#[tokio::test]
async fn lines_that_a_sqlite_journal_has_not_confirmed_are_not_repeated() {
    let mut site = with_entries(2).await;
    let confirmed = site.read("entries.jsonl").len();
    site.ok(&["pause", "archive"]);
    site.db.insert(Row::many(&numbered("r", 2..6))).await;
    site.wait_for("/sinks/archive/lag", |lag| lag == 4).await;
    site.stop().await;
    let journal = fs::read(site.path("feedweir.db")).unwrap();
    site.start().await;
    site.ok(&["resume", "archive"]);
    site.entries(6).await;
    site.stop().await;

    let whole = site.read("entries.jsonl").into_bytes();
    let line = (whole.len() - confirmed) / 4;
    let mut with_hole = whole.clone();
    with_hole[confirmed + line + 9..confirmed + 2 * line + 30].fill(0);
    let cuts = [confirmed + 3, confirmed + line, confirmed + line + 50, whole.len() - 1, whole.len()];
    for crashed in cuts.map(|cut| &whole[..cut]).into_iter().chain([&with_hole[..]]) {
        site.write("feedweir.db", &journal);
        site.write("entries.jsonl", crashed);
        site.start().await;
        site.ok(&["resume", "archive"]);
        site.wait_for("/sinks/archive/cursor", |cursor| cursor == 6).await;
        site.stop().await;
        assert_eq!(site.read("entries.jsonl").as_bytes(), whole);
    }
}

#[tokio::test]
async fn a_rotated_file_is_followed() {
    let mut site = with_entries(2).await;
    fs::rename(site.path("entries.jsonl"), site.path("entries.1")).unwrap();
    site.db.insert([Row::new("after-rename")]).await;
    assert_eq!(uuids(&site.entries(1).await), ["after-rename"]);
    site.wait_for("/sinks/archive/cursor", |cursor| cursor == 3).await;

    site.write("entries.jsonl", "");
    site.db.insert([Row::new("after-truncation")]).await;
    assert_eq!(uuids(&site.entries(1).await), ["after-truncation"]);
    site.lines("entries.1", 2).await;
}

#[tokio::test]
async fn what_was_in_the_file_stays() {
    let mut site = Site::new("").await;
    site.write("entries.jsonl", r#"{"uuid": "someone else's, with no line break"}"#);
    site.db.insert([Row::new("a")]).await;
    site.start().await;
    assert_eq!(uuids(&site.entries(2).await), ["someone else's, with no line break", "a"]);
}

#[cfg(target_os = "linux")]
#[tokio::test]
async fn a_full_disk_holds_up_that_sink_alone() {
    let mut site =
        Site::new("[sinks.other]\nroute = 'main'\ntype = 'file'\npath = 'new/folder/other.jsonl'").await;
    std::os::unix::fs::symlink("/dev/full", site.path("entries.jsonl")).unwrap();
    site.start().await;
    site.db.insert([Row::new("a"), Row::new("b")]).await;
    assert_has(site.wait_for_state("/sinks/archive", "retrying").await, &["entries.jsonl", "No space left"]);
    let other = site.lines("new/folder/other.jsonl", 2).await;

    fs::remove_file(site.path("entries.jsonl")).unwrap();
    assert_eq!(site.entries(2).await, other);
}
