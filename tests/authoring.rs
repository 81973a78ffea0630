//! `plugin new`, `build`, `test` and `list`, as far as they need no compiler.

use crate::support::wasm::{self, tagging};
use crate::support::*;

async fn workshop() -> Site {
    let mut site = Site::bare(Engine::Sqlite).await;
    site.environment.push(("XDG_CACHE_HOME".into(), site.path("cache").display().to_string()));
    site
}

fn case(attributes: Value, expect: Value) -> Value {
    json!({"event": {"kind": "K", "action": "A", "uuid": "u", "attributes": attributes}, "expect": expect})
}

#[tokio::test]
async fn new_makes_a_folder_and_overwrites_nothing() {
    let site = workshop().await;
    let new = |name| ["plugin", "new", name, "--lang", "rust", "--kind", "feed-writer"];
    assert_has(site.ok(&new("work/custom.PatientWriter")), &["work/custom.PatientWriter/src/lib.rs"]);
    assert_has(
        site.read("work/custom.PatientWriter/README.md"),
        &["\"feedWriter\": \"custom.PatientWriter\""],
    );
    assert_eq!(
        site.read("work/custom.PatientWriter/sdk/crate/Cargo.toml"),
        include_str!("../plugin-sdk/crate/Cargo.toml")
    );
    assert_has(site.fails(&new("work/custom.PatientWriter")), &["exists already"]);
    assert_has(site.fails(&new("a\"; b")), &["not a valid name"]);
    assert_eq!(site.cli(&["plugin", "new", "x", "--lang", "cobol", "--kind", "filter"]).code, 2);
}

#[tokio::test]
async fn a_missing_tool_is_named_with_the_command_that_installs_it() {
    let mut site = workshop().await;
    site.environment.push(("PATH".into(), "/nowhere".into()));
    for (lang, tool, command) in [
        ("rust", "cargo", "rustup"),
        ("python", "componentize-py", " install "),
        ("js", "is missing", " install "),
        ("go", "Go", " install"),
        ("c", "clang", " install "),
    ] {
        site.ok(&["plugin", "new", lang, "--lang", lang, "--kind", "filter"]);
        assert_has(site.fails(&["plugin", "build", lang]), &[tool, "is missing. To install it: ", command]);
    }
    assert_has(site.fails(&["plugin", "build"]), &["there is no ./plugin.toml"]);
}

#[tokio::test]
async fn watch_builds_again_and_a_failed_build_replaces_nothing() {
    let mut site = workshop().await;
    site.write(
        "p/plugin.toml",
        "name = 'mine'\nkind = 'filter'\nsource = 'source'\nbuild = 'cp source \"$OUTPUT\"'",
    );
    site.write("p/source", tagging("one"));
    site.spawn(&["plugin", "build", "p", "--out", "new folder", "--watch"]);
    let built = || std::fs::read(site.path("new folder/mine.wasm")).unwrap_or_default();
    site.wait_for_log("Watching").await;
    assert_eq!(built(), tagging("one"));

    site.write("p/source", "a syntax error");
    site.wait_for_log("not WebAssembly").await;
    assert_eq!(built(), tagging("one"));
    site.write("p/source", tagging("two"));
    eventually("the next build", async || (built() == tagging("two")).then_some(()).ok_or_else(String::new))
        .await;
    assert_eq!(site.path("new folder").read_dir().unwrap().count(), 1);
}

