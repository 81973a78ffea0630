//! Backups, their folder, and restores.

mod by_hand;

use std::os::unix::fs::PermissionsExt;
use std::path::{Path, PathBuf};

use tempfile::TempDir;

use crate::support::*;

const ANN: &str = "0a000000-0000-4000-8000-00000000000a";
const BEN: &str = "0b000000-0000-4000-8000-00000000000b";
const CY: &str = "0c000000-0000-4000-8000-00000000000c";

fn table(dir: &Path, more: &str) -> String {
    format!("[backup]\ndir = '{}'\n{more}\n", dir.display())
}

fn files_in(dir: &Path) -> Vec<PathBuf> {
    let all = dir.read_dir().unwrap().map(|file| file.unwrap().path());
    let mut all =
        Vec::from_iter(all.flat_map(|path| {
            if path.is_dir() { [files_in(&path), vec![path]].concat() } else { vec![path] }
        }));
    all.sort();
    all
}

fn journals_in(dir: &Path) -> Vec<PathBuf> {
    files_in(dir).into_iter().filter(|path| path.ends_with("journal.db")).collect()
}

impl Site {
    /// Kills it, and deletes all but the application's database. On PostgreSQL the journal's database starts empty.
    async fn lose_everything(&mut self) {
        self.kill();
        for file in self.dir.path().read_dir().unwrap().map(|file| file.unwrap().path()) {
            if !self.db.url.contains(file.to_str().unwrap().trim_end_matches("-wal").trim_end_matches("-shm"))
            {
                std::fs::remove_file(&file).or_else(|_| std::fs::remove_dir_all(&file)).unwrap();
            }
        }
        if let Some(url) = &self.journal {
            Database::connect(Engine::Postgres, url).await.run("drop schema feedweir_journal cascade").await;
        }
    }

    fn restore(&self, dir: &TempDir) -> Value {
        self.json(&["restore", dir.path().to_str().unwrap()])
    }

    async fn backed_up(&self) {
        self.wait_for("/backup", |backup| backup["state"] == "running" && backup["under_way"] == false).await;
    }

    /// Starts a feedweir that reads this site's feed.
    async fn child(&self, name: &str, token: &str) -> Site {
        let mut child = Site::bare(Engine::Sqlite).await;
        let url = self.url(&format!("/{name}/ws/atomfeed"));
        child.source_type = "atom";
        child.source =
            format!("url = '{url}'\ncategories = ['all']\nauth.bearer = '{token}'\npoll_interval = '100ms'");
        child.configure("");
        child.start().await;
        child
    }

    /// Waits until its file has this uuid, and gives the uuids and the erased ids that it has.
    async fn received(&self, last: &str) -> Vec<String> {
        let text = eventually(last, async || {
            Some(self.read("entries.jsonl"))
                .filter(|text| text.contains(last) && text.ends_with('\n'))
                .ok_or_else(|| self.log())
        })
        .await;
        let entries = Vec::from_iter(text.lines().map(|line| serde_json::from_str::<Value>(line).unwrap()));
        uuids(&entries)
    }
}

fn rows(uuids: &[&str], subject: &str) -> Vec<Row> {
    uuids
        .iter()
        .map(|uuid| Row::new(uuid).subject(subject).with(json!({"shared-metadata": "true"})))
        .collect()
}

