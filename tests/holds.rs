//! Nothing more goes out because a line or a file is missing, late or half written.

use std::io::Write;

use crate::support::wasm::{self, tagging};
use crate::support::*;

const GUARDED: &str = "filters = ['match']\nsettings.match.deny = [{ secret = 'yes' }]";
const HOLD: &str = "on_missing = 'hold'";

fn secret(uuid: &str) -> Row {
    Row::new(uuid).with(json!({"secret": "yes"}))
}

async fn guarded(top: &str) -> Site {
    let mut site = Site::new("").await;
    site.top = top.into();
    site.configure(GUARDED);
    site.start().await;
    site
}

/// Waits until the route is held, has an event wait for it, and gives the reason.
async fn held(site: &mut Site, uuid: &str) -> Value {
    let why = site.wait_for_state("/routes/main", "paused").await;
    let lag = site.get("/admin/status").await["routes"]["main"]["lag"].as_i64().unwrap();
    site.db.insert([secret(uuid)]).await;
    site.wait_for("/routes/main", |route| route["lag"] == lag + 1 && route["state"] == "paused").await;
    why
}

#[tokio::test]
async fn a_bundled_plugin_does_not_stand_in_for_a_file_even_after_a_restart() {
    let mut site = Site::new("filters = ['match']").await;
    site.write("plugins/match.wasm", tagging("own"));
    site.start().await;
    std::fs::remove_file(site.path("plugins/match.wasm")).unwrap();
    assert_has(held(&mut site, "a").await, &["plugins/match.wasm", "bundled", "feedweir resume main"]);
    site.wait_for_log("has gone").await;
    site.kill();
    site.start().await;
    held(&mut site, "b").await;
    // The bundled plugin is ready by now, and is no last good version of a file that comes back cut short.
    site.wait_for("/plugins/match", |plugin| plugin["state"] == "loaded" && plugin["origin"] == "bundled")
        .await;
    site.write("plugins/match.wasm", &tagging("back")[..100]);
    site.wait_for("/routes/main", |route| {
        route["state"] == "paused" && route["error"].to_string().contains("cut short")
    })
    .await;

    site.write("plugins/match.wasm", tagging("back"));
    assert!(site.entries(2).await.iter().all(|entry| entry["tags"] == json!(["back"])));
    std::fs::remove_file(site.path("plugins/match.wasm")).unwrap();
    held(&mut site, "c").await;
    assert_has(site.ok(&["resume", "main"]), &["Resumed", "has gone"]);
    assert_eq!(site.entries(3).await[2]["tags"], json!([]));
}

#[tokio::test]
async fn without_the_key_only_filters_that_left_their_settings_behind_hold_and_the_rest_warns() {
    let mut site = guarded("").await;
    site.reconfigure(&GUARDED.replace("filters = ['match']", "")).await;
    assert_has(held(&mut site, "a").await, &["`filters` has gone", "`filters = []`"]);
    site.reconfigure(GUARDED).await;
    site.routed("main", 1).await;

    site.reconfigure("").await;
    site.db.insert([secret("b")]).await;
    assert_eq!(uuids(&site.entries(1).await), ["b"]);
    site.kill();
    site.start().await;
    assert_has(site.ok(&["status"]), &["it was widened: its line `filters` has gone"]);
    site.ok(&["resume", "main"]);
    site.wait_for("/routes/main", |route| route["warning"].is_null()).await;
}

#[tokio::test]
async fn the_journal_remembers_the_key_and_a_route_that_is_absent() {
    let mut site = guarded(HOLD).await;
    site.stop().await;
    // A PostgreSQL journal's URL must come before the cut.
    site.top = "[journal]".into();
    site.configure("");
    site.write("feedweir.toml", site.read("feedweir.toml").split("[sinks.archive]").next().unwrap());
    site.start().await;
    site.reconfigure("filters = ['match']").await;
    assert_has(held(&mut site, "a").await, &["lost its setting `deny`", "`settings.match = {}`"]);
    site.reconfigure("filters = ['match']\nsettings.match = {}").await;
    site.entries(1).await;

    site.reconfigure("").await;
    held(&mut site, "b").await;
    site.top = "on_missing = 'warn'".into();
    site.reconfigure("").await;
    site.entries(2).await;
}

#[tokio::test]
async fn a_file_is_not_read_while_its_writer_has_it_open() {
    let mut site = guarded("").await;
    let whole = site.read("feedweir.toml").replace("'yes'", "'y*'");
    let (first, second) = whole.split_at(whole.find("filters").unwrap());
    let mut file = std::fs::File::create(site.path("feedweir.toml")).unwrap();
    file.write_all(first.as_bytes()).unwrap();
    assert_has(site.wait_for_state("/config", "stale").await, &["still open"]);
    site.db.insert([secret("a"), Row::new("b")]).await;
    assert_eq!(uuids(&site.entries(1).await), ["b"]);
    site.reload(move |_| file.write_all(second.as_bytes()).unwrap()).await;
    site.wait_for_state("/config", "loaded").await;
}