#[tokio::test]
async fn test_shows_a_diff_and_the_time_and_keeps_to_the_routers_limits() {
    let site = workshop().await;
    site.write("puppet.wasm", PUPPET);
    site.write("feedweir.toml", "[sandbox]\nmemory = '8MiB'");
    let test = ["plugin", "test", "--wasm", "puppet.wasm"];
    let passing = [
        case(json!({}), json!({"keep": []})),
        case(json!({"drop": "why"}), json!({"drop": null})),
        case(json!({"trick": "memory:9"}), json!({"error": "its 8 MiB"})),
        case(json!({"href": "/x"}), json!({"links": {"puppet": "/x"}})),
        case(json!({"copies": 2}), json!({"entries": [{"uuid": "u"}, {"content": null}]})),
    ];
    site.write("cases.json", format!("\u{feff}{:#}", json!(passing)).replace('\n', "\r\n"));
    assert_has(site.ok(&test), &["ok     case 1 (", " µs per event)", "5 passed, 0 failed"]);

    let failing = [
        case(json!({"drop": "why"}), json!({"drop": "other"})),
        case(json!({"trick": "error:no"}), json!({"keep": []})),
        case(json!({}), json!({"error": ""})),
        case(json!({"copies": 2}), json!({"entries": [{"uuid": "u"}]})),
    ];
    site.write("cases.json", json!(failing).to_string());
    assert_has(
        site.fails(&test),
        &["-  \"drop\": \"other\"\n    +  \"drop\": \"why\"", "the puppet says no", "0 passed, 4 failed"],
    );

    let mut worn = case(json!({}), json!({"keep": []}));
    worn["settings"] = json!({"worn_after": 2000});
    site.write("cases.json", json!([worn]).to_string());
    assert_has(site.fails(&[&test[..], &["--repeat", "3000"]].concat()), &["on repeat 1999", "worn out"]);

    site.write("cases.json", r#"[{"event": {"kind": "K", "action": "A", "uid": "u"}}]"#);
    assert_has(site.fails(&test), &["cases.json: unknown field `uid`", "line 1"]);
}

#[tokio::test]
async fn list_shows_kinds_digest_origin_users_and_faults() {
    let site =
        Site::new("filters = ['kisumu']\n[plugins.kisumu]\nmodule = 'catchment'\nsettings.pattern = 'KE'")
            .await;
    site.write("plugins/broken.wasm", "text");
    let listed: Value = serde_json::from_str(&site.ok(&["plugin", "list", "--json"])).unwrap();
    let listed = &listed["plugins"];
    assert_eq!(listed["puppet"]["kinds"], json!(["filter", "feed-builder", "feed-writer", "processor"]));
    assert_eq!(listed["puppet"]["digest"], wasm::digest(PUPPET));
    assert_eq!(
        [&listed["kisumu"]["used_by"], &listed["catchment"]["used_by"], &listed["match"]["used_by"]],
        [&json!(["main"]), &json!(["main"]), &json!([])]
    );
    assert_eq!([&listed["kisumu"]["module"], &listed["kisumu"]["origin"]], ["catchment", "bundled"]);
    assert_has(
        site.ok(&["plugin", "list", "broken"]),
        &["failed", "plugins/broken.wasm", "it is not WebAssembly"],
    );
    assert_has(site.fails(&["plugin", "list", "kisumo"]), &["did you mean \"kisumu\""]);
    assert_has(workshop().await.ok(&["plugin", "list"]), &["touch-parent"]);
}

/// The file is never rebuilt: it stands for the plugins that users have already built.
#[tokio::test]
async fn a_plugin_built_against_wit_1_0_0_still_runs() {
    let mut site = Site::new("feeds = 'feeds.json'\nfilters = ['old']\nsettings.old.tag = 'T'").await;
    site.write("plugins/old.wasm", include_bytes!("fixtures/built-against-wit-1.0.0.wasm"));
    let feed = json!({"kind": "*", "enabled": true, "linkTemplates": {"rest": "/{uuid}"}, "feedBuilder": "old", "feedWriter": "old"});
    site.write("feeds.json", json!({"feedConfigurations": [feed]}).to_string());
    site.db.insert([Row::new("u").with(json!({"trick": "say:hello"}))]).await;
    site.start().await;
    let entry = &site.entries(1).await[0];
    assert_eq!(
        [&entry["tags"], &entry["links"], &entry["title"]],
        [&json!(["T"]), &json!({"rest": "/u", "puppet": "T"}), &json!("T")]
    );
    site.wait_for_log("hello").await;
}

#[tokio::test]
async fn a_project_with_wit_1_0_0_still_builds() {
    let site = workshop().await;
    site.write("old/old.core", wasm::core_module("1.0.0", "T", "", ""));
    site.write(
        "old/plugin.toml",
        "name = 'old'\nkind = 'filter'\nsource = 'old.core'\nbuild = 'cp old.core \"$OUTPUT\"'",
    );
    let event = json!({"kind": "K", "action": "A", "uuid": "u"});
    site.write("old/cases.json", json!([{"event": event, "expect": {"keep": ["T"]}}]).to_string());
    assert_has(site.ok(&["plugin", "test", "old"]), &["1 passed, 0 failed"]);
}

#[tokio::test]
async fn a_router_takes_over_what_the_test_has_compiled() {
    let mut site = Site::new("filters = ['mine']").await;
    site.environment.push(("XDG_CACHE_HOME".into(), site.path("cache").display().to_string()));
    site.shares_cache = false;
    site.write("plugins/mine.wasm", tagging("T"));
    site.write("cases.json", json!([case(json!({}), json!({"keep": ["T"]}))]).to_string());
    let test = || site.cli(&["plugin", "test", "--wasm", "plugins/mine.wasm"]).err;
    assert_eq!([test(), test()], ["Compiling mine…\n", ""]);

    // The compiler would give the same bytes again, so a file that it would never write tells a copy.
    let modules = format!("cache/feedweir/compiled/{}/modules", wasm::digest(&tagging("T")));
    assert!(site.path(&modules).read_dir().unwrap().count() > 0);
    site.write(&format!("{modules}/copied"), "yes");
    site.start().await;
    assert_eq!(site.read("feedweir-cache/modules/copied"), "yes");
}