#[tokio::test]
async fn the_parents_whole_folder_is_lost_under_three_children_and_one_command_restores_it() {
    let (dir, mut parent) = (TempDir::new().unwrap(), Site::new("").await);
    parent.with_sites(&format!("feeds = 'feeds.json'\n{}", table(dir.path(), "")));
    let text = parent
        .read("feedweir.toml")
        .replace("[templates.clinic]\n", "[templates.clinic]\natom.page_size = 2\n");
    parent.write("feedweir.toml", text);
    parent.write(
        "feeds.json",
        parent.read("feeds.json").replace(r#""uuid":"{uuid}""#, r#""rest":"/r/{uuid}""#),
    );
    parent.start().await;
    let add = |parent: &Site, name| parent.add_site(name, "catchment.pattern='*%*%*%*%*'");
    let [ahero, bondo, old, closed] = ["ahero", "bondo", "rotated", "closed"].map(|name| add(&parent, name));
    let (online, mut offline) = (parent.child("ahero", &ahero).await, parent.child("bondo", &bondo).await);
    parent.db.insert(rows(&["a1", "a2"], ANN).into_iter().chain(rows(&["b1"], BEN))).await;
    online.received("b1").await;
    offline.received("b1").await;
    parent.ok(&["backup"]);

    parent.db.insert(rows(&["lost1", "lost2", "lost3", "lost4"], CY)).await;
    offline.received("lost4").await;
    offline.stop().await;
    let newcomer = parent.child("chulaimbo", &add(&parent, "chulaimbo")).await;
    newcomer.received("lost4").await;
    online.received("lost4").await;
    let rotated = parent.json(&["site", "rotate", "rotated"])["token"].as_str().unwrap().to_owned();
    assert_eq!(parent.answer_to("rotated", "1", &rotated).await, 200);
    parent.ok(&["site", "retire", "closed"]);
    parent.ok(&["mark", "set", BEN, "access"]);
    parent.ok(&["mark", "set", "lifted", "access"]);
    parent.ok(&["mark", "lift", "lifted", "access"]);
    parent.ok(&["erase", ANN, "--yes"]);
    parent.ok(&["erase", CY, "--yes"]);
    online.received(CY).await;
    let highest = parent.get("/admin/status").await["routes"]["main"]["entries"].as_i64().unwrap();
    parent.lose_everything().await;
    for file in
        files_in(dir.path()).iter().filter(|file| file.is_file() && file.to_str().unwrap().contains("/log-"))
    {
        let text = String::from_utf8_lossy(&std::fs::read(file).unwrap()).into_owned();
        assert!([ANN, BEN, CY].iter().all(|id| !text.contains(id)), "{file:?}");
    }

    let restored = parent.restore(&dir);
    assert_eq!(
        restored["applied"],
        json!({"erase": 2, "mark lift": 1, "mark set": 2, "site retire": 1, "site rotate": 1})
    );
    assert!(restored["lost_until"].is_string(), "{restored}");
    parent.start().await;
    offline.start().await;
    let page = parent.page_of("ahero", "1", &ahero).send().await.unwrap().text().await.unwrap();
    assert!(page.contains("<epoch ") && !page.contains("/r/a1"), "{page}");
    assert!(
        !parent.page_of("ahero", "2", &ahero).send().await.unwrap().text().await.unwrap().contains("/r/b1")
    );
    assert_eq!(each(parent.json(&["mark", "list"])["marks"].as_array().unwrap(), "id"), [BEN]);
    for (site, token, status) in
        [("rotated", &old, 401), ("rotated", &rotated, 200), ("closed", &closed, 401)]
    {
        assert_eq!(parent.answer_to(site, "1", token).await, status, "{site}");
    }
    assert!(!parent.path("sites/closed.toml").exists());
    let to = each(parent.json(&["disclosures", CY])["disclosures"].as_array().unwrap(), "to");
    assert!(
        ["ahero", "bondo", "chulaimbo", "sink:archive"].iter().all(|name| to.contains(&name.to_string())),
        "{to:?}"
    );
    assert_has(
        parent.ok(&["audit", "--client", "(restore)"]),
        &["erase", "mark set", "mark lift", "site retire", "site rotate"],
    );

    // An erasure covers only what came before it.
    parent.db.insert(rows(&["new1", "new2", "new3", "new4", "new5", "new6"], ANN)).await;
    for child in [&online, &offline, &newcomer] {
        let had = child.received("new6").await;
        assert!(
            had.ends_with(&numbered("new", 1..7)) && had.contains(&CY.into()) && had.contains(&ANN.into()),
            "{had:?}"
        );
        for once in ["b1", ANN] {
            assert_eq!(had.iter().filter(|uuid| *uuid == once).count(), 1, "{had:?}");
        }
        child.wait_for_state("/sources/app", "running").await;
    }
    parent.received("new6").await;
    let lines = Vec::from_iter(
        parent.read("entries.jsonl").lines().map(|line| serde_json::from_str::<Value>(line).unwrap()),
    );
    assert!(
        lines
            .iter()
            .filter(|line| line["uuid"].as_str().unwrap().starts_with("new"))
            .all(|line| line["seq"].as_i64() > Some(highest))
    );
    parent.wait_for("/sinks/archive/lag", |lag| lag == 0).await;
    assert_eq!(parent.ok(&["status", "--check"]), "");
}

#[tokio::test]
async fn a_backup_that_is_restored_twice_gives_no_seq_twice_and_lags_stay_true() {
    let dir = TempDir::new().unwrap();
    let mut site = Site::running(&format!("[readers.lab]\nroute = 'main'\n{}", table(dir.path(), ""))).await;
    site.backed_up().await;
    site.db.insert(rows(&["a", "b"], ANN)).await;
    site.entries(2).await;
    site.ok(&["backup"]);
    assert_has(
        site.fails(&["restore", dir.path().to_str().unwrap()]),
        &[if site.journal.is_some() { "empty database" } else { "another feedweir is running" }],
    );
    let (mut seen, mut tags) = (Vec::new(), std::collections::BTreeSet::new());
    for round in 0..3 {
        let page = site.admin(reqwest::Method::GET, "/main/ws/atomfeed/Nothing/recent").send().await.unwrap();
        assert!(tags.insert(page.headers()["etag"].clone()));
        site.db.insert(rows(&[&format!("n{round}")], BEN)).await;
        site.wait_for("/readers/lab/lag", |lag| lag == 3).await;
        let served = site.events("lab", "").await;
        assert_eq!(uuids(&served), ["a", "b", &format!("n{round}")]);
        assert!(seen.iter().all(|seq| served[2]["seq"].as_i64() > *seq));
        seen.push(served[2]["seq"].as_i64());
        site.lose_everything().await;
        site.restore(&dir);
        site.start().await;
    }
}

#[tokio::test]
async fn backups_are_private_rotated_and_the_newest_good_one_is_restored() {
    let dir = TempDir::new().unwrap();
    let folder = dir.path().join("disk/feedweir");
    let mut site = Site::running(&table(&folder, "keep = 2")).await;
    site.backed_up().await;
    for uuid in ["a", "b"] {
        site.db.insert(rows(&[uuid], ANN)).await;
        site.received(&format!("\"{uuid}\"")).await;
        site.ok(&["backup"]);
    }
    site.stop().await;
    assert_has(site.ok(&["backup"]), &["backup-000004", "verified"]);
    let journals = journals_in(&folder);
    assert_eq!(journals.len(), 2);
    for path in files_in(dir.path()) {
        assert_eq!(path.metadata().unwrap().permissions().mode() & 0o077, 0, "{path:?}");
    }
    let mut bytes = std::fs::read(&journals[1]).unwrap();
    *bytes.last_mut().unwrap() ^= 1;
    std::fs::write(&journals[1], bytes).unwrap();
    let edited = site.read("feedweir.toml") + "# an edit that must stay\n";
    site.lose_everything().await;
    site.write("feedweir.toml", &edited);

    assert_has(site.fails(&["restore", "."]), &["has no backup"]);
    let site::Ran { out, err, .. } = site.cli(&["restore", folder.to_str().unwrap()]);
    assert_has(err, &["backup-000004", "has changed since it was written"]);
    assert_has(
        out,
        &["backup-000003", "plugins/puppet.wasm", "must write them to the outbox again", "update markers"],
    );
    assert_eq!(site.read("feedweir.toml"), edited);
    site.start().await;
    assert_eq!(site.feed("Patient").entries(2).await.len(), 2);
}

#[tokio::test]
async fn a_folder_that_has_gone_shows_in_the_check_and_harms_nothing() {
    let dir = TempDir::new().unwrap();
    let [folder, away] = ["feedweir", "away"].map(|name| dir.path().join(name));
    let mut site = Site::running(&table(&folder, "")).await;
    site.backed_up().await;
    std::fs::rename(&folder, &away).unwrap();
    site.db.insert(rows(&["a"], ANN)).await;
    site.entries(1).await;
    site.ok(&["erase", ANN, "--yes"]);
    assert_has(site.fails(&["backup"]), &["has gone: mount its disk"]);
    assert_has(site.fails(&["status", "--check"]), &["backup: ", "has gone"]);
    assert!(!folder.exists());

    // What was decided meanwhile is written once it is back.
    std::fs::rename(&away, &folder).unwrap();
    site.ok(&["audit"]);
    site.lose_everything().await;
    let first = journals_in(&folder)[0].with_file_name("");
    assert_eq!(site.json(&["restore", first.to_str().unwrap()])["applied"], json!({"erase": 1}));
}

#[tokio::test]
async fn a_router_that_starts_afresh_by_mistake_leaves_the_lost_journals_backups_alone() {
    let dir = TempDir::new().unwrap();
    let mut site = Site::running(&table(dir.path(), "keep = 1\nevery = '1s'")).await;
    site.db.insert(rows(&["a"], ANN)).await;
    site.entries(1).await;
    site.ok(&["backup"]);
    site.lose_everything().await;
    site.configure(&table(dir.path(), "keep = 1\nevery = '1s'"));
    site.start().await;
    assert_has(site.wait_for_state("/backup", "retrying").await, &["another journal", "feedweir restore"]);
    site.fails(&["backup"]);
    site.stop().await;
    if site.journal.is_none() {
        assert!(site.restore(&dir)["replaced"].is_string());
        site.start().await;
        site.feed("Patient").entries(1).await;
    }
}

#[tokio::test]
async fn an_empty_mount_point_is_no_folder_and_a_disk_that_comes_back_gets_what_it_missed() {
    let dir = TempDir::new().unwrap();
    let [folder, first, second] = ["mounted", "first", "second"].map(|name| dir.path().join(name));
    let mut site = Site::running(&table(&folder, "")).await;
    site.backed_up().await;
    std::fs::rename(&folder, &first).unwrap();
    std::fs::create_dir(&folder).unwrap();
    assert_has(site.cli(&["mark", "set", BEN, "access"]).err, &["would undo it", "has lost its backups"]);
    site.ok(&["backup"]);
    site.ok(&["mark", "set", ANN, "access"]);
    site.stop().await;
    std::fs::rename(&folder, &second).unwrap();
    std::fs::rename(&first, &folder).unwrap();
    site.start().await;
    site.wait_for("/backup/kept", |kept| kept == 2).await;
    site.lose_everything().await;
    site.ok(&["restore", folder.to_str().unwrap()]);
    site.start().await;
    assert_eq!(each(site.json(&["mark", "list"])["marks"].as_array().unwrap(), "id"), [ANN, BEN]);
}

async fn on_sqlite(route: &str) -> Site {
    let mut site = Site::new("").await;
    site.journal = None;
    site.configure(route);
    site.start().await;
    site.backed_up().await;
    site
}

#[tokio::test]
async fn a_restore_takes_what_the_replaced_journal_could_not_log_and_tells_of_a_damaged_log() {
    let dir = TempDir::new().unwrap();
    let [folder, away] = ["feedweir", "away"].map(|name| dir.path().join(name));
    let mut site = on_sqlite(&table(&folder, "")).await;
    site.ok(&["mark", "set", BEN, "access"]);
    std::fs::rename(&folder, &away).unwrap();
    site.ok(&["mark", "set", ANN, "access"]);
    site.stop().await;
    std::fs::rename(&away, &folder).unwrap();
    let log =
        files_in(&folder).into_iter().find(|file| file.to_str().unwrap().contains("/decisions-")).unwrap();
    std::fs::write(&log, format!("!{}", std::fs::read_to_string(&log).unwrap())).unwrap();
    let restored = site.json(&["restore", folder.to_str().unwrap()]);
    assert_eq!((&restored["applied"], &restored["damaged"]), (&json!({"mark set": 1}), &json!(1)));
    site.start().await;
    assert_has(site.fails(&["status", "--check"]), &["the backup's log is damaged"]);
}

#[tokio::test]
async fn a_trial_beside_the_router_gets_none_of_its_folder() {
    let dir = TempDir::new().unwrap();
    let (mut site, mut trial) = (on_sqlite(&table(dir.path(), "")).await, Site::new("").await);
    trial.journal = None;
    trial.configure(&table(dir.path(), ""));
    assert_eq!(trial.restore(&dir)["is_trial"], true);
    trial.start().await;
    trial.ok(&["mark", "set", ANN, "access"]);
    assert_has(trial.fails(&["backup"]), &["another copy of this journal"]);
    site.stop().await;
    trial.fails(&["backup"]);
    site.start().await;
    assert_eq!(site.json(&["mark", "list"])["marks"], json!([]));
    assert_eq!(site.ok(&["status", "--check"]), "");
}

#[tokio::test]
async fn a_child_loses_nothing_when_the_wrong_backup_is_restored_and_then_the_right_one() {
    let dir = TempDir::new().unwrap();
    let mut site = Site::new("").await;
    site.write("feeds.json", r#"{"feedConfigurations": [{"kind": "*", "enabled": true, "category": "all", "linkTemplates": {"rest": "/r/{uuid}"}}]}"#);
    site.configure(&format!("feeds = 'feeds.json'\natom.page_size = 3\n{}", table(dir.path(), "")));
    site.start().await;
    site.backed_up().await;
    let mut child = site.child("main", site::ADMIN_TOKEN).await;
    let mut backups = Vec::new();
    for (count, uuids) in [(2, &["r1", "r2"][..]), (5, &["r3", "r4", "r5"])] {
        site.db.insert(rows(uuids, ANN)).await;
        site.entries(count).await;
        backups.push(site.json(&["backup"])["path"].as_str().unwrap().to_owned());
        if count == 2 {
            child.received("r2").await;
            child.stop().await;
        }
    }
    for (backup, uuid) in backups.iter().zip(["wrong", "right"]) {
        site.lose_everything().await;
        site.ok(&["restore", backup]);
        site.start().await;
        site.db.insert(rows(&[uuid], ANN)).await;
        child.start().await;
        child.received(uuid).await;
        child.stop().await;
    }
    assert!(child.received("right").await.ends_with(&["r3", "r4", "r5", "right"].map(String::from)));
}