#[tokio::test]
async fn a_new_route_with_no_filters_waits_for_the_rest_of_its_lines() {
    let mut site = guarded(HOLD).await;
    site.db.insert([secret("a")]).await;
    let with = |routes: &str| {
        format!(
            "{GUARDED}\n[routes.open]\nsources = ['app']\nfilters = []\n[routes.new]\nsources = ['app']\n{routes}"
        )
    };
    site.reconfigure(&with("")).await;
    // The line has come, and names a plugin that has not. That keeps the route waiting for good.
    site.configure(&with("filters = ['later']"));
    site.wait_for_state("/config", "stale").await;
    site.routed("open", 1).await;
    assert_has(site.wait_for_state("/routes/new", "starting").await, &["no line `filters`"]);
    site.reconfigure(&with(&format!("{GUARDED}\n[routes.last]\nsources = ['app']"))).await;
    site.wait_for("/routes/last/entries", |entries| entries == 1).await;
    site.routed("new", 1).await;
    assert_eq!(site.get("/admin/status").await["routes"]["new"]["entries"], 0);
}

#[tokio::test]
async fn a_route_waits_for_its_new_filter_and_no_other_route_does() {
    let routes = |filters: &str| {
        format!(
            "filters = [{filters}]\n[routes.other]\nsources = ['app']\n[routes.shadowed]\nsources = ['app']\nfilters = ['match']"
        )
    };
    let mut site = Site::running(&routes("")).await;
    let slow = "(func (export \"f@\") (param i32) (result i32) (local.get 0) BODY)"
        .replace("BODY", &"(i32.load) (i32.const 7) (i32.rem_u)".repeat(500));
    let functions: String = (0..3000).map(|index| slow.replace('@', &index.to_string())).collect();
    site.write("plugins/match.wasm", wasm::filter("large", &functions, ""));
    site.configure(&routes("'match'"));
    for route in ["main", "shadowed"] {
        site.wait_for(&format!("/routes/{route}/error"), |error| error.to_string().contains("compiled"))
            .await;
    }
    site.db.insert([Row::new("a")]).await;
    site.routed("other", 1).await;
    let routes = &site.get("/admin/status").await["routes"];
    assert_eq!([&routes["main"]["entries"], &routes["shadowed"]["entries"]], [0, 0]);
}

#[tokio::test]
async fn a_deleted_route_is_no_longer_served_whatever_was_forgotten() {
    let route = |name: &str| format!("[routes.{name}]\nsources = ['app']\n");
    let client = "[clients.ahero]\ntoken = 'ahero-token'\nscopes = ['feed:ahero']\n";
    let reader = "[readers.r]\nroute = 'ahero'\n";
    let site = Site::running("").await;
    let read = async || {
        site.anonymous("/ahero/ws/atomfeed/x/recent").bearer_auth("ahero-token").send().await.unwrap()
    };
    let (part, twin) =
        ("[routes.ahero.atom]\n", "[clients.twin]\ntoken = 'ahero-token'\nscopes = ['feed:main']\n");
    for (left, error) in
        [("", ""), (reader, "readers.r.route"), (part, "sources is missing"), (twin, "the same token")]
    {
        let forgotten = format!("{client}{left}");
        site.reconfigure(&format!("{}{}{}", route("ahero"), route("ahero2"), forgotten.replace(twin, "")))
            .await;
        assert_eq!(read().await.status(), 200);
        site.reconfigure(&format!("{}{forgotten}", route("ahero2"))).await;
        let reply = read().await;
        assert!(reply.status() == 404 && !reply.text().await.unwrap().contains("ahero2"));
        let config = &site.get("/admin/status").await["config"];
        if left.is_empty() {
            assert_has(&config["warnings"][0], &["\"ahero\", which is not defined"]);
            assert!(config["state"] == "loaded" && !config.to_string().contains("ahero2"));
        } else {
            assert_has(&config["error"], &[error]);
        }
    }
}

#[tokio::test]
async fn a_pasted_token_is_refused_on_reload_but_stops_no_start() {
    let client = |name: &str| format!("[clients.{name}]\ntoken = 'pasted-token'\nscopes = ['feed:main']\n");
    let mut site = Site::running(&client("ahero")).await;
    let both = client("ahero") + &client("bondo");
    site.configure(&both);
    assert_has(
        site.wait_for_state("/config", "stale").await,
        &["\"ahero\" and \"bondo\" have the same token"],
    );
    assert_has(&site.json(&["check"])["warnings"], &["the same token"]);

    site.stop().await;
    site.start().await;
    assert_has(site.ok(&["status"]), &["warning", "the same token"]);
    site.reconfigure(&format!("expose = ['a']\n{both}")).await;
    assert!(site.log().matches("the same token").count() >= 2 && !site.log().contains("pasted-token"));
}

#[tokio::test]
async fn resume_releases_only_what_the_files_say_and_the_admin_has_seen() {
    let mut site = guarded(HOLD).await;
    site.reconfigure("").await;
    held(&mut site, "a").await;
    site.configure(&GUARDED.replace("filters", "filter"));
    assert_has(site.fails(&["resume", "main"]), &["stays held", "did you mean \"filters\""]);
    site.configure(GUARDED);
    site.ok(&["resume", "main"]);
    site.routed("main", 1).await;

    site.ok(&["pause", "main"]);
    site.reconfigure("filters = ['match']").await;
    assert_has(site.fails(&["resume", "main"]), &["still paused", "lost its setting `deny`"]);
    site.ok(&["resume", "main"]);
    site.db.insert([secret("b")]).await;
    assert_eq!(uuids(&site.entries(1).await), ["b"]);
}
