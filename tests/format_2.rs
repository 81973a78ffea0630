//! What the first program of format 2 left behind, and what it answered then. Neither file is ever made anew.
//!
//! The folder has a configuration with its history, a plugin in all four roles, installed triggers, a journal that has been
//! restored once, and its backups. Ann has two visits and a parked one. Cy was erased and the site `bondo` retired before the
//! last backup. After it Dee was erased, Ben marked, and the token of the site `ahero` ended.

use crate::support::*;

const DEE: &str = "0d000000-0000-4000-8000-00000000000d";
const BEN: &str = "0b000000-0000-4000-8000-00000000000b";

fn recorded() -> Value {
    serde_json::from_str(include_str!("fixtures/format-2/answers.json")).unwrap()
}

async fn unpacked() -> Site {
    let mut site = Site::bare(Engine::Sqlite).await;
    site.journal = None;
    site.environment.push(("ADDRESS".into(), site.address.to_string()));
    site.write("site.tar.gz", include_bytes!("fixtures/format-2/site.tar.gz"));
    site.shell("rm app.db && tar -xzf site.tar.gz --no-same-owner").await;
    site.db = Database::connect(Engine::Sqlite, &site.db.url).await;
    site
}

/// JSON may grow, by members and by items. A recorded null stands for any value.
fn holds(now: &Value, then: &Value) -> bool {
    match (now, then) {
        (_, Value::Null) => true,
        (Value::Object(now), Value::Object(then)) => {
            then.iter().all(|(key, then)| now.get(key).is_some_and(|now| holds(now, then)))
        }
        (Value::Array(now), Value::Array(then)) => {
            let mut rest = now.iter();
            then.iter().all(|then| rest.any(|now| holds(now, then)))
        }
        _ => now == then,
    }
}

/// The site's entries are as they were, and no ended token works.
async fn assert_sites_are_served_as_before(site: &Site) {
    let then = recorded();
    let ask = async |route: &str, token: &str| {
        let request = site.anonymous(&format!("/{route}/ws/atomfeed/patient/recent"));
        request.bearer_auth(then["tokens"][token].as_str().unwrap()).send().await.unwrap()
    };
    assert_eq!(ask("ahero", "ended").await.status(), 401);
    assert_eq!(ask("bondo", "retired").await.status(), 401);
    let entries = |page: &str| page[page.find("<entry>").unwrap()..].to_owned();
    let page = ask("ahero", "ahero").await.text().await.unwrap();
    assert_eq!(entries(&page), entries(then["page"].as_str().unwrap()));
    assert!(page.contains("ann-2") && !page.contains(BEN) && !page.contains(DEE));
}

on!(its_journal_configuration_and_plugin_keep_working: sqlite, postgres);
async fn its_journal_configuration_and_plugin_keep_working(journal: Engine) {
    let (mut site, then) = (unpacked().await, recorded());
    if journal == Engine::Postgres {
        // A copy has the format of its original, so later migrations run on PostgreSQL.
        let url = Database::create(journal, site.dir.path()).await.url;
        site.ok(&["journal", "copy", &url]);
        site.edit("feedweir.toml", "sqlite://feedweir.db", &url);
        site.journal = Some(url);
    }
    site.ok(&["journal", "verify"]);
    site.start().await;
    assert_has(site.wait_for_state("/routes/held", "paused").await, &["filters"]);
    for (path, then) in then["answers"].as_object().unwrap() {
        eventually(path, async || match site.get(path).await {
            now if holds(&now, then) => Ok(()),
            now => Err(format!("{now}\nin place of {then}")),
        })
        .await;
    }
    assert!(holds(&site.json(&["config", "history"]), &then["history"]));
    let metrics = site.admin(reqwest::Method::GET, "/metrics").send().await.unwrap().text().await.unwrap();
    for name in then["metrics"].as_array().unwrap() {
        assert_has(&metrics, &[&format!("# TYPE {} ", name.as_str().unwrap())]);
    }
    assert_sites_are_served_as_before(&site).await;

    let [entries, messages] = ["entries.jsonl", "messages.jsonl"].map(|file| site.read(file).lines().count());
    // Only the journal's memory of the lookup can say whose visit this was.
    site.db.run("delete from person where person_id = 1; delete from visit where uuid = 'ann-2'").await;
    let entry = site.entries(entries + 1).await.remove(entries);
    assert_has(
        &entry,
        &["ann-2", "DELETED", "0a000000", "\"tags\":[\"from a file\"]", "\"puppet\":\"from a file\""],
    );
    assert_has(&site.lines("messages.jsonl", messages + 1).await[messages], &["ann-2"]);
}

#[tokio::test]
async fn its_backup_is_restored_with_what_was_decided_since() {
    let mut site = unpacked().await;
    site.shell("rm -r feedweir* sites plugins *.json").await;
    site.ok(&["restore", "backups"]);
    site.start().await;
    assert_sites_are_served_as_before(&site).await;
}

/// A journal refuses a migration that differs by a byte from the one that it has run.
#[test]
fn no_released_migration_has_changed() {
    let digests = [
        include_str!("../host/journal/migrations/sqlite/0001_logs.sql"),
        include_str!("../host/journal/migrations/sqlite/0002_narrowing.sql"),
        include_str!("../host/journal/migrations/postgres/0001_logs.sql"),
        include_str!("../host/journal/migrations/postgres/0002_narrowing.sql"),
    ]
    .map(|sql| wasm::digest(sql.as_bytes())[..12].to_owned());
    assert_eq!(digests, ["00312839ce15", "cfe34fc753a5", "28f2fc07427c", "81e8c5e44773"]);
}
