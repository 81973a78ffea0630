//! What a plugin cannot do, and each limit from both sides.

use crate::support::wasm;
use crate::support::*;

/// The first event must pass, and the second be parked with the cause.
async fn check_limit(sandbox: &str, within: Row, beyond: Row, cause: &str) -> Site {
    let mut site = Site::running(&format!("filters = ['puppet']\n[sandbox]\n{sandbox}")).await;
    let named = |row, uuid: &str| Row { uuid: Some(uuid.into()), ..row };
    site.db.insert([named(within, "within"), named(beyond, "beyond"), Row::new("after")]).await;
    let error = &site.parked(1).await[0]["error"];
    assert_has(error, &["filter \"puppet\" failed on event ", "(Patient CREATED beyond)", cause]);
    assert_eq!(uuids(&site.entries(2).await), ["within", "after"]);
    site
}

async fn check_tricks(sandbox: &str, within: &str, beyond: &str, cause: &str) -> Site {
    check_limit(sandbox, Row::new("").trick(within), Row::new("").trick(beyond), cause).await
}

#[tokio::test]
async fn a_loop_times_out() {
    check_tricks("", "none", "loop", "it timed out after 2s").await;
}

#[tokio::test]
async fn a_sleep_times_out() {
    check_tricks("timeout = '1500ms'", "sleep:200", "sleep:3000", "it timed out after 1.5s").await;
}

#[tokio::test]
async fn memory_is_capped() {
    check_tricks("", "memory:60", "memory:64", "it needs more than its 64 MiB of memory").await;
    check_tricks("memory = '8MiB'", "memory:6", "memory:8", "its 8 MiB").await;
}

#[tokio::test]
async fn recursion_is_capped() {
    check_tricks("", "recurse:1000", "recurse:10000000", "overflowed its stack").await;
}

#[tokio::test]
async fn a_trap_comes_with_the_panics_message() {
    check_tricks("", "none", "panic", "the puppet panicked (a panic at ").await;
}

#[tokio::test]
async fn a_result_is_capped() {
    let tag = |bytes: usize| Row::new("").with(json!({"tag-bytes": bytes}));
    check_limit("", tag(MIB - 100), tag(17 * MIB), "its result is larger than the limit of 16 MiB").await;
}

#[tokio::test]
async fn a_flood_of_lines_fails_the_call_and_spares_the_log() {
    for trick in ["log", "print"] {
        let site = check_tricks(
            "timeout = '20s'",
            &format!("{trick}:10000"),
            &format!("{trick}:10001"),
            "it flooded the log",
        )
        .await;
        site.wait_for_log("the rest are left out").await;
        let log = site.log();
        let first = log.lines().find(|line| line.ends_with("ed line 0")).unwrap();
        assert_has(first, &["route \"main\", filter \"puppet\", event "]);
        assert!(log.lines().count() < 3000);
    }
}

#[tokio::test]
async fn there_are_no_files_and_no_environment() {
    check_tricks("", "none", "file", "there is no folder").await;
    check_tricks("", "none", "environment", "there is no environment").await;
}

#[tokio::test]
async fn tables_and_all_memories_count_together() {
    let mut site = Site::new("").await;
    let table = |elements: usize| {
        wasm::filter(
            "t",
            "(table 0 funcref)",
            &format!("(drop (table.grow (ref.null func) (i32.const {elements})))"),
        )
    };
    let second = |pages: usize| {
        wasm::filter("m", "(memory $two 8)", &format!("(drop (memory.grow (i32.const {pages})))"))
    };
    let plugins = [
        ("t-within", table(100_000)),
        ("t-beyond", table(140_000)),
        ("m-within", second(7)),
        ("m-beyond", second(8)),
    ];
    let mut routes = String::new();
    for (name, wasm) in &plugins {
        site.write(&format!("plugins/{name}.wasm"), wasm);
        routes += &format!(
            "[routes.{name}]\nsources = ['app']\nfilters = ['{name}']\n[plugins.{name}]\nmemory = '1MiB'\n"
        );
    }
    site.configure(&routes);
    site.db.insert([Row::new("u")]).await;
    site.start().await;
    for item in site.parked(2).await {
        assert_has(&item["error"], &["-beyond\" failed on event", "its 1 MiB of memory"]);
    }
    site.wait_for("/routes", |routes| {
        routes["t-within"]["entries"] == 1 && routes["m-within"]["entries"] == 1
    })
    .await;
}

