//! Each language, from an empty folder to routed events.

use std::process::Command;

use axum::response::IntoResponse;

use crate::support::receiver::{Receiver, status};
use crate::support::*;

const KINDS: [&str; 4] = ["filter", "feed-builder", "feed-writer", "processor"];

/// One target folder for every scaffold, or each would compile the bindings' generator again.
const TARGET: &str = concat!(env!("CARGO_TARGET_TMPDIR"), "/..");

pub fn with_toolchains(mut site: Site) -> Site {
    site.environment.push(("PATH".into(), provided("FEEDWEIR_TEST_PLUGIN_PATH")));
    site.environment.push(("XDG_CACHE_HOME".into(), site.path("cache").display().to_string()));
    site.environment.push(("CARGO_TARGET_DIR".into(), TARGET.into()));
    site
}

fn run(command: &mut Command) -> String {
    let output = command.output().unwrap();
    let said = String::from_utf8_lossy(&[output.stdout, output.stderr].concat()).into_owned();
    assert!(output.status.success(), "{command:?}: {said}");
    said
}

/// Adds the manual's selector to the filter that `plugin new` has written.
fn add_selector(site: &Site, lang: &str, dir: &str) {
    let section = include_str!("../docs/plugins.md").split_once("## Selectors").unwrap().1;
    let code = section.split_once(&format!("```{lang}\n")).unwrap().1.split_once("```").unwrap().0;
    let (file, before, imports) = match lang {
        "rust" => ("src/lib.rs", "    fn evaluate", ("Result, Verdict,", "Result, Selector, Test, Verdict,")),
        "python" => {
            ("plugin.py", "    def evaluate", ("Filter, Verdict,", "Filter, Selector, Verdict, attribute,"))
        }
        "js" => ("plugin.js", "  evaluate(", (" drop,", " attribute, drop,")),
        "go" => ("plugin.go", "func init", ("", "")),
        _ => ("plugin.c", "fw_result plugin_evaluate", ("", "")),
    };
    let file = format!("{dir}/{file}");
    site.write(
        &file,
        site.read(&file).replace(before, &format!("{code}\n{before}")).replace(imports.0, imports.1),
    );
}

/// Scaffolds, builds, lints and tests one plugin, and leaves it in the site's plugin folder.
fn build_starter(site: &Site, lang: &str, kind: &str) {
    let dir = format!("my work/{lang}.{kind}");
    site.ok(&["plugin", "new", &dir, "--lang", lang, "--kind", kind]);
    if kind == "filter" {
        add_selector(site, lang, &dir);
    }
    site.ok(&["plugin", "build", &dir, "--out", "plugins"]);
    run(Command::new(concat!(env!("CARGO_MANIFEST_DIR"), "/tests/setup/lint-starter"))
        .env("CARGO_TARGET_DIR", TARGET)
        .arg(lang)
        .arg(site.path(&dir)));

    // The two cases of each of these make 200,000 calls, and move the most data.
    let is_soak = is_long_run() && ["feed-writer", "processor"].contains(&kind);
    let calls = if is_soak { 100_000 } else { repeats(100, 2000) }.to_string();
    let report: Value =
        serde_json::from_str(&site.ok(&["plugin", "test", &dir, "--json", "--repeat", &calls])).unwrap();
    if ["go", "js", "python"].contains(&lang) {
        assert_has(site.ok(&["plugin", "test", &dir, "--native"]), &["0 failed"]);
    }
    for case in report["cases"].as_array().unwrap().iter().filter(|case| is_soak && case["passed"] == true) {
        let [half_way, end] = [0, 1].map(|index| case["memory"][index].as_u64().unwrap());
        assert!(end <= half_way + 512 * 1024, "{case}");
    }
}

