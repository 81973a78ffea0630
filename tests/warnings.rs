//! What `check` and `status` say of things that are valid, but not right.

use crate::support::ferroehr::{Cdr, composition};
use crate::support::receiver::{Receiver, status};
use crate::support::site::free_address;
use crate::support::*;

fn warnings(site: &Site, file: &str) -> String {
    let checked = site.json(&["check", "-c", file]);
    Vec::from_iter(checked["warnings"].as_array().unwrap().iter().map(|warning| warning.as_str().unwrap()))
        .join("\n")
}

#[tokio::test]
async fn no_preset_has_a_warning_and_each_usual_slip_has_one() {
    let site = Site::new("").await;
    for preset in ["bahmni", "child", "ferroehr", "openmrs", "sql"] {
        site.ok(&["init", preset, "--preset", preset]);
        let file = format!("{preset}/feedweir.toml");
        assert_eq!(warnings(&site, &file), "", "{preset}");
        assert_has(site.read(&file), &["\non_missing = \"hold\"\n"]);
    }
    assert_has(site.read("ferroehr/feedweir.toml"), &["scope = \"__ferroehr.outbox\""]);

    let (toml, feeds) = (site.read("openmrs/feedweir.toml"), site.read("openmrs/feeds.json"));
    let clinic = |pattern: &str| {
        format!(
            "[routes.a]\nsources = ['emr']\nfilters = ['catchment']\nsettings.catchment.pattern = {pattern}"
        )
    };
    let source = |url: &str| format!("[sources.b]\ntype = 'sql'\nurl = '{url}'\n[routes.b]\nsources = ['b']");
    for (more, (from, to), expected) in [
        (clinic("'KE%Kisumu%*%Ahero%*'"), ("", ""), ""),
        (clinic("'KE%Kisumu%*%Ahero'"), ("", ""), "has 4 parts"),
        (clinic("['KE%*%*%*%*', 'KE%Kisumu%*%V01*%*']"), ("", ""), "the part \"V01*\""),
        (clinic("'KE% Kisumu%*%*%*'"), ("", ""), "with a space"),
        (
            "[clients.c]\ntoken = 'abc'\nscopes = ['metrics']".into(),
            ("", ""),
            "clients.c.token has fewer than 16",
        ),
        (source("postgres://h/db?sslmode=verify-ca"), ("", ""), "use verify-full"),
        (source("mysql://h/db?ssl-mode=VERIFY_CA"), ("", ""), "use verify_identity"),
        (String::new(), ("/obs/{uuid}", "/obs/{uid}"), "{uid} (did you mean {uuid}?)"),
        (String::new(), ("\"Observation\"", "\"Obs\\u0000\""), "holds U+0000"),
        (String::new(), ("/obs/{uuid}", "/obs/{ward}"), "the placeholder {ward}"),
        (String::new(), ("/obs/{uuid}", "/obs/{uuid}/{location}"), ""),
        (
            String::new(),
            ("openmrs.Obs\"", "openmrs.Observation\""),
            "no capture rule raises \"org.openmrs.Observation\"",
        ),
    ] {
        site.write("openmrs/feedweir.toml", format!("{toml}\n{more}"));
        site.write("openmrs/feeds.json", feeds.replace(from, to));
        let found = warnings(&site, "openmrs/feedweir.toml");
        assert!(
            found.contains(expected) && found.lines().count() == usize::from(!expected.is_empty()),
            "{more}{to}: {found}"
        );
    }
}

#[tokio::test(flavor = "multi_thread", worker_threads = 1)]
async fn check_connect_tries_each_source_and_sink_and_changes_nothing() {
    let (receiver, cdr, nowhere) = (Receiver::start().await, Cdr::start().await, free_address());
    cdr.lock().commit(Some(1), [composition(2)]);
    assert_has(cdr.site("").await.ok(&["check", "--connect"]), &["nothing was acknowledged"]);

    let sink = |name: &str, keys: String| format!("[sinks.{name}]\nroute = 'main'\n{keys}\n");
    let hook = sink("hook", format!("type = 'webhook'\nurl = '{}'", receiver.url));
    let mut site = Site::new(&hook).await;
    site.db.insert([Row::new("a")]).await;
    assert_has(
        site.ok(&["check", "--connect"]),
        &["source \"app\": this user may read and delete", "no entry was posted", "sink \"archive\""],
    );
    assert!(
        site.db.rows_left().await == 1
            && !site.path("entries.jsonl").exists()
            && !site.path("feedweir.db").exists()
    );

    receiver.answer(|_| status(401));
    site.db.run("drop table feedweir_outbox").await;
    site.configure(
        &[
            hook,
            sink("amqp", format!("type = 'amqp'\nurl = 'amqp://{nowhere}'\nexchange = 'e'")),
            sink("nats", format!("type = 'nats'\nurl = 'nats://{nowhere}'")),
            sink(
                "fhir",
                format!("type = 'fhir'\nfrom.url = 'http://{nowhere}/a'\nto.url = 'http://{nowhere}/b'"),
            ),
            sink("file", "type = 'file'\npath = 'app.db/out.jsonl'".into()),
            format!(
                "[sources.atom]\ntype = 'atom'\nurl = 'http://{nowhere}/feed'\ncategories = ['patient']\n"
            ),
            "[sources.table]\ntype = 'event_records'\nurl = 'sqlite://app.db'".into(),
        ]
        .concat(),
    );
    site.ok(&["check"]);
    let said = site.fails(&["check", "--connect"]);
    for stage in [
        "source \"app",
        "source \"atom",
        "source \"table",
        "sink \"hook",
        "sink \"amqp",
        "sink \"nats",
        "sink \"fhir",
        "sink \"file",
    ] {
        assert_has(&said, &[&format!("error: {stage}\"")]);
    }
}

#[tokio::test]
async fn what_was_pruned_is_no_lag() {
    let mut site = Site::new("").await;
    site.top = "[journal]\nevent_retention = '1ms'".into();
    site.configure("");
    site.db.insert(Row::many(&numbered("r", 0..50))).await;
    site.start().await;
    site.entries(50).await;
    eventually("the events to be pruned", async || {
        site.ok(&["explain", "r49"]).contains("No kept event").then_some(()).ok_or_else(String::new)
    })
    .await;
    site.stop().await;
    site.configure(
        "[routes.new]\nsources = ['app']\n[routes.blocked]\nsources = ['app']\nfilters = ['absent']",
    );
    site.start().await;
    let routes = &site.get("/admin/status").await["routes"];
    assert_eq!([&routes["new"]["lag"], &routes["blocked"]["lag"]], [0, 0]);
    site.routed("new", 50).await;
}

#[tokio::test]
async fn an_entry_that_cannot_be_published_names_the_plugins_that_made_it() {
    let mut site = Site::with_feeds(
        "filters = ['puppet']",
        json!([{"kind": "*", "enabled": true, "feedBuilder": "puppet"}]),
    )
    .await;
    site.db
        .insert([
            Row::new("a").with(json!({"tag-bytes": 8 * MIB})),
            Row::new("b").with(json!({"href": "/{unfilled}"})),
        ])
        .await;
    let parked = site.parked(2).await;
    assert_has(&parked[0]["error"], &["an entry may have 1 MiB", "filter \"puppet\""]);
    assert_has(&parked[1]["error"], &["unfilled placeholder", "feed-builder \"puppet\""]);
}
