//! `preview --apply`, `config history` and `config revert`.

use std::os::unix::fs::MetadataExt;

use crate::support::site::ADMIN_TOKEN;
use crate::support::*;

async fn holding(route: &str) -> Site {
    let mut site = Site::new("").await;
    site.with_sites(route);
    site.start().await;
    site
}

fn deeds(site: &Site) -> Vec<String> {
    let line = |own: &Value| format!("{} {} {}", own["version"], own["by"], own["action"]).replace('"', "");
    site.json(&["config", "history"])["versions"].as_array().unwrap().iter().map(line).collect()
}

#[tokio::test]
async fn a_change_is_applied_listed_and_undone_to_the_byte_with_no_hold() {
    let mut site = holding("# No filter yet.").await;
    let as_on_windows = format!("\u{feff}{}", site.read("feedweir.toml").replace('\n', "\r\n"));
    site.write("feedweir.toml", &as_on_windows);
    site.wait_for("/config/version", |version| version == 2).await;
    let arguments = ["preview", "main", "--filters", "puppet", "--set", "puppet.tag=${HOME}", "--apply"];
    assert_has(site.ok(&arguments), &["This is version 3, and `feedweir config revert 2` undoes it"]);
    let applied = site.read("feedweir.toml");
    let lines = "filters = [\"puppet\"]\r\nsettings.puppet = { tag = \"$${HOME}\" }\r\n";
    assert_eq!(applied.replace(lines, ""), as_on_windows);
    assert_has(site.ok(&arguments), &["The files have this already"]);
    site.db.insert([Row::new("a")]).await;
    assert_has(&site.entries(1).await[0]["tags"], &["${HOME}"]);

    assert_has(
        site.ok(&["config", "revert", "2", "--dry-run"]),
        &["routes.main.filters: removed, was [\"puppet\"]"],
    );
    assert_eq!(site.json(&["config", "revert", "2"])["version"], 4);
    assert_eq!(site.read("feedweir.toml"), as_on_windows);
    site.db.insert([Row::new("b")]).await;
    site.entries(2).await;
    site.ok(&["config", "revert", "3"]);
    site.stop().await;
    site.ok(&["config", "revert", "2"]);
    site.add_site("later", "catchment.pattern=A");
    site.start().await;
    site.db.insert([Row::new("c")]).await;
    site.entries(3).await;
    assert!(!site.log().contains("held") && !site.log().contains("widened"));
    let by_command = [
        "6 (command line) config revert",
        "5 (command line) config revert",
        "4 (command line) config revert",
    ];
    assert_eq!(
        deeds(&site)[1..],
        [by_command, ["3 (command line) preview --apply", "2 (files) edit", "1 (files) first seen"]].concat()
    );
    assert_has(site.fails(&["config", "revert", "0"]), &["there is no version 0: the history has 1 to 7"]);

    // The same loss of a line is no decision when it comes by hand.
    site.reload(|site| site.write("feedweir.toml", &applied)).await;
    site.reload(|site| site.write("feedweir.toml", &as_on_windows)).await;
    assert_has(site.wait_for_state("/routes/main", "paused").await, &["it is held"]);
    assert_has(site.ok(&["preview", "main", "--feeds", "feeds.json", "--apply"]), &["The route is held"]);
    site.ok(&["config", "revert", "9"]);
    site.stop().await;
    site.ok(&["config", "revert", "10"]);
    site.write("feedweir.toml", "oops = [");
    site.ok(&["config", "revert", "9"]);
    site.start().await;
    assert_has(site.wait_for_state("/routes/main", "paused").await, &["it is held"]);
}

#[tokio::test]
async fn a_setting_goes_into_a_route_however_that_is_written() {
    let site = holding("").await;
    for (written, expected) in [
        (
            "[routes.r]\ntemplate = 'clinic'\n[routes.r.settings.catchment]\npattern = 'A' # mine\n",
            "pattern = \"B\" # mine\ntag = true\n",
        ),
        (
            "[routes.r]\ntemplate = 'clinic'\nsettings.catchment.pattern = 'A'\n",
            "settings.catchment.pattern = \"B\"\nsettings.catchment.tag = true\n",
        ),
        (
            "[routes]\nr = { template = 'clinic', settings = { catchment = { pattern = 'A' } } }\n",
            "{ pattern = \"B\", tag = true }",
        ),
    ] {
        site.reload(|site| site.write("sites/r.toml", written)).await;
        site.ok(&["preview", "r", "--set", "catchment.pattern=B", "--set", "catchment.tag=true", "--apply"]);
        assert_has(site.read("sites/r.toml"), &[expected]);
    }
    let before = site.read("sites/r.toml");
    assert_has(site.fails(&["preview", "r", "--set", "catchment.patern=B", "--apply"]), &["patern"]);
    assert_has(site.fails(&["preview", "r", "--apply"]), &["nothing to apply"]);
    assert_eq!(site.read("sites/r.toml"), before);
}

