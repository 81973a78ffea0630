//! A plugin's author with real libraries, with a failure in use, and with a project from the first release.

use crate::starters::with_toolchains;
use crate::support::guide::Guide;
use crate::support::tail::Tail;
use crate::support::*;

const MANUAL: &str = include_str!("../docs/plugins.md");

#[tokio::test]
#[ignore = "needs jco, which tests/run installs"]
async fn the_five_minutes_work_as_printed() {
    let mut site = with_toolchains(Site::bare(Engine::Sqlite).await);
    site.spawn(&["demo", "--listen", "127.0.0.1:0"]);
    site.wait_for_log("Ctrl-C").await;
    let section = MANUAL.split_once("## In five minutes").unwrap().1.split_once("\n## ").unwrap().0;
    let mut said = String::new();
    for block in section.split("```").skip(1).step_by(2) {
        match block.split_once('\n').unwrap() {
            ("sh", script) => said += &site.shell(script).await,
            ("js", code) => site.edit("no-obs/plugin.js", "    return keep();\n", code),
            (_, line) => {
                site.reload(|site| {
                    site.edit("feedweir-demo/feedweir.toml", "filters = [\"county\"]\n", line)
                })
                .await;
            }
        }
    }
    assert_has(said, &["0 failed", "no-obs"]);
    let tail = Tail::start(&site, &["-c", "feedweir-demo/feedweir.toml"]).await;
    tail.until("drop (observations stay here)").await;
}

#[tokio::test]
#[ignore = "needs jco and npm, which tests/run installs"]
async fn a_parked_event_becomes_a_case_a_fix_and_a_rollback_in_typescript_with_a_package() {
    let mut site = with_toolchains(Site::new("filters = ['recent']").await);
    site.ok(&["plugin", "new", "recent", "--lang", "ts", "--kind", "filter"]);
    site.write(
        "recent/plugin.ts",
        r#"import semver from "semver";
import { type Event, drop, filter, keep } from "./sdk/index.js";

enum Since { Form = "2.0.0" }

function isRecent(event: Event): boolean {
  return semver.gte(event.attributes.get("form") ?? Since.Form, Since.Form);
}

export default filter({ evaluate: (event) => (isRecent(event) ? keep() : drop("an old form")) });
"#,
    );
    site.write("recent/cases.json", "[]");
    let build = ["plugin", "build", "recent", "--out", "plugins"];
    assert_has(site.fails(&build), &["plugin.ts imports \"semver\"", "npm install"]);
    // This package is CommonJS.
    site.shell("cd recent && npm install --no-audit --no-fund --ignore-scripts semver@7").await;
    site.ok(&build);
    let first = std::fs::read(site.path("plugins/recent.wasm")).unwrap();
    site.start().await;
    let row = |uuid, form| Row::new(uuid).with(json!({"form": form}));
    site.db.insert([row("a", "2.1.0"), row("b", "2.1")]).await;
    let id = site.parked(1).await[0]["id"].to_string();
    let item = site.json(&["parked", "show", &id]);
    assert_has(&item["error"], &["Invalid Version: 2.1 (plugin.ts:7)"]);
    assert_has(
        &item["stack"],
        &["(node_modules/semver/", "isRecent (plugin.ts:7)", "evaluate (plugin.ts:10)"],
    );

    let page = include_str!("../docs/debugging.md").replace("no-obs", "recent");
    let mut guide = Guide::new(&page.replace(" 7 ", &format!(" {id} ")));
    guide.through(&mut site, "feedweir plugin case").await;
    for test in [&["plugin", "test", "recent"][..], &["plugin", "test", "recent", "--native"]] {
        assert_has(site.fails(test), &["Invalid Version", "at isRecent (plugin.ts:7)"]);
    }
    site.edit(
        "recent/plugin.ts",
        r#"event.attributes.get("form")"#,
        r#"semver.coerce(event.attributes.get("form"))"#,
    );
    assert_has(guide.through(&mut site, "feedweir plugin test").await, &["1 passed"]);
    let tested = std::fs::read(site.path("recent/recent.wasm")).unwrap();
    guide.through(&mut site, "feedweir plugin build").await;
    site.wait_for_plugin("recent", &tested).await;
    assert_eq!(guide.take(), ["tail"]);
    let tail = Tail::start(&site, &[]).await;
    guide.through(&mut site, "feedweir parked retry").await;
    tail.until("filter \"recent\": keep").await;
    assert_eq!(uuids(&site.entries(2).await), ["a", "b"]);
    guide.all(&mut site).await;
    site.wait_for_plugin("recent", &first).await;

    site.edit("recent/plugin.ts", "enum", "import fs from \"node:fs\";\nconsole.log(fs);\nenum");
    assert_has(site.fails(&build), &["none of Node.js's own modules"]);
}

