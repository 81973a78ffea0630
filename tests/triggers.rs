//! A trigger harms no application, and copies the same text whoever writes.

use crate::support::*;

const RULE: &str = "expose = ['text', 'day', 'at']\n[sources.app.capture.note]\nkind = 'Note'\nattributes = { text = 'text', day = 'day' }\n";

async fn with_notes(engine: Engine, rule: &str, more: &str) -> Site {
    let mut site = Site::bare(engine).await;
    let (text, at) = match engine {
        Engine::MySql => ("text character set utf8mb4", "timestamp(3) null"),
        _ => ("text", "timestamptz"),
    };
    site.db
        .run(&format!(
            "create table note (id int primary key, uuid varchar(40), text {text}, day date, at {at}) {more}"
        ))
        .await;
    site.configure(rule);
    site
}

on!(a_date_and_a_time_are_the_same_in_a_trigger_and_in_a_backfill: postgres, mysql);
async fn a_date_and_a_time_are_the_same_in_a_trigger_and_in_a_backfill(engine: Engine) {
    let mut site = with_notes(engine, &RULE.replace(" }", ", at = 'at' }"), "").await;
    site.capture().await;
    let (session, zone) = match engine {
        Engine::Postgres => ("set time zone 'Asia/Kolkata'; set datestyle = 'SQL, DMY'", "+00"),
        _ => ("set time_zone = '+05:30'", ""),
    };
    site.db
        .run(&format!(
            "{session}; insert into note values (1, 'n', null, '2024-03-04', '2024-03-04 05:00:00.125')"
        ))
        .await;
    site.entries(1).await;
    site.ok(&["backfill", "app"]);
    for entry in site.entries(2).await {
        assert_eq!(
            entry["attributes"],
            json!({"day": "2024-03-04", "at": format!("2024-03-03 23:30:00.125{zone}")})
        );
    }
    if engine == Engine::MySql {
        let zero = "set sql_mode = ''; update note set at = 0; set sql_mode = 'traditional'; update note set text = 'x'";
        site.db.run(zero).await;
        assert!(site.entries(4).await[3]["attributes"]["at"].is_null());
    }
}

on!(a_trigger_needs_no_json_function_and_copies_every_character: mysql);
async fn a_trigger_needs_no_json_function_and_copies_every_character(engine: Engine) {
    let mut site = with_notes(engine, RULE, "").await;
    assert!(!site.ok(&["outbox", "sql", "app"]).to_lowercase().contains("json"));
    site.capture().await;
    let text: String = (0..128).map(char::from).chain("\\u0041 \\\" é क 😀".chars()).collect();
    for (id, mode) in [(1, "traditional"), (2, "no_backslash_escapes,ansi")] {
        let value = format!("_utf8mb4 x'{}'", hex::encode(&text));
        site.db
            .run(&format!(
                "set sql_mode = '{mode}'; insert into note (id, uuid, text) values ({id}, 'n', {value})"
            ))
            .await;
        assert_eq!(site.entries(id).await[id - 1]["attributes"], json!({"text": text}));
    }
}

on!(an_outbox_that_would_refuse_a_triggers_row_gets_no_trigger);
async fn an_outbox_that_would_refuse_a_triggers_row_gets_no_trigger(engine: Engine) {
    let mut site = with_notes(engine, RULE, "").await;
    let id = match engine {
        Engine::Postgres => "serial",
        Engine::MySql => "int auto_increment",
        Engine::Sqlite => "integer",
    };
    site.db.run(&format!("create table feedweir_outbox (id {id} primary key, kind text, action text, uuid text, subject text not null, attributes text)")).await;
    assert_has(
        site.fails(&["outbox", "install", "app"]),
        &["nothing was changed", "could not insert", "subject"],
    );
    site.db.run("insert into note (id) values (1)").await;
    assert_eq!(site.db.rows_left().await, 0);
}

