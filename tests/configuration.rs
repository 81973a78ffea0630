//! `init` and `check`, and what is said of a bad configuration.

use crate::support::*;

async fn site_with(config: &str) -> Site {
    let site = Site::bare(Engine::Sqlite).await;
    site.write("feedweir.toml", config);
    site
}

#[tokio::test]
async fn init_gives_a_configuration_that_runs() {
    let mut site = Site::bare(Engine::Sqlite).await;
    assert_has(site.ok(&["init"]), &["outbox install app"]);
    site.ok(&["init", "other site"]);
    let config = site.read("feedweir.toml");
    assert_ne!(config, site.read("other site/feedweir.toml"));
    assert_has(site.fails(&["init"]), &["exists already"]);
    assert_eq!(site.read("feedweir.toml"), config);

    site.write("feedweir.toml", config.replace("127.0.0.1:8470", &site.address.to_string()));
    assert_has(site.ok(&["check"]), &["is valid"]);
    assert!(!site.path("feedweir.db").exists());
    assert_has(site.fails(&["status"]), &["cannot reach feedweir", "Is `feedweir run` running?"]);
    site.ok(&["outbox", "install", "app"]);
    site.start().await;
    site.db.insert([Row::new("5f1c")]).await;
    assert_eq!(site.entries(1).await[0]["links"]["rest"], "/patients/5f1c");
    assert_has(site.ok(&["status", "--json"]), &["\"archive\""]);
}

#[tokio::test]
async fn every_problem_is_listed_with_its_file_and_line() {
    let site = site_with(
        r#"plugin_dir = ["plugins"]
[server]
listen = "nowhere"
[sandbox]
timeout = 2
[sources.app]
type = "sql"
url = "postgres://app@db/app?sslmod=require"
tabel = "outbox"
[sources.queue]
type = "sqll"
[routes.main]
sources = ["ap"]
feeds = "feeds.json"
filters = ["catchmnt", "catchment"]
settings.macth = {}
atom = { page_size = 0, dialect = "bahmi" }
[plugins.custom.Writer]
[sinks.out]
route = "mian"
type = "file"
[clients.odoo]
allow_from = ["10.0.0.7/32"]
scopes = ["admin", "feed:other"]
"#,
    )
    .await;
    site.write(
        "feeds.json",
        r#"{"feedFilters": ["beanName1"],
"feedConfigurations": [
  {"openMrsClass": "A", "enabled": "yes"},
  {"openMrsClass": "B", "enabeld": true},
  {"openMrsClass": "C", "enabled": true, "feedWriter": "custom.Absent"},
  {"title": "D", "feedFilters": []}],
"feedConfiguration": []}"#,
    );
    let said = site.fails(&["check"]);
    for (place, cause) in [
        ("feedweir.toml:1:", "unknown key \"plugin_dir\" (did you mean \"plugin_dirs\"?)"),
        ("feedweir.toml:3:", "server.listen must be an IP address and a port"),
        ("feedweir.toml:5:", "sandbox.timeout must be a duration"),
        ("feedweir.toml:8:", "unknown parameter \"sslmod\" (did you mean \"sslmode\"?)"),
        ("feedweir.toml:9:", "unknown key \"tabel\" in [sources.app] (did you mean \"table\"?)"),
        ("feedweir.toml:11:", "(did you mean \"sql\"?)"),
        ("feedweir.toml:13:", "the source \"ap\", which is not defined (did you mean \"app\"?)"),
        ("feedweir.toml:15:", "route \"main\": filter \"catchmnt\" not found in"),
        ("feedweir.toml:15:", "filter \"catchment\" refuses its settings"),
        ("feedweir.toml:16:", "settings for \"macth\", but no such plugin (did you mean \"match\"?)"),
        ("feedweir.toml:17:", "page_size must be from 1"),
        ("feedweir.toml:17:", "(did you mean \"bahmni\"?)"),
        ("feedweir.toml:18:", "[plugins.\"custom.Writer\"]"),
        ("feedweir.toml:19:", "sinks.out.path is missing"),
        ("feedweir.toml:20:", "(did you mean \"main\"?)"),
        ("feedweir.toml:24:", "may only read feeds"),
        ("feedweir.toml:24:", "the route \"other\""),
        ("feeds.json:1:", "filter \"beanName1\" not found"),
        ("feeds.json:3:", "\"enabled\" must be true or false"),
        ("feeds.json:4:", "(did you mean \"enabled\"?)"),
        ("feeds.json:5:", "feed-writer \"custom.Absent\" not found"),
        ("feeds.json:6:", "needs \"openMrsClass\" or \"kind\""),
        ("feeds.json:6:", "move it to the top level"),
        ("feeds.json:7:", "(did you mean \"feedConfigurations\"?)"),
    ] {
        assert!(
            said.lines().any(|line| line.contains(place) && line.contains(cause)),
            "{place} {cause}\n{said}"
        );
    }
    assert_has(site.fails(&["run"]), &["feedweir.toml:9:"]);
    assert!(!site.path("feedweir.db").exists());
    let report: Value = serde_json::from_str(&site.cli(&["check", "--json"]).out).unwrap();
    assert_eq!(
        (&report["ok"], report["problems"].as_array().unwrap().len()),
        (&json!(false), said.matches("error: ").count())
    );
}

