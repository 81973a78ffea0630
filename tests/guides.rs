//! Each guide works as it is printed. Those for plugins are in `second_day`, the lab's orders in `lab_orders`, and
//! installing a package in `setup/as-debian-admin`.

use crate::support::ferroehr::{Cdr, composition, id};
use crate::support::guide::Guide;
use crate::support::synced::{METADATA, installation, patient};
use crate::support::*;

const PATIENT: &str = "9a2e1f4c-8c3a-4d2e-9b1a-3c5d7e9f1a2b";

/// The pages shorten a patient's id.
fn about_a_patient(page: &str) -> Guide {
    Guide::new(&page.replace("9a2e…", PATIENT))
}

async fn until_printed(site: &Site, command: &[&str], text: &str) {
    eventually(text, async || {
        Some(site.ok(command)).filter(|said| said.contains(text)).ok_or_else(|| site.ok(command))
    })
    .await;
}

fn token_of(site: &Site, client: &str) -> String {
    let config: toml::Table = site.read("feedweir.toml").parse().unwrap();
    config["clients"][client]["token"].as_str().unwrap().into()
}

on!(an_applications_outbox_becomes_a_feed: postgres, mysql);
async fn an_applications_outbox_becomes_a_feed(engine: Engine) {
    const PAGE: &str = include_str!("../docs/first-feed.md");
    let (mut site, mut guide) = (Site::bare(engine).await, Guide::new(PAGE));
    let sql = Vec::from_iter(PAGE.split("```sql\n").skip(1).map(|rest| rest.split("```").next().unwrap()));
    let (user, mut url) = (
        format!("u{:.12}", uuid::Uuid::new_v4().simple().to_string()),
        url::Url::parse(&site.db.url).unwrap(),
    );
    let grants = sql[usize::from(engine == Engine::MySql)].replace(" feedweir", &format!(" {user}"));
    site.db.run(&grants.replace('…', "x").replace("app.", "")).await;
    url.set_username(&user).and(url.set_password(Some("x"))).unwrap();
    site.db.url = url.into();

    guide.init(&mut site).await;
    site.environment.push(("TOKEN".into(), token_of(&site, "consumer")));
    guide.through(&mut site, "feedweir run").await;
    site.db.run(sql[2]).await;
    site.entries(1).await;
    assert_has(guide.through(&mut site, "curl").await, &["<entry>", "/patients/5f1c"]);
    let said = guide.through(&mut site, "feedweir config revert").await;
    assert_has(said, &["1 would stop going out", "route \"main\": published", "back as in version 1"]);
    eventually("all to be well", async || {
        Some(site.cli(&["status", "--check"]).out).filter(String::is_empty).ok_or_else(String::new)
    })
    .await;
    guide.through(&mut site, "feedweir status").await;
    guide.assert_all_run();
}

#[tokio::test]
#[ignore = "needs MariaDB, which tests/run starts"]
async fn a_parent_gets_sites_and_a_child_syncs_with_it() {
    let (mut parent, mut child) =
        (installation(Engine::MySql, 100).await, installation(Engine::MySql, 5000).await);
    let metadata = METADATA.replace("'Ahero'", "'Ahero Health Centre'");
    parent.db.change(&format!("{metadata} {} {}", patient("own", "ahero"), patient("other", "bondo"))).await;
    let mut sites = Guide::new(include_str!("../docs/sites.md"));
    sites.init(&mut parent).await;
    parent.write("clinics.txt", "ahero Ahero Health Centre\nbondo Bondo\n");
    let said = sites.through(&mut parent, "feedweir site list --unplaced").await;
    assert_has(said, &["Added site \"ahero\"", "Of 2 patients, 0 belong to no site"]);
    assert_has(parent.read("tokens/bondo.json"), &["\"token\""]);
    assert_has(
        sites.through(&mut parent, "feedweir site retire").await,
        &["bondo", "has a new token", "Retired site \"ahero\""],
    );
    sites.assert_all_run();

    let mut sync = Guide::new(include_str!("../docs/sync.md"));
    let said = sync.through(&mut parent, "feedweir site add").await;
    let lines = Vec::from_iter(said.lines().skip_while(|line| *line != "[sync.parent]").take(3));
    sync.init(&mut child).await;
    child.edit("feedweir.toml", "[sync.parent]\nurl = \"https://parent.example/ahero\"", &lines.join("\n"));
    sync.through(&mut child, "feedweir status").await;
    until_printed(&child, &["status"], "in step").await;
    sync.through(&mut child, "feedweir sync verify").await;
    assert_eq!(child.db.uuids("obs").await, ["own-o"]);

    child.ok(&["pause", "sync:parent"]);
    for (site, value) in [(&mut parent, "upstairs"), (&mut child, "downstairs")] {
        site.db.change(&format!("update obs set value_text = '{value}' where uuid = 'own-o'")).await;
        site.db.wait_for_rows_left(0).await;
    }
    child.ok(&["resume", "sync:parent"]);
    until_printed(&child, &["parked", "list"], "own-o").await;
    assert_has(
        sync.through(&mut child, "feedweir parked resolve").await,
        &["upstairs", "downstairs", "is resolved"],
    );
    until_printed(&child, &["status"], "in step").await;
    sync.through(&mut child, "feedweir sync verify --repair").await;
    assert_eq!(child.db.value_of("own-o").await, "upstairs");
    sync.assert_all_run();
}

