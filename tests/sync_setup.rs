//! Setting sync up as the manual says, and the usual mistakes.

use crate::support::synced::{Pair, installation, obs, patient};
use crate::support::*;

/// Gives the URL of a user who has only the grants that the manual lists for this database.
async fn with_least_grants(db: &mut Database) -> String {
    let (manual, mut url) = (include_str!("../docs/sync.md"), url::Url::parse(&db.url).unwrap());
    let blocks = manual.split("```sql\n").skip(1).map(|rest| rest.split("```").next().unwrap());
    let grants = blocks
        .filter(|block| block.contains("create user"))
        .nth(usize::from(db.engine == Engine::Postgres))
        .unwrap();
    let user = format!("u{:.12}", uuid::Uuid::new_v4().simple().to_string());
    let grants = grants.replace("openmrs.", &format!("{}.", &url.path()[1..])).replace('…', "password");
    db.run(
        &grants
            .replace("user feedweir", &format!("user {user}"))
            .replace("to feedweir", &format!("to {user}")),
    )
    .await;
    if db.engine == Engine::MySql {
        db.run("set global log_bin_trust_function_creators = 1").await;
    }
    url.set_username(&user).and(url.set_password(Some("password"))).unwrap();
    url.into()
}

async fn the_presets_and_the_manuals_grants_give_a_working_pair(engine: Engine) {
    let mut pair = Pair::prepared([engine; 2]).await;
    for (site, preset) in [(&mut pair.parent, "openmrs"), (&mut pair.child, "child")] {
        std::fs::remove_file(site.path("feedweir.toml")).unwrap();
        site.ok(&["init", "--preset", preset]);
        let url = with_least_grants(&mut site.db).await;
        let text = site.read("feedweir.toml").replace("mysql://feedweir@127.0.0.1/openmrs", &url);
        let tests = format!("[clients.tests]\ntoken = '{}'\nscopes = ['admin']", site::ADMIN_TOKEN);
        site.write("feedweir.toml", text.replace("127.0.0.1:8470", &site.address.to_string()) + &tests);
        site.journal = None;
    }
    let add =
        ["site", "add", "ahero", "--template", "clinic", "--set", "catchment.locations=Ahero", "--sync"];
    assert_has(pair.parent.fails(&add), &["outbox install emr"]);
    assert_has(pair.parent.ok(&["outbox", "install", "emr"]), &["Created the tables of sync"]);
    pair.parent.start().await;
    let join = |pair: &Pair| {
        let added = pair.parent.json(&add);
        let text = pair.child.read("feedweir.toml");
        let (before, rest) = text.split_once("[sync.parent]").unwrap();
        let after = rest.split_once("\n\n").unwrap().1;
        pair.child.write("feedweir.toml", format!("{before}{}\n\n{after}", added["child"].as_str().unwrap()));
    };
    join(&pair);
    assert_has(pair.child.fails(&["check", "--connect"]), &["outbox install emr"]);
    pair.child.ok(&["outbox", "install", "emr"]);

    let seed = "insert into global_property (property, uuid, property_value) values ('order.nextOrderNumberSeed', 'seed', '1')";
    pair.parent.db.run(seed).await;
    pair.child.db.run(seed).await;
    assert_has(pair.child.cli(&["check", "--connect"]).err, &["order numbers from 1", "the parent's"]);
    pair.child.db.run("update global_property set property_value = '10000000'").await;
    let warnings = pair.child.json(&["check", "--connect"])["warnings"].take();
    assert_eq!(warnings.as_array().unwrap().len(), 1, "{warnings}");
    assert_has(warnings, &["no `refresh`"]);
    let user = url::Url::parse(
        pair.child.read("feedweir.toml").split('"').find(|text| text.contains(":password@")).unwrap(),
    )
    .unwrap();
    if engine == Engine::Postgres {
        pair.child.db.run(&format!("revoke delete on obs from {}", user.username())).await;
        assert_has(pair.child.fails(&["check", "--connect"]), &["insert, update and delete in \"obs\""]);
        pair.child.db.run(&format!("grant delete on obs to {}", user.username())).await;
    }
    let text = pair.child.read("feedweir.toml");
    pair.child.write("feedweir.toml", text.replace("preset = ", "time_zone = '+03:00'\npreset = "));
    assert_has(pair.child.fails(&["check", "--connect"]), &["`time_zone` UTC and the child's +03"]);
    pair.child.write("feedweir.toml", text);

    pair.child.start().await;
    pair.child.wait_for("/sync/parent/in_step", |is| is == true).await;
    pair.child
        .db
        .change(&format!(
            "{} delete from obs where uuid = 'own-o'; update person set dead = true where uuid = 'own'",
            patient("new", "bondo")
        ))
        .await;
    let arrived = async |db: &mut Database, expected: &[&str]| {
        eventually("the rows", async || {
            Some(db.uuids("obs").await).filter(|all| all == expected).ok_or_else(String::new)
        })
        .await;
    };
    arrived(&mut pair.parent.db, &["new-o", "other-o"]).await;
    assert_has(pair.parent.ok(&["site", "list"]), &["ahero", "active"]);
    pair.assert_in_agreement().await;

    // A site of the same name starts empty, and so does not get the patient whom the first one registered.
    pair.parent.ok(&["site", "retire", "ahero"]);
    assert_has(pair.child.wait_for_state("/sync/parent", "retrying").await, &["401"]);
    pair.parent.db.change(&[obs("kept", "new"), obs("sent", "own")].concat()).await;
    join(&pair);
    arrived(&mut pair.child.db, &["new-o", "sent"]).await;
}
on!(the_presets_and_the_manuals_grants_give_a_working_pair: postgres, mysql);

