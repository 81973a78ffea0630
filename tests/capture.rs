//! Capture rules, lookups, and the commands that install them.

use crate::support::site::uuids_and_actions;
use crate::support::*;

const RULE: &str = "[sources.app.capture.note]\nkind = 'Note'\nattributes = { ward = 'ward', \"it's\" = 'text' }\nflag = 'voided'\n";
const WARD: &str =
    "[sources.app.lookups.ward]\nkey = 'ward'\nquery = 'select id, name from ward where id in (:keys)'\n";

async fn with_tables(engine: Engine, config: &str) -> Site {
    let mut site = Site::bare(engine).await;
    let text =
        if engine == Engine::MySql { "text character set utf8mb4 collate utf8mb4_bin" } else { "text" };
    site.db
        .run(&format!(
        "create table note (id int primary key, uuid varchar(40), ward int, text {text}, voided smallint);
         create table ward (id int primary key, uuid varchar(40), name varchar(40), retired smallint);
         insert into ward (id, name) values (1, 'Maternity'); create table audit (id int)"
    ))
        .await;
    site.configure(&format!("expose = ['name', \"it's\"]\n{config}"));
    site
}

async fn triggers(site: &mut Site) -> i64 {
    let sql = match site.db.engine {
        Engine::Sqlite => "select count(*) from sqlite_schema where type = 'trigger'",
        Engine::Postgres => "select count(*) from pg_trigger where not tgisinternal",
        Engine::MySql => "select count(*) from information_schema.triggers where trigger_schema = database()",
    };
    site.db.number(sql).await
}

on!(install_keeps_the_triggers_in_step_and_leaves_others_alone);
async fn install_keeps_the_triggers_in_step_and_leaves_others_alone(engine: Engine) {
    let mut site = with_tables(engine, RULE).await;
    site.db.run(match engine {
        Engine::Postgres => "create function audit() returns trigger language plpgsql as 'begin insert into audit values (1); return null; end';
                             create trigger feedweir_theirs after insert on note for each row execute function audit()",
        _ => "create trigger feedweir_theirs after insert on note for each row begin insert into audit values (1); end",
    }).await;
    assert_has(site.ok(&["outbox", "install", "app"]), &["created 3 triggers, and dropped 0"]);
    assert_has(site.ok(&["outbox", "install", "app"]), &["created 0 triggers, and dropped 0"]);
    site.start().await;

    let proposed = site.ok(&["outbox", "discover", "app"]);
    assert!(
        proposed.contains("[sources.app.capture.ward]\nkind = \"Ward\"\nflag = \"retired\"")
            && !proposed.contains("note")
    );
    site.reconfigure(&proposed).await;
    let warning = site.wait_for("/sources/app/error", Value::is_string).await;
    assert_has(warning, &["triggers in the database differ", "of ward are missing", "outbox install app"]);
    assert_has(site.ok(&["outbox", "install", "app"]), &["created 3 triggers, and dropped 3"]);
    site.wait_for("/sources/app/error", Value::is_null).await;
    site.db.run("insert into note (id, uuid) values (1, 'n'); update ward set uuid = 'w', retired = 1").await;
    assert_eq!(uuids_and_actions(&site.entries(2).await), ["w UPDATED", "w RETIRED"]);

    site.db.wait_for_rows_left(0).await;
    site.stop().await;
    assert_has(site.ok(&["outbox", "remove", "app"]), &["Dropped 3 triggers.", "Dropped the table"]);
    site.db.run("insert into note (id) values (2); delete from ward").await;
    assert_eq!((triggers(&mut site).await, site.db.number("select count(*) from audit").await), (1, 2));
}

on!(the_printed_sql_installs_the_same);
async fn the_printed_sql_installs_the_same(engine: Engine) {
    let mut site = with_tables(engine, RULE).await;
    let sql = site.ok(&["outbox", "sql", "app"]).replace("delimiter //", "").replace("delimiter ;", "");
    for _ in 0..2 {
        site.db.run(sql.replace("//\n", ";\n").trim()).await;
    }
    assert_has(site.ok(&["outbox", "install", "app"]), &["created 0 triggers, and dropped 0"]);
}

on!(a_wrong_rule_changes_nothing_and_is_named);
async fn a_wrong_rule_changes_nothing_and_is_named(engine: Engine) {
    let wrong =
        "[sources.app.capture.wards]\nkind = 'W'\n[sources.app.capture.ward]\nkind = 'W'\nowner = 'nme'
                 [sources.app.lookups.l]\nkey = 'k'\nquery = 'selec 1 in (:keys)'";
    let mut site = with_tables(engine, &format!("{RULE}{wrong}")).await;
    let said = [
        "nothing was changed",
        "\"wards\": there is no such table",
        "no column \"nme\" (did you mean \"name\"?)",
        "lookup \"l\"",
    ];
    assert_has(site.fails(&["outbox", "install", "app"]), &said);
    assert!(
        triggers(&mut site).await == 0 && site.db.try_run("select * from feedweir_outbox").await.is_err()
    );

    site.configure(
        "[sources.app.capture.note]\nflag = 'void'\n[sources.app.lookups.l]\nkey = 'k'\nquery = 'select 1'",
    );
    assert_has(
        site.fails(&["check"]),
        &["note.kind is missing", "did you mean \"voided\"", "must use the keys"],
    );
}

