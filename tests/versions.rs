//! The kept versions of a plugin: their history, a rollback, and a restart.

use crate::support::wasm::{self, digest, tagging};
use crate::support::*;

async fn release(site: &Site, wasm: &[u8]) {
    site.write("plugins/mine.wasm", wasm);
    site.wait_for_plugin("mine", wasm).await;
}

async fn running(wasm: &[u8]) -> Site {
    let mut site = Site::new("filters = ['mine']").await;
    site.write("plugins/mine.wasm", wasm);
    site.start().await;
    site
}

fn history(site: &Site) -> Vec<String> {
    each(site.json(&["plugin", "history", "mine"])["versions"].as_array().unwrap(), "digest")
}

#[tokio::test]
async fn a_rollback_goes_to_what_ran_before_and_not_to_what_was_rolled_back() {
    let [one, two, bad, three] = ["one", "two", "bad", "three"].map(tagging);
    let mut site = running(&one).await;
    assert_has(site.fails(&["plugin", "rollback", "mine"]), &["no version ran before"]);
    release(&site, &two).await;
    release(&site, &bad).await;
    let roll_back = async |more: &[&str], to: &[u8]| {
        assert_has(site.ok(&[&["plugin", "rollback", "mine"], more].concat()), &[&digest(to)[..12]]);
        site.wait_for_plugin("mine", to).await;
    };
    roll_back(&[], &two).await;
    release(&site, &three).await;
    roll_back(&[], &two).await;
    roll_back(&[], &one).await;
    roll_back(&[&digest(&three)[..8].to_uppercase()], &three).await;
    assert_eq!(history(&site), [&three, &one, &two, &bad].map(|wasm| digest(wasm)));

    site.write("plugins/mine.wasm", "cut short");
    site.wait_for_state("/plugins/mine", "stale").await;
    assert_has(site.ok(&["plugin", "list", "mine"]), &["stale", &digest(&three)]);
    assert_has(site.ok(&["plugin", "history", "mine"]), &["last good", "has not run"]);
    roll_back(&[], &three).await;
    site.db.insert([Row::new("a")]).await;
    assert_eq!(site.entries(1).await[0]["tags"], json!(["three"]));

    assert_has(site.fails(&["plugin", "rollback", "mine", "xyz"]), &["no version \"xyz\" is kept"]);
    assert_has(site.fails(&["plugin", "rollback", "mien"]), &["did you mean \"mine\""]);
    assert_has(site.fails(&["plugin", "history", "match"]), &["is bundled"]);

    site.stop().await;
    assert_eq!(site.json(&["plugin", "rollback", "mine"])["digest"], digest(&one));
    assert_has(site.fails(&["plugin", "rollback", "mine"]), &["no version ran before"]);
    site.write("feedweir-versions/mine/history.json", "[{");
    assert_eq!(site.json(&["plugin", "rollback", "mine", &digest(&bad)])["digest"], digest(&bad));
    site.write(&format!("feedweir-versions/mine/{}.wasm", digest(&two)), &bad);
    assert_has(site.fails(&["plugin", "rollback", "mine", &digest(&two)]), &["is damaged"]);
}

#[tokio::test]
async fn ten_versions_are_kept() {
    let all = Vec::from_iter(numbered("v", 0..12).iter().map(|tag| tagging(tag)));
    let site = running(&all[0]).await;
    for wasm in &all[1..] {
        release(&site, wasm).await;
    }
    assert_eq!(history(&site), Vec::from_iter(all[2..].iter().rev().map(|wasm| digest(wasm))));
    assert_eq!(site.path("feedweir-versions/mine").read_dir().unwrap().count(), 11);
}

#[tokio::test]
async fn the_last_good_version_survives_a_restart_but_not_the_removal_of_its_file() {
    let mut site = running(&tagging("good")).await;
    site.kill();
    site.write("plugins/mine.wasm", "cut short");
    for count in 1..=2 {
        site.start().await;
        let plugin = site.wait_for_state("/plugins/mine", "stale").await;
        assert_has(plugin, &["the last good version is running"]);
        site.db.insert([Row::new("a")]).await;
        assert_eq!(site.entries(count).await[count - 1]["tags"], json!(["good"]));
        site.stop().await;
    }

    std::fs::remove_file(site.path("plugins/mine.wasm")).unwrap();
    site.start().await;
    site.wait_for_state("/routes/main", "paused").await;
    site.write("plugins/mine.wasm", "another plugin, cut short");
    site.wait_for_state("/plugins/mine", "failed").await;
    site.stop().await;
    site.start().await;
    site.wait_for_state("/plugins/mine", "failed").await;
    site.wait_for_state("/routes/main", "paused").await;
    site.ok(&["plugin", "rollback", "mine"]);
    site.wait_for_state("/routes/main", "running").await;
}

#[tokio::test]
async fn explain_runs_the_version_that_handled_the_event() {
    let (good, broken, mended) = (tagging("good"), wasm::filter("x", "", "unreachable"), tagging("mended"));
    let mut site = running(&good).await;
    let step = |site: &Site, uuid: &str| {
        let fate = site.json(&["explain", uuid])["events"][0]["routes"][0].take();
        let step = &fate["steps"][0];
        [&fate["outcome"], &step["verdict"], &step["version"]]
            .map(|text| text.as_str().unwrap_or("").to_owned())
    };
    site.db.insert([Row::new("early")]).await;
    site.entries(1).await;
    release(&site, &broken).await;
    site.db.insert([Row::new("late")]).await;
    assert_eq!(site.parked(1).await[0]["version"], digest(&broken)[..12]);
    assert_eq!(step(&site, "early"), ["published", "keep, with the tags good", &digest(&good)[..12]]);

    release(&site, &mended).await;
    assert_has(step(&site, "late").join(" "), &["parked failed: it trapped", &digest(&broken)[..12]]);
    site.ok(&["parked", "retry", "--all"]);
    release(&site, &broken).await;
    site.stop().await;
    site.start().await;
    assert_eq!(step(&site, "late"), ["published", "keep, with the tags mended", &digest(&mended)[..12]]);

    std::fs::remove_dir_all(site.path("feedweir-versions")).unwrap();
    assert_eq!(step(&site, "early"), ["published", "", ""]);
}

#[tokio::test]
async fn explain_shows_the_drop_of_a_retried_event_and_not_its_earlier_failure() {
    let mut site = running(&wasm::filter("x", "", "unreachable")).await;
    site.db.insert([Row::new("a").with(json!({"drop": "not ours"}))]).await;
    site.parked(1).await;
    release(&site, PUPPET).await;
    site.ok(&["parked", "retry", "--all"]);
    assert_has(site.ok(&["explain", "a"]), &["dropped: filter \"mine\" drops it: not ours"]);
}