#[tokio::test]
#[ignore = "needs MariaDB and curl, which tests/run sets up"]
async fn bahmnis_feed_is_taken_over() {
    let (mut site, mut guide) =
        (Site::bare(Engine::MySql).await, Guide::new(include_str!("../docs/bahmni.md")));
    crate::event_records::create_tables(&mut site, &crate::event_records::rows(1..=2)).await;
    guide.init(&mut site).await;
    guide.through(&mut site, "feedweir run").await;
    until_printed(&site, &["status"], "entries 2").await;
    assert_has(guide.through(&mut site, "curl").await, &["/openmrs/ws/rest/v1/patient/"]);
    guide.assert_all_run();
}

#[tokio::test]
#[ignore = "needs curl, which tests/run installs"]
async fn ferroehr_is_read() {
    let (cdr, mut site) = (Cdr::start().await, Site::bare(Engine::Sqlite).await);
    let mut guide = Guide::new(include_str!("../docs/ferroehr.md"));
    cdr.lock().commit(Some(1), [composition(2)]);
    guide.init(&mut site).await;
    site.edit("feedweir.toml", "http://127.0.0.1:8080", &cdr.url);
    site.environment.push(("TOKEN".into(), token_of(&site, "consumer")));
    guide.through(&mut site, "feedweir run").await;
    until_printed(&site, &["status"], "entries 1").await;
    assert_has(guide.through(&mut site, "curl").await, &[&format!("/composition/{}", id(2))]);
    guide.assert_all_run();
}

#[tokio::test]
async fn a_route_is_changed_explained_and_changed_back() {
    let mut site = Site::new("").await;
    let ahero = |number: usize| {
        format!(
            "[routes.ahero]\nsources = ['app']\nfilters = ['catchment']\nsettings.catchment.pattern = '{number}'"
        )
    };
    site.configure(&ahero(1));
    site.write("plugins/no-obs.wasm", PUPPET);
    site.write("build/catchment.wasm", wasm::tagging("rebuilt"));
    site.write("new-feeds.json", include_str!("../config/sql/feeds.json"));
    site.start().await;
    for version in 2..=6 {
        site.configure(&ahero(version));
        site.wait_for("/config/version", |own| own == version).await;
    }
    let before = site.read("feedweir.toml");
    site.db.insert([Row::new(PATIENT).with(json!({"catchment": "KE%Kisumu%Nyando%Awasi%1"}))]).await;
    site.routed("ahero", 1).await;

    let mut explaining = about_a_patient(include_str!("../docs/explain.md"));
    assert_has(explaining.all(&mut site).await, &["route \"main\": published", "route \"ahero\": dropped"]);
    let said = Guide::new(include_str!("../docs/changing.md")).all(&mut site).await;
    assert_has(said, &["1 would newly go out", "This is version 7", "Awasi", "back as in version 6"]);
    assert_eq!(site.read("feedweir.toml"), before);
}

#[tokio::test]
async fn a_patient_is_accounted_for_marked_and_erased() {
    let mut site = Site::new("").await;
    site.edit("feedweir.toml", "sources.app", "sources.emr");
    site.edit("feedweir.toml", "['app']", "['emr']");
    site.start().await;
    site.db.insert([Row::new(PATIENT), Row::new("1").subject("7"), Row::new("7").subject("12")]).await;
    site.delivered("archive", 3).await;
    let mut guide = about_a_patient(include_str!("../docs/privacy.md"));
    assert_has(guide.through(&mut site, "feedweir disclosures").await, &["sink:archive"]);
    guide.through(&mut site, "feedweir mark set 7 access --subject").await;
    assert_eq!(site.get("/admin/marks").await["marks"].as_array().unwrap().len(), 2);
    site.ok(&["erase", PATIENT, "--yes"]);
    assert_has(guide.all(&mut site).await, &["erase", "admin"]);
}

#[tokio::test]
async fn a_backup_is_restored_and_a_journal_salvaged() {
    let (mut site, disk) = (Site::bare(Engine::Sqlite).await, tempfile::TempDir::new().unwrap());
    let page = include_str!("../docs/backup.md").replace("/mnt/backup", disk.path().to_str().unwrap());
    site.top = page.split_once("```toml\n").unwrap().1.split_once("```").unwrap().0.into();
    site.configure("");
    site.ok(&["outbox", "install", "app"]);
    site.start().await;
    site.db.insert([Row::new("a")]).await;
    site.delivered("archive", 1).await;
    site.ok(&["backup"]);
    site.kill();
    site.shell("rm -r feedweir*").await;

    let mut guide = Guide::new(&page);
    guide.through(&mut site, "feedweir run").await;
    assert_eq!(site.feed("patient").entries(1).await.len(), 1);
    site.stop().await;
    guide.all(&mut site).await;
    site.shell("rm -f feedweir.db-wal && mv saved.db feedweir.db").await;
    site.start().await;
    assert_eq!(site.feed("patient").entries(1).await.len(), 1);
}

#[tokio::test]
async fn completions_man_pages_and_the_schema_are_written() {
    let mut site = Site::bare(Engine::Sqlite).await;
    site.environment.push(("HOME".into(), site.dir.path().to_str().unwrap().into()));
    let section =
        include_str!("../docs/install.md").split("\n## ").find(|own| own.starts_with("Completions"));
    Guide::new(section.unwrap()).all(&mut site).await;
    assert_has(site.read(".local/share/bash-completion/completions/feedweir"), &["disclosures"]);
    assert_has(site.read(".local/share/man/man1/feedweir-run.1"), &["SYNOPSIS"]);
    assert_has(site.read("feedweir.schema.json"), &["on_missing"]);
}