#[tokio::test]
async fn files_that_no_router_would_start_with_are_put_back_and_not_lost() {
    let mut site = holding("feeds = 'feeds.json'\nfilters = ['puppet']").await;
    let (good, feeds) = (site.read("feedweir.toml"), site.read("feeds.json"));
    site.write("feedweir.toml", good.replace("[routes.main]", "[routes.main"));
    site.wait_for_state("/config", "stale").await;
    assert_has(site.ok(&["config", "history"]), &["Changed on disk since version 1", "config revert 1"]);
    site.ok(&["config", "revert", "1"]);
    assert_eq!(site.get("/admin/status").await["config"]["state"], "loaded");
    assert_has(site.fails(&["config", "revert", "2"]), &["not valid TOML"]);

    site.stop().await;
    std::fs::remove_file(site.path("feedweir.toml")).unwrap();
    std::fs::remove_file(site.path("feeds.json")).unwrap();
    site.write("sites/half.toml", "[routes.half");
    site.ok(&["config", "revert", "1"]);
    assert_eq!(
        [site.read("feedweir.toml"), site.read("feeds.json"), site.read("sites/half.toml")],
        [good, feeds, String::new()]
    );

    assert_eq!(site.path("feedweir.toml").metadata().unwrap().mode() & 0o777, 0o600);

    site.write("feedweir.toml", site.read("feedweir.toml").replace("'puppet'", "'match'"));
    std::fs::remove_file(site.path("plugins/puppet.wasm")).unwrap();
    assert_has(site.fails(&["config", "revert", "1"]), &["filter \"puppet\" not found"]);

    let number = site.json(&["config", "history"])["versions"][0]["version"].as_u64().unwrap();
    site.write("feedweir-history/feedweir.toml/latest.json.zst", "damaged");
    site.start().await;
    assert_eq!(deeds(&site)[0], format!("{} (files) first seen", number + 1));
    assert_has(site.fails(&["config", "revert", "1"]), &["cannot go back further"]);
}

#[tokio::test]
async fn a_revert_leaves_a_sites_token_and_brings_back_no_retired_site() {
    let site = holding("").await;
    site.add_site("a", "catchment.pattern=A");
    site.add_site("b", "catchment.pattern=B");
    site.ok(&["preview", "a", "--set", "catchment.pattern=C", "--apply"]);
    let token = site.json(&["site", "rotate", "a", "--now"])["token"].as_str().unwrap().to_owned();
    site.ok(&["site", "retire", "b"]);
    site.add_site("c", "catchment.pattern=C");
    let said = site.ok(&["config", "revert", "3"]);
    assert_has(
        said,
        &[
            "keep the tokens that they have now: a",
            "stay retired: b",
            "no longer served, and their entries stay until they are retired: c",
        ],
    );
    assert_has(site.read("sites/a.toml"), &["pattern = \"A\""]);
    assert_eq!(site.answer_to("a", "recent", &token).await, 200);
    site.ok(&["site", "retire", "c"]);
    assert_has(site.ok(&["config", "revert", "7"]), &["stay retired: c"]);
    assert_eq!(site.path("sites").read_dir().unwrap().count(), 1);

    let tied = site.read("sites/a.toml") + "allow_from = ['10.0.0.0/8']\n";
    site.reload(|site| site.write("sites/a.toml", &tied)).await;
    site.ok(&["config", "revert", "1"]);
    site.ok(&["config", "revert", "2"]);
    assert_has(site.read("sites/a.toml"), &["pattern = \"A\"", "10.0.0.0/8"]);
}

#[tokio::test]
async fn the_history_shows_no_secret() {
    let site = holding("").await;
    let with_secrets = |secret: &str| {
        format!(
            "# password = '{secret}'\nsettings.puppet = {{ api_key = '{secret}', base = 'https://me:{secret}@host/', all = [{{ token = '{secret}' }}], tag = 'shown' }}
             [clients.other]\ntoken = '{secret}'\nscopes = ['metrics']
             [sinks.hook]\nroute = 'main'\ntype = 'webhook'\nurl = 'http://127.0.0.1:1/{secret}'\nheaders = {{ type = '{secret}' }}"
        )
    };
    site.reconfigure(&with_secrets("hush-one")).await;
    site.reconfigure(&with_secrets("hush-two")).await;
    let said =
        [&["config", "history", "2"][..], &["config", "history", "--json"], &["config", "revert", "2"]]
            .map(|words| site.ok(words));
    assert!(said.iter().all(|text| !text.contains("hush") && !text.contains(ADMIN_TOKEN)), "{said:?}");
    assert_has(
        said.concat(),
        &["tag: \"shown\"", "clients.other.token: (hidden) → (hidden)", "get back an earlier token: other"],
    );
    let mode = site.path("feedweir-history").metadata().unwrap().mode();
    assert_eq!(mode & 0o777, 0o700);
}
