//! Changes to plugins and configuration, with no restart.

use std::fs;
use std::io::Write;
use std::os::unix::fs::symlink;

use reqwest::Method;
use tokio_util::sync::CancellationToken;

use crate::support::wasm::{self, tagging};
use crate::support::*;

async fn with_filter(wasm: &[u8]) -> Site {
    let mut site = Site::new("filters = ['mine']").await;
    site.write("plugins/mine.wasm", wasm);
    site.start().await;
    site
}

/// Sends one event through, and gives its entry.
async fn next_entry(site: &mut Site) -> Value {
    let count = site.read("entries.jsonl").lines().count() + 1;
    site.db.insert([Row::new("u")]).await;
    site.entries(count).await.pop().unwrap()
}

async fn assert_version(site: &mut Site, tag: &str) {
    site.wait_for_plugin("mine", &tagging(tag)).await;
    assert_eq!(next_entry(site).await["tags"], json!([tag]));
}

#[tokio::test]
async fn a_plugin_is_picked_up_however_its_file_arrives() {
    let mut site = Site::new("filters = ['mine']").await;
    let root = site.dir.path().to_owned();
    let at = |name: &str| root.join(name);
    fs::remove_dir_all(at("plugins")).unwrap();
    site.start().await;
    site.wait_for_state("/routes/main", "paused").await;

    site.write("plugins/mine.wasm", tagging("new folder"));
    assert_version(&mut site, "new folder").await;

    // The same size and the same time, as `rsync -t` may leave it.
    let modified = at("plugins/mine.wasm").metadata().unwrap().modified().unwrap();
    site.write("plugins/mine.wasm", tagging("very place"));
    fs::File::open(at("plugins/mine.wasm")).unwrap().set_modified(modified).unwrap();
    assert_version(&mut site, "very place").await;

    site.write("plugins/.mine.wasm", tagging("renamed"));
    fs::rename(at("plugins/.mine.wasm"), at("plugins/mine.wasm")).unwrap();
    assert_version(&mut site, "renamed").await;

    site.write("next/mine.wasm", tagging("whole folder"));
    fs::rename(at("plugins"), at("previous")).and_then(|()| fs::rename(at("next"), at("plugins"))).unwrap();
    assert_version(&mut site, "whole folder").await;

    // As Kubernetes swaps a mounted volume: the plugin's own link never changes.
    fs::remove_file(at("plugins/mine.wasm")).unwrap();
    symlink("../current/mine.wasm", at("plugins/mine.wasm")).unwrap();
    for version in ["one", "two"] {
        site.write(&format!("{version}/mine.wasm"), tagging(version));
        symlink(version, at("link")).and_then(|()| fs::rename(at("link"), at("current"))).unwrap();
        assert_version(&mut site, version).await;
    }
}

#[tokio::test]
async fn the_last_good_version_runs_through_a_slow_copy() {
    let mut site = with_filter(&tagging("old")).await;
    let new = tagging("new");
    let mut file = fs::File::create(site.path("plugins/mine.wasm")).unwrap();
    for part in new[..new.len() / 2].chunks(new.len() / 7) {
        file.write_all(part).unwrap();
        site.wait_for_state("/plugins/mine", "stale").await;
        assert_eq!(next_entry(&mut site).await["tags"], json!(["old"]));
    }
    file.write_all(&new[new.len() / 2..]).unwrap();
    assert_version(&mut site, "new").await;
}