on!(another_role_can_neither_divert_events_nor_borrow_the_function: postgres);
async fn another_role_can_neither_divert_events_nor_borrow_the_function(engine: Engine) {
    let mut site = with_notes(
        engine,
        RULE,
        "partition by range (id); create table first partition of note for values from (0) to (9)",
    )
    .await;
    let owner = url::Url::parse(&site.db.url).unwrap().path()[1..20].to_owned();
    let (mut other, guest) = (site.db.session().await, format!("{owner}_guest"));
    site.db.run(&format!(
        "create role {owner}; create role {guest}; alter table note owner to {owner}; grant create on schema public to {owner};
         grant insert on note to {guest}"
    )).await;
    site.capture().await;
    other.run(&format!(
        "set role {guest}; create temporary table feedweir_outbox (kind text, action text, uuid text, subject text, attributes text);
         insert into note (id, uuid) values (1, 'a')"
    )).await;
    let executable = "select count(*) from pg_proc where proname like 'feedweir%' and has_function_privilege(oid, 'execute')";
    assert_eq!([other.rows_left().await, other.number(executable).await], [0, 0]);

    // The table's owner can still add a partition, and a trigger that is disabled on one is noticed.
    other.run(&format!("set role {owner}; create table second partition of note default; insert into note (id, uuid) values (10, 'b')")).await;
    assert_eq!(uuids(&site.entries(2).await), ["a", "b"]);
    site.db.run("alter table second disable trigger user").await;
    assert_has(&site.json(&["check", "--connect"])["warnings"][0], &["those of note are missing, disabled"]);
    assert_has(site.ok(&["outbox", "install", "app"]), &["created 3 triggers"]);
    site.db.run("insert into note (id, uuid) values (11, 'c')").await;
    site.entries(3).await;
}

on!(triggers_that_stayed_with_a_renamed_table_are_noticed_and_moved);
async fn triggers_that_stayed_with_a_renamed_table_are_noticed_and_moved(engine: Engine) {
    let mut site = with_notes(engine, RULE, "").await;
    site.ok(&["outbox", "install", "app"]);
    site.db.run("alter table note rename to old; create table note (id int primary key, uuid text, text text, day date)").await;
    assert_has(&site.json(&["check", "--connect"])["warnings"][0], &["those of note are missing"]);
    site.ok(&["outbox", "install", "app"]);
    site.db.run("insert into note (id) values (1); insert into old (id) values (1)").await;
    assert_eq!(site.db.rows_left().await, 1);
}

on!(the_first_releases_triggers_keep_working);
async fn the_first_releases_triggers_keep_working(engine: Engine) {
    let mut site = with_notes(engine, RULE, "").await;
    let sql = match engine {
        Engine::Postgres => include_str!("fixtures/first-release/triggers.postgres.sql"),
        Engine::MySql => include_str!("fixtures/first-release/triggers.mysql.sql"),
        Engine::Sqlite => include_str!("fixtures/first-release/triggers.sqlite.sql"),
    };
    site.db
        .run(sql.replace("delimiter //", "").replace("delimiter ;", "").replace("//\n", ";\n").trim())
        .await;
    site.start().await;
    site.db.run("insert into note (id, uuid, text) values (1, 'a', 'x')").await;
    assert_eq!(site.entries(1).await[0]["attributes"], json!({"text": "x"}));
    let warning = site.wait_for_state("/sources/app", "running").await;
    if engine == Engine::Postgres {
        assert_has(warning, &["an earlier form", "outbox install app"]);
        assert_has(site.ok(&["outbox", "install", "app"]), &["created 3 triggers, and dropped 3"]);
        site.wait_for("/sources/app/error", Value::is_null).await;
    } else {
        assert_eq!(warning, Value::Null);
        assert_has(site.ok(&["outbox", "install", "app"]), &["created 0 triggers, and dropped 0"]);
    }
}

/// The stand-in greets as MySQL 5.7 does, and then finds no cipher in common.
#[tokio::test]
async fn a_mysql_whose_tls_cannot_be_spoken_has_the_way_out_named() {
    use std::io::{Read, Write};
    let listener = std::net::TcpListener::bind("127.0.0.1:0").unwrap();
    let mut site = Site::bare(Engine::Sqlite).await;
    site.source = format!("url = 'mysql://u@{}/db'", listener.local_addr().unwrap());
    std::thread::spawn(move || {
        let (mut stream, _) = listener.accept().unwrap();
        let greeting = b"\x0a5.7.44\0\x01\0\0\0saltsalt\0\xff\xff\x08\x02\0\xff\xc1\x15\0\0\0\0\0\0\0\0\0\0saltsaltsalt\0mysql_native_password\0";
        stream.write_all(&[&[greeting.len() as u8, 0, 0, 0], &greeting[..]].concat()).unwrap();
        stream.read_exact(&mut [0; 36 + 5]).unwrap();
        stream.write_all(b"\x15\x03\x01\x00\x02\x02\x28").unwrap();
        let _ = stream.read_to_end(&mut Vec::new());
    });
    site.configure("");
    assert_has(site.fails(&["outbox", "install", "app"]), &["ssl-mode=disabled"]);
}
