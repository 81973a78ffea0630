//! A file of settings, a plugin's description, and a route's own builder and writer.

use crate::support::*;

const FROM_FILE: &str = "filters = ['guard']\n[plugins.guard]\nmodule = 'match'";

async fn holding(route: &str, files: &[(&str, &str)]) -> Site {
    let mut site = Site::new("").await;
    site.top = "on_missing = 'hold'".into();
    files.iter().for_each(|(name, text)| site.write(name, text));
    site.configure(route);
    site.start().await;
    site
}

#[tokio::test]
async fn a_settings_file_is_watched_and_lies_under_the_other_settings() {
    let config = "filters = ['puppet']\n[plugins.puppet]\nsettings_file = 'own.json'";
    let mut site = holding(config, &[("own.json", "\u{feff}{\r\n\"tag\": \"one\"}\r\n")]).await;
    site.db.insert([Row::new("a")]).await;
    site.entries(1).await;
    site.reload(|site| site.write("own.json", r#"{"tag": "two"}"#)).await;
    site.db.insert([Row::new("b")]).await;
    site.entries(2).await;

    site.write("own.json", r#"{"tag": "thr"#);
    assert_has(site.wait_for_state("/config", "stale").await, &["own.json:1: not valid JSON"]);
    site.write("own.json", r#"{"tag": 3}"#);
    assert_has(site.fails(&["check"]), &["`tag`: invalid type"]);
    site.reconfigure(&format!("{config}\nsettings.tag = 'table'")).await;
    site.db.insert([Row::new("c")]).await;
    let tags = Vec::from_iter(site.entries(3).await.into_iter().map(|entry| entry["tags"][0].clone()));
    assert_eq!(tags, ["one", "two", "table"]);

    site.write("list.json", "[\"a-secret\"]");
    for (file, cause) in
        [("list.json", "must hold a JSON object"), ("x.csv", ".json or .toml"), ("x.toml", "cannot be read")]
    {
        site.configure(&config.replace("own.json", file));
        let said = site.fails(&["check"]);
        assert!(said.contains(cause) && !said.contains("a-secret"), "{said}");
    }
}

#[tokio::test]
async fn a_route_is_held_when_its_settings_file_or_a_part_of_that_goes() {
    let whole = "missing = 'fail'\n[[deny]]\nward = 'A'\n[[deny]]\nward = 'B'\n";
    let config = format!("{FROM_FILE}\nsettings_file = 'rules.toml'");
    let site = holding(&config, &[("rules.toml", whole)]).await;
    for (lines, cause) in
        [(3, "lost lines of the setting `deny`"), (1, "rules.toml has lost the setting `deny`")]
    {
        site.write("rules.toml", String::from_iter(whole.split_inclusive('\n').take(lines)));
        assert_has(site.wait_for_state("/routes/main", "paused").await, &[cause]);
        site.write("rules.toml", whole);
        site.wait_for_state("/routes/main", "running").await;
    }
    site.configure(FROM_FILE);
    assert_has(site.wait_for_state("/routes/main", "paused").await, &["lost its line `settings_file`"]);
    site.configure(&format!("{FROM_FILE}\nsettings_file = ''"));
    site.wait_for_state("/routes/main", "running").await;
}

#[tokio::test]
async fn a_routes_builder_and_writer_serve_the_feeds_that_name_none() {
    let plugins = "builder = 'puppet'\nwriter = 'puppet'\nsettings.puppet.tag = 'T'";
    let mut site = holding(plugins, &[]).await;
    site.db.insert([Row::new("a")]).await;
    let entry = &site.entries(1).await[0];
    assert_eq!([&entry["links"], &entry["title"]], [&json!({"puppet": "T"}), &json!("T")]);

    let feeds = json!({"feedConfigurations": [
        {"kind": "own", "enabled": true, "title": "Own", "feedWriter": "touch-parent", "feedBuilder": "sub-resource"},
        {"kind": "stock", "enabled": true, "feedWriter": "atomfeed.DefaultFeedWriter2_0"},
    ]});
    site.write("feeds.json", feeds.to_string());
    site.reconfigure(&format!("feeds = 'feeds.json'\n{plugins}")).await;
    site.db.insert([Row::new("b").kind("own"), Row::new("c").kind("stock")]).await;
    let entries = site.entries(3).await;
    assert_eq!(each(&entries[1..], "title"), ["Own", "T"]);
    assert_eq!(entries[1]["links"], json!({}));

    site.configure(&format!("feeds = 'feeds.json'\n{}", plugins.replace("writer = 'puppet'", "")));
    assert_has(site.wait_for_state("/routes/main", "paused").await, &["its line `writer` has gone"]);
    site.configure(&format!("feeds = 'feeds.json'\n{}", plugins.replace("writer = 'puppet'", "writer = ''")));
    site.wait_for_state("/routes/main", "running").await;
    site.configure("writer = 'match'");
    assert_has(site.fails(&["check"]), &["is a filter, not a feed-writer"]);
}

#[tokio::test]
async fn the_bundled_plugins_describe_every_setting() {
    let site = Site::new("").await;
    for name in ["catchment", "match", "openehr", "sub-resource", "touch-parent"] {
        let description = site.json(&["plugin", "list", name])["plugins"][name]["description"].take();
        let mut settings = description["settings"]["properties"].as_object().unwrap().values();
        assert!(
            description["summary"].is_string() && settings.all(|own| own["description"].is_string()),
            "{description}"
        );
    }
    assert_has(site.ok(&["plugin", "list", "openehr"]), &["Builds the openEHR URLs", "(needed)"]);
    assert_has(
        site.ok(&["plugin", "list", "catchment"]),
        &["string or list of string", "\"drop\" or \"keep\""],
    );
    assert!(site.json(&["plugin", "list", "puppet"])["plugins"]["puppet"]["description"].is_null());
}