#[tokio::test]
async fn a_bad_file_leaves_the_last_good_version_running_and_says_what_is_wrong() {
    let mut site = with_filter(&tagging("good")).await;
    let prebuilt =
        |name| fs::read(format!("{}/plugins/prebuilt/{name}.wasm", env!("CARGO_MANIFEST_DIR"))).unwrap();
    let component = |items: &str| wat::parse_str(format!("(component {items})")).unwrap();
    let empty_filter = r#"(instance $i) (export "feedweir:plugin/filter@1.0.0" (instance $i))"#;
    for (content, cause) in [
        (tagging("good")[..200].to_vec(), "cut short"),
        (Vec::new(), "it is empty"),
        (PUPPET[..50_000].to_vec(), "cut short"),
        (b"<html>404</html>".to_vec(), "not WebAssembly"),
        (component(&empty_filter.replace("@1.0.0", "@2.0.0")), "it exports feedweir:plugin/filter@2.0.0"),
        (component(empty_filter), "no function `configure`"),
        (component(&format!(r#"(import "magic" (func)) {empty_filter}"#)), "imports something"),
        (prebuilt("touch-parent"), "is a feed-writer, not a filter"),
        (prebuilt("catchment"), "refuses its settings: `pattern` is missing"),
    ] {
        site.write("plugins/mine.wasm", content);
        let plugin = site
            .wait_for("/plugins/mine", |plugin| {
                plugin["error"].to_string().contains(cause) && plugin["state"] == "stale"
            })
            .await;
        assert_eq!(plugin["digest"], wasm::digest(&tagging("good")));
        site.wait_for_log(cause).await;
        assert_eq!(next_entry(&mut site).await["tags"], json!(["good"]));
    }
    assert_has(site.ok(&["status"]), &["stale", "the last good version is running"]);

    // The log must not end on an error that is over.
    site.write("plugins/mine.wasm", tagging("good"));
    site.wait_for_state("/plugins/mine", "loaded").await;
    next_entry(&mut site).await;
    let log = site.log();
    assert_has(log.lines().rfind(|line| line.contains("plugin \"mine\"")).unwrap(), &["is loaded"]);
}

#[tokio::test]
async fn removing_a_plugin_pauses_its_route_and_no_other() {
    let mut site = with_filter(&tagging("first")).await;
    site.reconfigure("filters = ['mine']\n[routes.other]\nsources = ['app']").await;
    fs::remove_file(site.path("plugins/mine.wasm")).unwrap();
    assert_has(site.wait_for_state("/routes/main", "paused").await, &["filter \"mine\" not found"]);
    site.db.insert([Row::new("waits")]).await;
    site.wait_for("/routes/other/entries", |entries| entries == 1).await;

    // What was removed is no last good version, and the rest of the file can still be changed.
    site.write("plugins/mine.wasm", "half");
    site.wait_for_state("/plugins/mine", "failed").await;
    site.reconfigure("filters = ['mine']").await;
    site.wait_for("/routes/main", |route| route["state"] == "paused" && route["lag"] == 1).await;
    site.write("plugins/mine.wasm", tagging("second"));
    assert_eq!(site.entries(1).await[0]["tags"], json!(["second"]));
}

#[tokio::test]
async fn a_file_shadows_a_bundled_plugin_and_a_new_builder_is_found_by_its_kind() {
    let mut site = Site::running("filters = ['match']").await;
    site.write("plugins/match.wasm", tagging("shadow"));
    site.write("plugins/atomfeed.PatientFeedBuilder.wasm", &PUPPET[..100]);
    site.wait_for_plugin("match", &tagging("shadow")).await;
    site.wait_for_state("/plugins/atomfeed.PatientFeedBuilder", "failed").await;
    let entry = next_entry(&mut site).await;
    assert_eq!([&entry["tags"], &entry["links"]], [&json!(["shadow"]), &json!({})]);

    site.write("plugins/atomfeed.PatientFeedBuilder.wasm", PUPPET);
    site.wait_for_plugin("atomfeed.PatientFeedBuilder", PUPPET).await;
    assert_eq!(next_entry(&mut site).await["links"], json!({"puppet": "/built"}));
}

#[tokio::test]
async fn under_load_each_event_is_handled_once_and_by_one_configuration() {
    let version = |number: usize| {
        format!(
            "feeds = 'feeds.json'\nfilters = ['puppet']\nsettings.puppet.tag = 'v{number}'\natom.page_size = {}",
            10 + number
        )
    };
    let mut site = Site::new(&version(0)).await;
    let feed = json!({"kind": "*", "enabled": true, "feedBuilder": "puppet", "feedWriter": "puppet"});
    site.write("feeds.json", json!({"feedConfigurations": [feed]}).to_string());
    site.start().await;
    let (mut db, stop) = (site.db.session().await, CancellationToken::new());
    let stopped = stop.clone();
    let writer = tokio::spawn(async move {
        let mut count = 0;
        while !stopped.is_cancelled() {
            db.insert(Row::many(&numbered("r", count..count + 5))).await;
            count += 5;
            tokio::time::sleep(std::time::Duration::from_millis(10)).await;
        }
        count
    });
    for number in 1..=8 {
        site.source = format!("url = '{}'\ntimeout = '{}s'", site.db.url, 10 + number);
        site.reconfigure(&version(number)).await;
        let seen = async || {
            site.read("entries.jsonl").contains(&format!("v{number}")).then_some(()).ok_or_else(String::new)
        };
        eventually("the new version's entries", seen).await;
    }
    stop.cancel();
    let count = writer.await.unwrap();

    let entries = site.entries(count).await;
    assert_eq!(uuids(&entries), numbered("r", 0..count));
    assert!(
        entries
            .iter()
            .all(|entry| entry["tags"][0] == entry["title"] && entry["links"]["puppet"] == entry["title"])
    );
    assert!(each(&entries, "title").is_sorted());
    assert_eq!(atom_client::ids(&site.feed("patient").entries(count).await), each(&entries, "id"));
}

#[tokio::test]
async fn sources_routes_sinks_and_clients_come_and_go() {
    let mut site = Site::running("").await;
    let lab = "[sources.lab]\ntype = 'sql'\nurl = 'sqlite://lab.db'
               [routes.lab]\nsources = ['lab', 'app']
               [sinks.lab]\nroute = 'lab'\ntype = 'file'\npath = 'lab.jsonl'
               [clients.lab]\ntoken = 'lab-token'\nscopes = ['feed:lab']";
    let read_feed = async |site: &Site| {
        site.anonymous("/lab/ws/atomfeed/x/recent").bearer_auth("lab-token").send().await.unwrap().status()
    };
    next_entry(&mut site).await;
    site.reconfigure(lab).await;
    site.ok(&["outbox", "install", "lab"]);
    let mut db =
        Database::connect(Engine::Sqlite, &format!("sqlite://{}", site.path("lab.db").display())).await;
    db.insert([Row::new("lab")]).await;
    assert_eq!(uuids(&site.lines("lab.jsonl", 2).await), ["u", "lab"]);
    assert_eq!(read_feed(&site).await, 200);

    site.reconfigure("").await;
    assert_eq!(read_feed(&site).await, 401);
    site.wait_for("", |status| !status.to_string().contains("lab")).await;
    db.insert([Row::new("meanwhile")]).await;
    site.reconfigure(lab).await;
    assert_eq!(uuids(&site.lines("lab.jsonl", 3).await), ["u", "lab", "meanwhile"]);

    site.server = "public_url = 'https://a.example'".into();
    site.reconfigure(lab).await;
    site.wait_for_log("[server] has changed, and that takes a restart").await;
}

#[tokio::test]
async fn a_change_that_does_not_validate_leaves_the_last_good_state() {
    let good = "feeds = 'feeds.json'\nfilters = ['puppet']\nsettings.puppet.tag = 'good'";
    let feeds = |title: &str| {
        json!({"feedConfigurations": [{"kind": "*", "enabled": true, "title": title}]}).to_string()
    };
    let mut site = Site::new(good).await;
    site.write("feeds.json", feeds("first"));
    site.start().await;
    for (route, file, cause) in [
        ("filters = [", feeds("x"), "not valid TOML"),
        ("filtres = []", feeds("x"), "did you mean \"filters\""),
        ("filters = ['pupet']", feeds("x"), "did you mean \"puppet\""),
        ("filters = ['puppet']\nsettings.puppet.tga = 1", feeds("x"), "refuses its settings"),
        (good, "{".into(), "feeds.json:1: not valid JSON"),
    ] {
        site.write("feeds.json", "");
        site.configure(route);
        site.write("feeds.json", file);
        site.wait_for("/config/error", |error| error.as_str().is_some_and(|error| error.contains(cause)))
            .await;
        site.wait_for_log(cause).await;
        let entry = next_entry(&mut site).await;
        assert_eq!([&entry["tags"][0], &entry["title"]], ["good", "first"]);
    }
    site.reload(|site| site.write("feeds.json", feeds("second"))).await;
    assert_eq!(next_entry(&mut site).await["title"], "second");

    // A configuration that names a plugin before it is there takes effect when it is.
    site.configure("filters = ['later']");
    site.wait_for_state("/config", "stale").await;
    site.reload(|site| site.write("plugins/later.wasm", tagging("later"))).await;
    assert_eq!(next_entry(&mut site).await["tags"], json!(["later"]));
    assert_eq!(site.admin(Method::GET, "/ready").send().await.unwrap().status(), 200);
}

#[tokio::test]
async fn mending_a_plugin_and_retrying_delivers_everything() {
    let mut site = with_filter(&tagging("good")).await;
    next_entry(&mut site).await;
    let broken = wasm::filter("broken", "", "unreachable");
    site.write("plugins/mine.wasm", &broken);
    site.wait_for_plugin("mine", &broken).await;
    site.db.insert(Row::many(&numbered("r", 0..25))).await;
    assert_has(
        site.wait_for_state("/routes/main", "paused").await,
        &["filter \"mine\" failed on event", "trapped"],
    );
    site.parked(10).await;

    site.write("plugins/mine.wasm", tagging("mended"));
    site.entries(16).await;
    site.ok(&["parked", "retry", "--all"]);
    assert_eq!(uuids(&site.entries(26).await[1..]), [numbered("r", 10..25), numbered("r", 0..10)].concat());
}

#[tokio::test]
async fn compiling_a_large_plugin_holds_up_nothing() {
    let mut site = with_filter(&tagging("old")).await;
    let slow = "(func (export \"f@\") (param i32) (result i32) (local.get 0) BODY)"
        .replace("BODY", &"(i32.load) (i32.const 7) (i32.rem_u)".repeat(500));
    let functions: String = (0..3000).map(|index| slow.replace('@', &index.to_string())).collect();
    site.write("plugins/large.wasm", wasm::filter("large", &functions, ""));
    site.wait_for_state("/plugins/large", "loading").await;

    site.write("plugins/mine.wasm", tagging("new"));
    assert_version(&mut site, "new").await;
    assert_eq!(site.get("/admin/status").await["plugins"]["large"]["state"], "loading");
    site.stop().await;
}

#[tokio::test]
async fn compiled_code_is_cached_beside_the_journal_and_never_among_the_plugins() {
    fn cached(dir: &std::path::Path) -> Vec<(std::path::PathBuf, std::time::SystemTime)> {
        let files = dir.read_dir().into_iter().flatten().map(|file| file.unwrap().path());
        let stamp = |file: std::path::PathBuf| (file.clone(), file.metadata().unwrap().modified().unwrap());
        let code = |file: &std::path::Path| !file.file_name().unwrap().to_str().unwrap().contains('.');
        files
            .flat_map(|file| {
                if file.is_dir() { cached(&file) } else { Vec::from_iter(code(&file).then(|| stamp(file))) }
            })
            .collect()
    }
    let mut site = Site::new("filters = ['puppet']").await;
    site.shares_cache = false;
    site.start().await;
    site.stop().await;
    let first = cached(&site.path("feedweir-cache"));
    site.start().await;
    site.stop().await;
    assert!(!first.is_empty() && cached(&site.path("feedweir-cache")) == first);

    fs::remove_dir_all(site.path("feedweir-cache")).unwrap();
    site.top = "plugin_dirs = ['plugins', '.']".into();
    site.configure("filters = ['puppet']");
    site.start().await;
    next_entry(&mut site).await;
    assert!(!site.path("feedweir-cache").exists() && site.log().contains("inside a plugin folder"));
}

#[cfg(target_os = "linux")]
#[tokio::test]
async fn memory_is_flat_over_hundreds_of_reloads() {
    const PLUGINS: usize = 10;
    let names = numbered("p", 0..PLUGINS);
    let mut site = Site::new(&format!("filters = {names:?}")).await;
    // Otherwise glibc may give a thread that starts late a heap of its own, which is a step and no leak.
    site.environment.push(("MALLOC_ARENA_MAX".into(), "1".into()));
    site.start().await;
    // A module or an instance that stayed behind would hold at least this mebibyte.
    let dirty = "(drop (memory.grow (i32.const 16))) (memory.fill (i32.const 65536) (i32.const 1) (i32.const 1048576))";
    let process = format!("/proc/{}", site.pid().as_raw_pid());
    let mut usage = Vec::new();
    let rounds = repeats(20, 55);
    for round in 0..rounds {
        let versions: Vec<Vec<u8>> =
            names.iter().map(|name| wasm::filter(&format!("{name}-{round}"), "", dirty)).collect();
        names
            .iter()
            .zip(&versions)
            .for_each(|(name, wasm)| site.write(&format!("plugins/{name}.wasm"), wasm));
        let is_live = |plugins: &Value| {
            names.iter().zip(&versions).all(|(name, wasm)| plugins[name]["digest"] == wasm::digest(wasm))
        };
        site.wait_for("/plugins", is_live).await;
        assert_eq!(next_entry(&mut site).await["tags"][0], format!("p0-{round}"));
        let pages: usize = fs::read_to_string(format!("{process}/statm"))
            .unwrap()
            .split(' ')
            .nth(1)
            .unwrap()
            .parse()
            .unwrap();
        let mappings = fs::read_to_string(format!("{process}/maps")).unwrap().lines().count();
        usage.push([pages * 4096 / MIB, mappings, fs::read_dir(format!("{process}/fd")).unwrap().count()]);
    }
    let least = |rounds: &[[usize; 3]], index: usize| rounds.iter().map(|usage| usage[index]).min().unwrap();
    for (index, allowed) in [16, 150, 10].into_iter().enumerate() {
        assert!(
            least(&usage[rounds - 5..], index) <= least(&usage[5..10], index) + allowed,
            "MiB, mappings and files: {usage:?}"
        );
    }
}
