//! Databases that would lose or reorder events without an error, and the SQL that mends them.

use crate::support::*;

/// Runs the SQL at the end of a message.
async fn follow(db: &mut Database, message: &str, start: &str) {
    let at = message.find(start).unwrap_or_else(|| panic!("{start:?} is not in: {message}"));
    db.run(message[at..].lines().next().unwrap()).await;
}

/// Has feedweir sign in as a new PostgreSQL role, which may do all but bypass row-level security.
async fn as_plain_role(site: &mut Site) {
    let mut url = url::Url::parse(&site.db.url).unwrap();
    let role = url.path()[1..20].to_owned();
    site.db.run(&format!("create user {role} password 'x'; grant all on all tables in schema public to {role}; grant all on schema public to {role}")).await;
    url.set_username(&role).and(url.set_password(Some("x"))).unwrap();
    site.source = site.source.replace(&site.db.url, url.as_str());
}

on!(row_level_security_on_the_outbox_is_named: postgres);
async fn row_level_security_on_the_outbox_is_named(engine: Engine) {
    let mut site = Site::on(engine, "").await;
    site.db.insert([Row::new("a")]).await;
    site.db.run("alter table feedweir_outbox enable row level security").await;
    as_plain_role(&mut site).await;
    site.configure("");
    let said = site.fails(&["outbox", "install", "app"]);
    assert_has(&said, &["row-level security hides all rows of feedweir_outbox"]);
    assert_has(site.fails(&["check", "--connect"]), &["row-level security"]);
    site.start().await;
    assert_has(site.wait_for_state("/sources/app", "retrying").await, &["row-level security"]);

    site.db.run("create policy some_rows on feedweir_outbox using (uuid = 'a')").await;
    site.entries(1).await;
    site.wait_for("/sources/app/error", |error| error.to_string().contains("may hide")).await;
    follow(&mut site.db, &said, "CREATE POLICY").await;
    site.wait_for("/sources/app/error", Value::is_null).await;
}

on!(row_level_security_on_a_captured_or_looked_up_table_is_named: postgres);
async fn row_level_security_on_a_captured_or_looked_up_table_is_named(engine: Engine) {
    let mut site = Site::on(engine, "").await;
    site.db.run("create table note (id int primary key, uuid text); insert into note values (1, 'n'); alter table note enable row level security; create table old_note () inherits (note)").await;
    as_plain_role(&mut site).await;
    let rule = "[sources.app.capture.note]\nkind = 'Note'\n";
    site.configure(rule);
    assert_has(
        site.ok(&["outbox", "install", "app"]),
        &["Warning: row-level security hides all rows of note", "changes to old_note raise no events"],
    );
    site.start().await;
    assert_has(site.fails(&["backfill", "app"]), &["row-level security hides all rows of note"]);
    site.reconfigure(&format!("{rule}[sources.app.lookups.l]\nkey = 'uuid'\nquery = 'select uuid, id from public.note where uuid in (:keys)'")).await;
    assert_has(site.wait_for_state("/sources/app", "retrying").await, &["row-level security"]);
}

on!(a_cached_sequence_is_refused_at_install_and_a_warning_at_run: postgres);
async fn a_cached_sequence_is_refused_at_install_and_a_warning_at_run(engine: Engine) {
    for id in ["bigint generated always as identity (cache 20)", "bigint default nextval('\"Shared\"')"] {
        let mut site = Site::bare(engine).await;
        site.db.run(&format!("create sequence \"Shared\" cache 20; create table feedweir_outbox (id {id}, kind text, action text, uuid text)")).await;
        site.configure("");
        let said = site.fails(&["outbox", "install", "app"]);
        site.start().await;
        assert_has(site.wait_for_state("/sources/app", "running").await, &["CACHE"]);
        follow(&mut site.db, &said, "ALTER SEQUENCE").await;
        site.ok(&["outbox", "install", "app"]);
    }
}

on!(the_advised_sql_runs_on_whatever_table_it_was_given_for);
async fn the_advised_sql_runs_on_whatever_table_it_was_given_for(engine: Engine) {
    let long = "outbox_".repeat(9);
    let (text, shared) = ("id varchar(36)", "id integer");
    let mut tables =
        vec![("t", text, ", seq varchar(9)", ""), ("t", shared, "", "twice"), (&long, shared, "", "")];
    tables.extend(match engine {
        Engine::Postgres => [text, shared].map(|id| {
            ("t", id, ") partition by list (kind); create table p partition of t default; select (1", "")
        }),
        Engine::MySql => [text, shared].map(|id| ("t", id, ") partition by key (kind", "")),
        Engine::Sqlite => [
            ("t", text, ", primary key (uuid, kind)) without rowid; select (1", ""),
            ("main.t", text, "", ""),
        ],
    });
    for (table, id, more, twice) in tables {
        let mut site = Site::bare(engine).await;
        let insert = |id: usize, uuid: &str| {
            format!("insert into {table} (id, kind, action, uuid) values ('{id}', 'K', 'A', '{uuid}');")
        };
        site.db
            .run(&format!(
                "create table {table} ({id}, kind varchar(9), action varchar(9), uuid varchar(9){more})"
            ))
            .await;
        site.db.run(&(insert(1, "a") + &insert(if twice.is_empty() { 2 } else { 1 }, "b"))).await;
        site.source += &format!("\ntable = '{table}'");
        site.configure("");
        let said = site.fails(&["outbox", "install", "app"]);
        match said.split_once("set it to \"") {
            Some((_, rest)) => {
                follow(&mut site.db, &said, "ALTER TABLE").await;
                site.source += &format!("\ncolumns.order = '{}'", rest.split('"').next().unwrap());
                site.configure("");
            }
            None => follow(&mut site.db, &said, "CREATE UNIQUE").await,
        }
        site.ok(&["outbox", "install", "app"]);
        site.db.run(&insert(3, "c")).await;
        site.start().await;
        assert_eq!(uuids(&site.entries(3).await), ["a", "b", "c"], "{said}");
    }
}

on!(a_second_auto_increment_is_not_advised_and_a_table_without_transactions_is_named: mysql);
async fn a_second_auto_increment_is_not_advised_and_a_table_without_transactions_is_named(engine: Engine) {
    let mut site = Site::bare(engine).await;
    site.db.run("create table feedweir_outbox (id char(36), n int auto_increment primary key, kind text, action text, uuid text) engine = MyISAM").await;
    site.configure("");
    assert_has(site.fails(&["outbox", "install", "app"]), &["Set `columns.order` to \"n\"."]);
    site.source += "\ncolumns.order = 'n'";
    site.configure("");
    let said = site.ok(&["outbox", "install", "app"]);
    follow(&mut site.db, &said, "ALTER TABLE").await;
    assert!(!site.ok(&["outbox", "install", "app"]).contains("Warning"));
}

on!(install_does_not_say_that_it_can_drain_what_it_may_not_delete: postgres);
async fn install_does_not_say_that_it_can_drain_what_it_may_not_delete(engine: Engine) {
    let mut site = Site::on(engine, "").await;
    as_plain_role(&mut site).await;
    let role = url::Url::parse(&site.db.url).unwrap().path()[1..20].to_owned();
    site.db.run(&format!("revoke delete on feedweir_outbox from {role}")).await;
    site.configure("");
    assert_has(site.fails(&["outbox", "install", "app"]), &["cannot delete from", "denied"]);
}
