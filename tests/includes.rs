//! A configuration in several files, and routes that share a template.

use crate::support::*;

const SITE: &str = "[routes.a]\ntemplate = 'clinic'\nsettings.catchment.pattern = 'A'\n";

async fn parent() -> Site {
    let mut site = Site::new("").await;
    site.with_sites("");
    site
}

#[tokio::test]
async fn each_mistake_is_named_once_with_its_file() {
    let mut site = parent().await;
    site.write("sites/a.toml", format!("\u{feff}{}", SITE.replace('\n', "\r\n")));
    for left_by_an_editor in ["sites/.#a.toml", "sites/._a.toml", "sites/a.toml~", "sites/a.toml.bak"] {
        site.write(left_by_an_editor, SITE);
    }
    assert_has(site.ok(&["check"]), &["2 routes"]);
    for (text, said) in [
        (SITE, "sites/b.toml:1: routes.a is defined already, at "),
        ("[routes.main]\nsources = ['app']", "routes.main is defined already, at feedweir.toml:"),
        (
            "[routes.b]\ntemplate = 'clinik'",
            "b.toml:2: routes.b.template names the template \"clinik\", which is not defined (did you mean",
        ),
        ("[routes.b]\nfilters = []", "b.toml:1: routes.b.sources is missing"),
        ("[server]\nlisten = '127.0.0.1:1'", "b.toml:1: server cannot be in an included file"),
        (
            "[routes.b]\ntemplate = 'clinic'",
            "b.toml:2: route \"b\": filter \"catchment\" refuses its settings",
        ),
        ("routes = 1", "b.toml:1: routes must be a table"),
        ("[routes.b", "b.toml:1: not valid TOML"),
        ("", "b.toml: is empty"),
        ("[templates.b]\ntemplate = 'clinic'", "a template cannot build on another"),
        (
            "[templates.b]\nsources = ['app']\nfiltres = []\n[routes.b]\ntemplate = 'b'\n[routes.c]\ntemplate = 'b'",
            "b.toml:3: unknown key \"filtres\"",
        ),
        ("[clients.b]\nscopes = []\ntoken_sha256 = ['the-token']", "must be a token's SHA-256"),
        ("[clients.b]\nscopes = []\ntoken_sha256 = []\nallow_from = ['127.0.0.1']", "token_sha256 is empty"),
    ] {
        site.write("sites/b.toml", text);
        let errors = site.fails(&["check"]);
        assert_has(&errors, &[said]);
        assert_eq!(errors.matches("error:").count(), 1, "{errors}");
    }
    for (pattern, said) in [
        ("sites", "names a folder: write \"sites/*.toml\""),
        ("*/a.toml", "only in the files' name"),
        ("feeds.json/*", "cannot be listed"),
    ] {
        site.top = format!("include = ['{pattern}']");
        site.configure("");
        assert_has(site.fails(&["check"]), &[said]);
    }
}

#[tokio::test]
async fn a_routes_own_keys_win_and_settings_merge_key_by_key() {
    let mut site = parent().await;
    site.start().await;
    let shared = "[templates.t]\nsources = ['app']\nfilters = ['catchment']\nexpose = ['catchment']
        settings.catchment = { pattern = 'T', unplaced = 'keep' }";
    let sinks = ["a", "b"].map(|name| {
        format!("[sinks.{name}]\nroute = '{name}'\ntype = 'file'\nnode = 'a'\npath = '{name}.jsonl'\n")
    });
    let routes = "[routes.a]\ntemplate = 't'\nexpose = []\nsettings.catchment.pattern = 'A'\n[routes.b]\ntemplate = 't'";
    let sinks =
        if site.journal.is_some() { sinks.concat() } else { sinks.concat().replace("node = 'a'\n", "") };
    site.reload(|site| site.write("sites/new.toml", format!("{shared}\n{routes}\n{sinks}"))).await;
    let placed = |place: &str| Row::new(place).with(json!({"catchment": place}));
    site.db.insert([placed("A"), placed("T"), Row::new("nowhere")]).await;
    let [a, b] = [site.lines("a.jsonl", 2).await, site.lines("b.jsonl", 2).await];
    assert_eq!([uuids(&a), uuids(&b)], [["A", "nowhere"], ["T", "nowhere"]]);
    assert_eq!([&a[0]["attributes"], &b[0]["attributes"]], [&Value::Null, &json!({"catchment": "T"})]);
}

#[tokio::test]
async fn a_broken_file_changes_nothing_and_a_site_that_has_gone_is_named() {
    let mut site = parent().await;
    site.with_sites("[journal]\nevent_retention = '10ms'");
    site.start().await;
    let token = site.add_site("a", "catchment.pattern=A");
    let text = site.read("sites/a.toml");
    site.write("sites/a.toml", &text[..text.len() - 4]);
    site.wait_for_state("/config", "stale").await;
    assert_has(site.fails(&["status", "--check"]), &["config: the last good one stays in force", "a.toml"]);
    assert_eq!(site.answer_to("a", "recent", &token).await, 200);

    site.reload(|site| std::fs::rename(site.path("sites"), site.path("old")).unwrap()).await;
    assert_eq!(site.answer_to("a", "recent", &token).await, 401);
    assert_has(
        site.fails(&["status", "--check"]),
        &["sites have gone from the configuration, and are not served (a)"],
    );
    site.db.insert([Row::new("meanwhile").with(json!({"catchment": "A"}))]).await;
    site.wait_for("/journal/events_held_by", |holders| *holders == json!(["route:a"])).await;
    site.write("old/a.toml", text);
    site.reload(|site| std::fs::rename(site.path("old"), site.path("sites")).unwrap()).await;
    assert_eq!(site.answer_to("a", "recent", &token).await, 200);
    site.wait_for("/routes/a/entries", |entries| entries == 1).await;
    assert!(site.get("/admin/status").await["config"]["missing_sites"].is_null());
}