#[tokio::test]
async fn the_limits_hold_in_configure_and_at_instantiation() {
    let mut site = Site::new("").await;
    let start = |body: &str| wasm::filter("x", &format!("(func $start {body}) (start $start)"), "");
    let modules = [
        ("start-loop", start("(loop (br 0))"), "timed out"),
        ("start-trap", start("unreachable"), "trapped"),
        ("start-deep", start("(call $start)"), "overflowed its stack"),
        ("huge-memory", wasm::filter("x", "(memory 2000)", ""), "64 MiB of memory"),
        ("huge-table", wasm::filter("x", "(table 9000000 funcref)", ""), "64 MiB of memory"),
    ];
    let tricks = [
        ("loop", "timed out"),
        ("sleep:9000", "timed out"),
        ("memory:99", "of memory"),
        ("panic", "the puppet panicked"),
        ("log:99999", "flooded"),
    ];
    let (mut config, mut expected) = (String::new(), Vec::new());
    for (name, wasm, cause) in modules {
        site.write(&format!("plugins/{name}.wasm"), wasm);
        expected.push((name.to_owned(), cause));
    }
    for (index, (trick, cause)) in tricks.into_iter().enumerate() {
        let timeout = if cause == "timed out" { 1 } else { 30 };
        config += &format!(
            "[plugins.c{index}]\nmodule = 'puppet'\nsettings.on_configure = '{trick}'\ntimeout = '{timeout}s'\n"
        );
        expected.push((format!("c{index}"), cause));
    }
    config.extend(
        expected
            .iter()
            .map(|(name, _)| format!("[routes.{name}]\nsources = ['app']\nfilters = ['{name}']\n")),
    );
    site.configure(&config);
    site.db.insert([Row::new("u")]).await;
    site.start().await;

    site.entries(1).await;
    for (name, cause) in expected {
        let error = site.wait_for_state(&format!("/routes/{name}"), "paused").await;
        assert_has(error, &[&format!("filter \"{name}\" cannot start"), cause]);
    }
}

#[tokio::test]
async fn looping_plugins_hold_up_no_other_route_no_request_and_no_stop() {
    let stuck = |index| format!("[routes.stuck{index}]\nsources = ['app']\nfilters = ['stuck']\n");
    let stuck: String = (0..6).map(stuck).collect();
    let mut site = Site::running(&format!("filters = ['match']\n[plugins.stuck]\nmodule = 'puppet'\nsettings.always = 'loop'\ntimeout = '1h'\n{stuck}")).await;
    for count in 1..=5 {
        site.db.insert([Row::new("u")]).await;
        site.feed("patient").entries(count).await;
    }
    site.ok(&["pause", "stuck0"]);
    site.wait_for("/routes/stuck5", |route| route["lag"] == 5 && route["parked"] == 0).await;
    site.stop().await;
}

#[tokio::test]
async fn a_plugin_file_may_have_128_mebibytes() {
    let site = Site::new("filters = ['large']").await;
    site.write("plugins/large.wasm", wasm::padded(wasm::tagging("x"), 128 * MIB));
    site.ok(&["check"]);
    std::fs::File::options()
        .write(true)
        .open(site.path("plugins/large.wasm"))
        .unwrap()
        .set_len(128 * MIB as u64 + 1)
        .unwrap();
    assert_has(
        site.fails(&["check"]),
        &["filter \"large\" cannot be loaded", "larger than the limit of 128 MiB"],
    );
}