/// Routes an event through a plugin of each kind.
async fn starter_works(lang: &str) -> Site {
    let mut site = with_toolchains(Site::new("").await);
    // These languages put their runtime into each plugin, which then takes long to compile. A usual
    // run tries their writer and their processor alone, beside a filter and a builder in C.
    let carries_a_runtime = ["go", "js", "python"].contains(&lang);
    let beside = if carries_a_runtime && !is_long_run() { "c" } else { lang };
    let [filter, builder, writer] =
        [(beside, KINDS[0]), (beside, KINDS[1]), (lang, KINDS[2])].map(|(lang, kind)| {
            build_starter(&site, lang, kind);
            format!("{lang}.{kind}")
        });

    build_starter(&site, lang, "processor");
    let lab = Receiver::start().await;
    lab.serve(|request| match (&*request.method, &*request.path) {
        ("GET", "/hook/codes/%C3%A9") => json!({"code": "\"\n😀"}).to_string().into_response(),
        ("GET", _) => {
            json!({"concept": {"uuid": "é"}, "note": "x".repeat(2 * MIB)}).to_string().into_response()
        }
        _ => status(201),
    });

    let feed = json!({
        "kind": "*", "enabled": true, "linkTemplates": {"rest": "/{ward}/{uuid}"},
        "feedBuilder": builder, "feedWriter": writer,
    });
    site.write("feeds.json", json!({"feedConfigurations": [feed]}).to_string());
    site.configure(&format!(
        "feeds = 'feeds.json'\nfilters = ['{filter}']\nexpose = ['note']
         settings = {{ '{filter}'.ward = 'क 😀', '{builder}'.base = '/emr', '{writer}'.tag = 'é\"' }}
         [sinks.lab]\nroute = 'main'\ntype = 'webhook'\nurl = '{0}'\nfetch.url = '{0}'\nprocessor = '{lang}.processor'\nsettings.clinic = 'A'", lab.url
    ));
    site.shares_cache = false;
    let note = format!("a\0b{}", "x".repeat(500_000));
    site.db.insert((0..100).map(|_| Row::new("other").with(json!({"ward": "B"})))).await;
    site.db
        .insert(
            ["../u", "v"].map(|uuid| Row::new(uuid).subject("p").with(json!({"ward": "क 😀", "note": note}))),
        )
        .await;
    site.start().await;
    let entry = &site.entries(2).await[0];
    assert_eq!(
        [&entry["links"], &entry["tags"]],
        [&json!({"rest": "/emr/%E0%A4%95%20%F0%9F%98%80/..%2Fu"}), &json!(["é\""])]
    );
    assert!(entry["attributes"]["note"] == note);
    let order = &lab.accepted(1).await[0];
    assert_eq!(
        (&*order.path, order.json()),
        ("/hook/orders", json!({"order": "v", "patient": "p", "test": "\"\n😀", "clinic": "A"}))
    );
    let route = site.wait_for("/routes/main", |route| route["dropped"] == 100).await;
    assert!(route["plugins"][&filter]["calls"].as_u64().unwrap() < 20, "{route}");
    let parts = ["Version 0.1.0", "Adds a tag to each entry.", "tag      string", "Added to every entry."];
    assert_has(site.ok(&["plugin", "list", &writer]), &parts);
    site
}

#[tokio::test]
#[ignore = "needs the wasm32 target, which tests/run installs"]
async fn rust() {
    let site = starter_works("rust").await;
    for kind in KINDS {
        let mut cargo = Command::new(env!("CARGO"));
        cargo.arg("test").env("CARGO_TARGET_DIR", TARGET);
        assert_has(run(cargo.current_dir(site.path(&format!("my work/rust.{kind}")))), &["1 passed"]);
    }
}

#[tokio::test]
#[ignore = "needs componentize-py, which tests/run installs"]
async fn python() {
    starter_works("python").await;
}

#[tokio::test]
#[ignore = "needs jco, which tests/run installs"]
async fn js() {
    let site = starter_works("js").await;
    for kind in KINDS {
        site.ok(&["plugin", "new", kind, "--lang", "ts", "--kind", kind]);
        run(Command::new(concat!(env!("CARGO_MANIFEST_DIR"), "/tests/setup/lint-starter"))
            .arg("ts")
            .arg(site.path(kind)));
        assert_has(site.ok(&["plugin", "test", kind, "--native"]), &["0 failed"]);
    }
}

#[tokio::test]
#[ignore = "needs Go, which tests/run installs"]
async fn go() {
    starter_works("go").await;
}

#[tokio::test]
#[ignore = "needs clang and wasi-libc, which tests/run installs"]
async fn c() {
    starter_works("c").await;
}

#[tokio::test]
#[ignore = "needs componentize-py, which tests/run installs"]
async fn a_component_from_the_stock_tools_loads_and_reaches_no_file_socket_or_environment() {
    let mut site = with_toolchains(Site::new("filters = ['stock']").await);
    site.write("stock.py", include_str!("fixtures/stock.py"));
    site.write("secret.txt", "secret");
    let wit = concat!(env!("CARGO_MANIFEST_DIR"), "/wit");
    let arguments = ["-d", wit, "-w", "filter-plugin", "componentize", "stock", "-o", "plugins/stock.wasm"];
    run(Command::new("componentize-py")
        .args(arguments)
        .envs(site.environment.clone())
        .current_dir(site.dir.path()));
    let listener = std::net::TcpListener::bind("127.0.0.1:0").unwrap();
    let (port, file) = (listener.local_addr().unwrap().port(), site.path("secret.txt"));
    let attempts =
        [("file", file.display().to_string()), ("socket", port.to_string()), ("environment", "PATH".into())];
    site.db
        .insert(
            attempts.iter().map(|(what, target)| Row::new(target).action(what)).chain([Row::new("plain")]),
        )
        .await;
    site.start().await;

    assert_eq!(uuids(&site.entries(1).await), ["plain"]);
    for (item, cause) in site.parked(3).await.iter().zip(["FileNotFoundError", "PermissionError", "KeyError"])
    {
        assert_has(&item["error"], &["filter \"stock\" failed on event", cause]);
    }
    listener.set_nonblocking(true).unwrap();
    assert!(listener.accept().is_err());
}