#[tokio::test]
async fn a_sync_that_cannot_work_is_refused_with_its_cause() {
    let site = Site::bare(Engine::Sqlite).await;
    let source = |preset: &str| {
        format!("[sources.emr]\ntype = 'sql'\nurl = 'mysql://x@127.0.0.1/openmrs'\n{preset}\n")
    };
    let (all, sync) = (
        source("preset = 'openmrs-all'"),
        "[sync.up]\nurl = 'https://parent.example/ahero'\nsource = 'emr'\n",
    );
    let client = "[routes.up]\nsources = ['emr']\n[clients.c]\ntoken = 'long-enough-to-be-a-token'\nscopes = ['sync:up']\n";
    for (text, expected) in [
        (source("") + sync, "has no capture rules"),
        (source("preset = 'openmrs'") + sync, "sync needs \"openmrs-all\""),
        (source("preset = 'openmrs'") + client, "sync needs \"openmrs-all\""),
        (all.replace("mysql://x@127.0.0.1/openmrs", "sqlite://a.db") + sync, "is on SQLite"),
        (all.clone() + &sync.replace("/ahero", ""), "must end in the site's name"),
        (all.clone() + &sync.replace("/ahero", "/ahero/ws/atomfeed"), "must end in the site's name"),
        (all.clone() + &sync.replace("'emr'", "'erm'"), "did you mean \"emr\""),
        (all.clone() + sync + &sync.replace("up", "other"), "another parent already"),
        (all.clone() + sync + client, "has the name of a site"),
    ] {
        site.write("feedweir.toml", &text);
        assert_has(site.fails(&["check"]), &[expected]);
    }
}

async fn a_child_that_another_has_replaced_is_refused_and_both_sides_say_so(engine: Engine) {
    let mut pair = Pair::new(engine).await;
    let mut first = std::mem::replace(&mut pair.child, installation(engine, 9000).await);
    first.ok(&["pause", "sync:parent"]);
    pair.configure_child("");
    pair.child.capture().await;
    pair.settle().await;
    assert_eq!(pair.child.db.uuids("obs").await, ["own-o"]);
    first.ok(&["resume", "sync:parent"]);
    assert_has(first.wait_for_state("/sync/parent", "retrying").await, &["another child has synced"]);
    pair.at_parent(&obs("next", "own")).await;
    assert_eq!([first.db.value_of("next").await, pair.child.db.value_of("next").await], ["", "first"]);
    assert_has(pair.parent.fails(&["status", "--check"]), &["another child has synced"]);
}
on!(a_child_that_another_has_replaced_is_refused_and_both_sides_say_so: postgres);

async fn after_a_restore_a_site_may_name_staff_whose_person_the_parent_has_from_elsewhere(engine: Engine) {
    let mut pair = Pair::prepared([engine; 2]).await;
    let person = "insert into person (uuid) values ('staff');";
    pair.parent
        .db
        .change(&format!("{person} insert into provider (uuid, person_id) values ('first', <person staff>)"))
        .await;
    pair.child
        .db
        .change(&format!(
            "{person} insert into users (uuid, system_id, person_id) values ('user', '7', <person staff>)"
        ))
        .await;
    pair.start().await;
    pair.at_child("update obs set creator = <users user>").await;
    assert_eq!(
        pair.on_both("u.uuid", "obs o join users u on user_id = o.creator where o.uuid = 'own-o'").await,
        ["user"]
    );
}
on!(after_a_restore_a_site_may_name_staff_whose_person_the_parent_has_from_elsewhere: postgres);