#[tokio::test]
#[ignore = "needs componentize-py, which tests/run installs"]
async fn python_has_its_packages_and_time_zones() {
    let site = with_toolchains(Site::bare(Engine::Sqlite).await);
    site.ok(&["plugin", "new", "day", "--lang", "python", "--kind", "filter"]);
    site.write("day/requirements.txt", "\u{feff}# dates\r\npython-dateutil==2.9.0.post0\r\n");
    site.write(
        "day/plugin.py",
        r#"from zoneinfo import ZoneInfo

from dateutil import parser, tz

from sdk import Filter, keep

AT_THE_TOP = tz.gettz("Asia/Kathmandu")

def days(time, name):
    return [str(time.astimezone(zone).date()) for zone in (tz.gettz(name), ZoneInfo(name), AT_THE_TOP)]

class Plugin(Filter):
    def evaluate(self, event):
        return keep(*days(parser.isoparse(event.time), event.uuid))
"#,
    );
    let case = |zone, expect| json!({"event": {"kind": "K", "action": "A", "uuid": zone, "time": "2026-03-01T22:00:00Z"}, "expect": expect});
    let next_day = json!({"keep": ["2026-03-02", "2026-03-02", "2026-03-02"]});
    site.write(
        "day/cases.json",
        json!([case("Africa/Nairobi", &next_day), case("Africa/Nairobbi", &next_day)]).to_string(),
    );
    for test in [&["plugin", "test", "day", "--native"][..], &["plugin", "test", "day"]] {
        let parts = [
            "no time zone Africa/Nairobbi",
            "at days (plugin.py:10)",
            "at evaluate (plugin.py:14)",
            "1 passed, 1 failed",
        ];
        assert_has(site.fails(test), &parts);
    }
    site.write("day/requirements.txt", "numpy");
    assert_has(site.fails(&["plugin", "build", "day"]), &["only wheels of pure Python"]);
}

/// The archive is never made anew: it has what the first release's `plugin new` wrote.
#[tokio::test]
#[ignore = "needs every language's tools, which tests/run installs"]
async fn a_project_of_the_first_release_builds_before_and_after_an_upgrade() {
    let site = with_toolchains(Site::bare(Engine::Sqlite).await);
    site.write("projects.tar.gz", include_bytes!("fixtures/first-release/projects.tar.gz"));
    site.shell("tar xzf projects.tar.gz").await;
    let sources = [
        ("c", "plugin.c"),
        ("js", "plugin.js"),
        ("rust", "src/lib.rs"),
        ("go", "plugin.go"),
        ("python", "plugin.py"),
    ];
    for (number, (lang, source)) in sources.into_iter().enumerate() {
        let (dir, is_built) = (format!("old-{lang}"), number < repeats(2, 5));
        let authors = || [source, "cases.json", "README.md"].map(|file| site.read(&format!("{dir}/{file}")));
        let (before, test) = (authors(), || assert_has(site.ok(&["plugin", "test", &dir]), &["0 failed"]));
        is_built.then(test);
        assert_has(site.ok(&["plugin", "upgrade", &dir]), &["Renewed", "build/before-upgrade"]);
        assert_has(site.ok(&["plugin", "upgrade", &dir]), &["up to date"]);
        assert_eq!(authors(), before);
        is_built.then(test);
        if ["js", "go", "python"].contains(&lang) {
            assert_has(site.ok(&["plugin", "test", &dir, "--native"]), &["0 failed"]);
        }
    }

    site.shell("rm -r old-js && tar xzf projects.tar.gz old-js").await;
    site.edit("old-js/plugin.toml", "jco componentize", "echo mine\njco componentize");
    assert_has(site.fails(&["plugin", "upgrade", "old-js"]), &["nothing was changed", "sh -e sdk/build.sh"]);
}