on!(too_few_privileges_change_nothing: postgres, mysql);
async fn too_few_privileges_change_nothing(engine: Engine) {
    let mut site = with_tables(engine, &format!("{RULE}[sources.app.capture.ward]\nkind = 'Ward'")).await;
    let mut url = url::Url::parse(&site.db.url).unwrap();
    let user = url.path()[1..20].to_owned();
    site.db.run(&match engine {
        Engine::MySql => format!(
            "create user {user} identified by 'x'; grant select, insert, create, drop on {}.* to {user}; grant trigger on note to {user}",
            &url.path()[1..]
        ),
        _ => format!(
            "create user {user} password 'x'; grant create on schema public to {user};
             grant select on ward to {user}; grant select, trigger on note to {user}"
        ),
    }).await;
    url.set_username(&user).and(url.set_password(Some("x"))).unwrap();
    site.write("feedweir.toml", site.read("feedweir.toml").replace(&site.db.url, url.as_str()));
    let said = site.fails(&["outbox", "install", "app"]);
    assert_has(&said, &["nothing was changed", "a trigger on \"ward\"", "denied"]);
    assert!(!said.contains("at line"), "{said}");
    site.db.run("create table without_grant (id int primary key, uuid text)").await;
    assert_has(site.ok(&["outbox", "discover", "app"]), &["capture.without_grant"]);
    assert!(
        triggers(&mut site).await == 0 && site.db.try_run("select * from feedweir_outbox").await.is_err()
    );
}

on!(no_value_makes_the_applications_write_fail);
async fn no_value_makes_the_applications_write_fail(engine: Engine) {
    let mut site = with_tables(engine, &format!("{RULE}{WARD}")).await;
    site.capture().await;
    site.db.run("insert into note values (1, 'n1', 1, 'क ''\"😀\n', null); insert into note (id) values (2); update note set voided = 1 where id = 1").await;
    let hostile = ["1') or ('1' = '1", "\\') or 1 = 1 -- ", "\0"]
        .map(|ward| Row::new("hostile").with(json!({"ward": format!("x{ward}")})));
    site.db.insert(hostile.into_iter().chain([Row::new("last").with(json!({"ward": 1}))])).await;

    // PostgreSQL cannot compare such a key with a number at all.
    let parked = if engine == Engine::Postgres { 4 } else { 1 };
    let entries = site.entries(8 - parked).await;
    assert_eq!(uuids_and_actions(&entries[..3]), ["n1 CREATED", "n1 UPDATED", "n1 VOIDED"]);
    assert_eq!(entries[0]["attributes"], json!({"it's": "क '\"😀\n", "name": "Maternity"}));
    assert!(entries.iter().all(|entry| entry["attributes"].is_null() == (entry["uuid"] == "hostile")));
    assert_has(&site.parked(parked).await[0]["error"], &["\"uuid\" is null"]);
}

on!(a_failing_lookup_holds_the_source_and_an_unknown_subject_is_parked);
async fn a_failing_lookup_holds_the_source_and_an_unknown_subject_is_parked(engine: Engine) {
    let mut site =
        with_tables(engine, &format!("{RULE}{}", WARD.replace("id, name", "id, name, name as subject")))
            .await;
    site.capture().await;
    site.db.run("alter table ward rename to away; insert into note (id, uuid, ward) values (1, 'a', 1), (2, 'b', 2)").await;
    assert_has(site.wait_for_state("/sources/app", "retrying").await, &["lookup \"ward\""]);
    assert_eq!(site.get("/admin/status").await["journal"]["events"], 0);

    site.db.run("alter table away rename to ward").await;
    assert_eq!(site.entries(1).await[0]["subject"], "Maternity");
    assert_has(&site.parked(1).await[0]["error"], &["lookup \"ward\", for ward \"2\", found no subject"]);
    site.db.run("insert into ward (id, name) values (2, 'Surgery')").await;
    site.ok(&["parked", "retry", "--all"]);
    assert_eq!(site.entries(2).await[1]["subject"], "Surgery");
}

#[tokio::test]
async fn a_sources_own_rules_are_merged_into_the_preset_key_by_key() {
    let mut site = Site::openmrs(Engine::Sqlite, &openmrs::register(1, Some("Kisumu"))).await;
    site.configure(
        "expose = ['value', 'concept', 'catchment']\n[sources.app.capture.obs]\nattributes.value = 'value_text'
         [sources.app.capture.person_name]\nenabled = false
         [sources.app.lookups.catchment]\nquery = 'select person_id, country as catchment from person_address where person_id in (:keys)'",
    );
    assert_has(
        site.ok(&["outbox", "install", "app"]),
        &["Skipped \"visit\": this database has no such table."],
    );
    site.capture().await;
    site.db.run("insert into person_name values (1, 'n', 1, 'A', 0); insert into obs values (1, 'o', 1, 1, null, null, '72', 0)").await;
    assert_eq!(
        site.entries(1).await[0]["attributes"],
        json!({"value": "72", "catchment": "KE", "concept": "pulse"})
    );
}