#[tokio::test]
async fn each_key_that_a_table_lacks_is_named_once() {
    let config =
        "[sources.ehr]\ntype = 'ferroehr'\nauth.oauth2 = {}\n[sinks.out]\ntype = 'amqp'\nqueues = [{}]";
    let said = site_with(config).await.fails(&["check"]);
    let oauth2 = ["token_endpoint", "client_id", "client_secret"].map(|key| format!("auth.oauth2.{key}"));
    let of_source =
        oauth2.iter().map(String::as_str).chain(["url", "reader"]).map(|key| format!("sources.ehr.{key}"));
    let of_sink =
        ["route", "url", "exchange", "queues.name", "queues.binding"].map(|key| format!("sinks.out.{key}"));
    for key in of_source.chain(of_sink) {
        assert_eq!(said.matches(&format!("{key} is missing")).count(), 1, "{key}: {said}");
    }
}

#[tokio::test]
async fn a_file_saved_with_a_bom_and_crlf_reads_the_same() {
    let mut site = Site::new("feeds = 'feeds.json'").await;
    let feeds = json!({"feedConfigurations": [{"kind": "*", "enabled": true, "linkTemplates": {"rest": "/é/{uuid}"}}]});
    let from_windows = |text: &str| format!("\u{feff}{}", text.replace('\n', "\r\n"));
    site.write("feeds.json", from_windows(&format!("{feeds:#}")));
    site.write("feedweir.toml", from_windows(&site.read("feedweir.toml")));
    site.start().await;
    site.db.insert([Row::new("u")]).await;
    assert_eq!(site.entries(1).await[0]["links"]["rest"], "/é/u");
}

#[tokio::test]
async fn a_file_that_cannot_be_read_says_why() {
    let site = site_with("").await;
    let padded = |bytes: usize| format!("#{}", "x".repeat(bytes - 1)).into_bytes();
    for (content, cause) in [
        (b"".to_vec(), "feedweir.toml: is empty"),
        (b"\xff\xfe[\0".to_vec(), "must be saved as UTF-8"),
        (b"[server]\nlisten = \n[journal\n".to_vec(), "feedweir.toml:3: not valid TOML"),
        (padded(8 * MIB + 1), "larger than the limit of 8 MiB"),
    ] {
        site.write("feedweir.toml", content);
        assert_has(site.fails(&["check"]), &[cause]);
    }
    site.write("feedweir.toml", padded(8 * MIB));
    site.ok(&["check"]);
    assert_has(site.fails(&["check", "-c", "absent.toml"]), &["absent.toml: cannot be read"]);
    assert_eq!(site.cli(&["chekc"]).code, 2);

    site.configure("feeds = 'feeds.json'");
    site.write("feeds.json", "{\n\"feedConfigurations\": [\n{},]}");
    assert_has(site.fails(&["check"]), &["feeds.json:3: not valid JSON"]);
}

#[tokio::test]
async fn secrets_come_from_the_environment_and_appear_in_no_error() {
    let mut site = Site::new("").await;
    site.source = "url = 'sqlite://${NAME}.db'".into();
    site.configure("filters = ['puppet']\nsettings.puppet = { tag = '$${LITERAL} ${NAME}' }");
    assert_has(
        site.fails(&["check"]),
        &["sources.app.url reads the environment variable NAME, which is not set"],
    );
    site.environment.push(("NAME".into(), "app".into()));
    site.start().await;
    site.db.insert([Row::new("u")]).await;
    assert_eq!(site.entries(1).await[0]["tags"], json!(["${LITERAL} app"]));
    site.environment = vec![("SECRET".into(), "hunter22".into())];
    site.ok(&["status"]);
    site.stop().await;

    for config in [
        "[clients.a]\ntoken = hunter22",
        "[clients.a]\ntoken = \"hunter22",
        "[clients.a]\ntoken = ['hunter22']\nscopes = []",
        "[server]\nlisten = '${SECRET}'",
        "[sources.a]\ntype = 'sql'\nurl = 'postgress://a:hunter22@db/a'",
        "[sources.a]\ntype = 'sql'\nurl = 'mysql://a:1/hunter22@db/a'",
        "[sources.a]\ntype = 'sql'\nurl = 'mysql://a:x?hunter22@db/a'",
        "[sources.a]\ntype = 'sql'\nurl = 'sqlite://a'\n[routes.a]\nsources = ['a']\nfilters = ['match']\nsettings.match.allow = '${SECRET}'",
    ] {
        site.write("feedweir.toml", config);
        let said = site.fails(&["check"]);
        assert!(said.contains("feedweir.toml:") && !said.contains("hunter22"), "{said}");
    }
}

#[tokio::test]
async fn two_stages_may_not_share_a_table_or_a_file() {
    let site = Site::new("").await;
    site.configure("[sources.twin]\ntype = 'sql'\nurl = 'sqlite://./app.db'\n[sinks.twin]\nroute = 'main'\ntype = 'file'\npath = './entries.jsonl'");
    assert_has(
        site.fails(&["check"]),
        &["the same table as source \"app\"", "already the file of sink \"archive\""],
    );
}
