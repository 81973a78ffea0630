//! The preset for OpenMRS: plain SQL in, the right child's entries out.

use crate::support::openmrs::*;
use crate::support::*;

const NONE: [&str; 0] = [];

on!(a_record_reaches_its_own_child_with_the_default_links);
async fn a_record_reaches_its_own_child_with_the_default_links(engine: Engine) {
    let mut site = Site::openmrs(engine, "").await;
    site.capture().await;
    let [kisumu, siaya] =
        site.change("insert into location (location_id, uuid, name) values (1, 'l1', 'Ward A')").await;
    assert_eq!([kisumu, siaya], [["l1 CREATED"], ["l1 CREATED"]]);

    let [kisumu, siaya] = site.change(&register(1, Some("Kisumu"))).await;
    assert_eq!(
        (kisumu, siaya.len()),
        (vec!["p1 CREATED".to_owned(), "p1 CREATED".into(), "a1 CREATED".into()], 0)
    );
    let steps = [
        (
            "insert into person_name (person_name_id, uuid, person_id) values (1, 'n1', 1)",
            &["n1 CREATED"][..],
        ),
        (
            "insert into encounter (encounter_id, uuid, patient_id, location_id) values (1, 'e1', 1, 1)",
            &["e1 CREATED"],
        ),
        (&observe(1, 1), &["o1 CREATED"]),
        ("update obs set voided = true", &["o1 UPDATED", "o1 VOIDED"]),
        ("update obs set voided = false", &["o1 UPDATED", "o1 UNVOIDED"]),
        ("delete from obs", &["o1 DELETED"]),
        ("update person set gender = 'F'", &["p1 UPDATED"]),
        ("update patient set allergy_status = 'none'", &["p1 UPDATED"]),
        (
            "insert into orders (order_id, uuid, patient_id) values (1, 'd1', 1); insert into drug_order values (1, 5)",
            &["d1 CREATED"; 2],
        ),
        ("update drug_order set dose = 6", &["d1 UPDATED"]),
        ("update orders set voided = true", &["d1 UPDATED", "d1 VOIDED"]),
        ("delete from drug_order; delete from orders", &["d1 DELETED"]),
    ];
    for (sql, expected) in steps {
        let [kisumu, siaya] = site.change(sql).await;
        assert_eq!(kisumu, expected, "{sql}");
        assert_eq!(siaya, NONE, "{sql}");
    }
    assert_eq!(site.change("update location set retired = true").await[1], ["l1 UPDATED", "l1 RETIRED"]);

    let last =
        |name: &str, uuid: &str| site.sent(name).into_iter().rfind(|entry| entry["uuid"] == uuid).unwrap();
    let links = json!({"rest": "/ws/rest/v1/patient/p1?v=full", "fhir": "/ws/fhir2/R4/Patient/p1"});
    assert_eq!([&last("kisumu", "p1")["links"], &last("kisumu", "o1")["subject"]], [&links, &json!("p1")]);
    assert_eq!(last("kisumu", "n1")["links"], json!({"rest": "/ws/rest/v1/person/p1/name/n1?v=full"}));
    assert_eq!(last("kisumu", "d1")["category"], "drug_order");
    assert_eq!(
        last("entries", "o1")["attributes"],
        json!({"catchment": "KE%Kisumu%null%O'Déni%null", "concept": "pulse"})
    );
    assert_eq!(last("entries", "e1")["attributes"]["location-name"], "Ward A");
    let feed = site.url("/kisumu/ws/atomfeed/observation/recent");
    assert_eq!(AtomClient::new(feed.clone(), "kisumu").entries(6).await[5].terms, ["observation", "DELETED"]);
    assert_eq!(
        site::http().build().unwrap().get(feed).bearer_auth("siaya").send().await.unwrap().status(),
        403
    );
    site.parked(0).await;
}

on!(the_right_child_hears_of_old_voided_purged_late_and_moving_patients);
async fn the_right_child_hears_of_old_voided_purged_late_and_moving_patients(engine: Engine) {
    let before = [1, 2, 3].map(|number| register(number, Some("Kisumu")) + &observe(number, number)).concat();
    let mut site = Site::openmrs(engine, &(before + &register(4, None) + &observe(4, 4))).await;
    site.capture().await;
    site.settle_capture().await;
    assert_eq!(site.sent("entries").len(), 0);

    let void = "update person_address set voided = true where person_id = 1; update person set voided = true where person_id = 1";
    let purge = "delete from obs where person_id = 2; delete from person_address where person_id = 2;
                 delete from patient where patient_id = 2; delete from person where person_id = 2";
    let steps = [
        (void, &["a1 UPDATED", "a1 VOIDED", "p1 UPDATED", "p1 VOIDED"][..], &[][..]),
        (purge, &["o2 DELETED", "a2 DELETED", "p2 DELETED"], &[]),
        // A new patient who gets the purged one's number has nothing of that one's.
        (&register(2, None).replace("'p2'", "'new'"), &[], &[]),
        (&address(4, "Siaya"), &[], &["a4 CREATED", "p4 UPDATED", "p4 CREATED", "a4 CREATED", "o4 CREATED"]),
        (
            "update person_address set state_province = 'Siaya' where person_id = 3",
            &["p3 UPDATED"],
            &["a3 UPDATED", "p3 UPDATED", "p3 CREATED", "a3 CREATED", "o3 CREATED"],
        ),
        (&observe(5, 3), &[], &["o5 CREATED"]),
        (&(register(6, None) + &observe(6, 6)), &[], &[]),
        (&address(6, "Kisumu"), &["a6 CREATED", "p6 UPDATED", "p6 CREATED", "a6 CREATED", "o6 CREATED"], &[]),
    ];
    for (index, (sql, kisumu, siaya)) in steps.into_iter().enumerate() {
        if index == 1 {
            site.kill();
            site.start().await;
        }
        let came = site.change(sql).await;
        assert_eq!(came[0], kisumu, "{sql}");
        assert_eq!(came[1], siaya, "{sql}");
    }
    let purged = site.sent("kisumu").into_iter().find(|entry| entry["uuid"] == "p2").unwrap();
    assert_eq!(purged["category"], "patient");
    let previous = site
        .sent("entries")
        .into_iter()
        .filter(|entry| entry["attributes"]["previous-catchment"].is_string());
    assert_eq!(uuids(&previous.collect::<Vec<_>>()), ["p3"]);
    site.parked(0).await;
}

#[tokio::test]
async fn an_erasure_takes_the_remembered_answers_with_it() {
    let mut site = Site::openmrs(Engine::Sqlite, &register(1, Some("Faraway"))).await;
    site.capture().await;
    site.db.insert([Row::new("p1").action("ERASED")]).await;
    site.wait_for_log("scrubbed 1 erased id").await;
    site.assert_journal_lacks(&["Faraway".into()]);
}

on!(a_backfill_is_interrupted_and_resumed_beside_live_changes);
async fn a_backfill_is_interrupted_and_resumed_beside_live_changes(engine: Engine) {
    const COUNT: usize = 6000;
    let rows: Vec<String> = (1..=COUNT)
        .map(|number| format!("({number}, 'o{number}', {}, {})", number % 2 + 1, number == 7))
        .collect();
    let before = register(1, Some("Kisumu"))
        + &register(2, Some("Siaya"))
        + "insert into privilege values ('Edit', 'v1');";
    let before =
        format!("{before} insert into obs (obs_id, uuid, person_id, voided) values {}", rows.join(", "));
    let mut site = Site::openmrs(engine, &before).await;
    site.capture().await;

    site.ok(&["pause", "source:app"]);
    let mut command =
        site.command(&["backfill", "app"]).stderr(std::process::Stdio::piped()).spawn().unwrap();
    site.wait_for("/sources/app/backfills", |count| count == 1).await;
    rustix::process::kill_process(rustix::process::Pid::from_child(&command), rustix::process::Signal::INT)
        .unwrap();
    assert_eq!(command.wait().unwrap().code(), Some(1));
    assert_eq!(site.get("/admin/backfills/1").await["state"], "paused");
    site.ok(&["resume", "source:app"]);

    let mut command = site.command(&["backfill", "app"]).stderr(std::process::Stdio::null()).spawn().unwrap();
    site.wait_for("/journal/events", |count| count.as_u64() > Some(0)).await;
    site.kill();
    command.wait().unwrap();
    site.db.run(&format!("delete from obs where obs_id in (1, {COUNT})")).await;
    site.start().await;
    site.settle_capture().await;
    let sent = site::uuids_and_actions(&site.sent("entries"));
    assert_eq!(
        sent[..7],
        ["pulse", "v1", "p1", "p2", "a1", "a2", "o1"].map(|uuid| format!("{uuid} CREATED"))
    );
    let created: Vec<&str> = sent[6..]
        .iter()
        .filter_map(|one| one.strip_suffix(" CREATED"))
        .filter(|uuid| *uuid != "o6000")
        .collect();
    assert_eq!(created, [numbered("o", 1..7), numbered("o", 8..COUNT)].concat());
    assert_eq!(sent.iter().rfind(|one| one.starts_with("o6000 ")).unwrap(), "o6000 DELETED");

    assert_has(site.ok(&["backfill", "app", "--kind", "Patient"]), &["Raised 2 events."]);
    assert_has(
        site.ok(&["backfill", "app", "--subject", "p1", "--json"]),
        &[&format!("\"raised\": {}", COUNT / 2 + 1)],
    );
    assert_has(site.fails(&["backfill", "app", "--subject", "o'ne"]), &["has the uuid \"o'ne\""]);
    assert_has(
        site.fails(&["backfill", "app", "--kind", "org.openmrs.Obz"]),
        &["did you mean \"org.openmrs.Obs\""],
    );
}

on!(clinical_transactions_wait_for_nothing_that_they_would_not_without_triggers: postgres, mysql);
async fn clinical_transactions_wait_for_nothing_that_they_would_not_without_triggers(engine: Engine) {
    let mut site = Site::openmrs(engine, &(register(1, Some("Kisumu")) + &register(2, Some("Siaya")))).await;
    site.capture().await;
    let mut sessions = [site.db.session().await, site.db.session().await];
    let impatient =
        if engine == Engine::MySql { "set innodb_lock_wait_timeout = 1" } else { "set lock_timeout = 1000" };
    // Each step runs while the other's transaction is open, so a wait could end only in its timeout.
    let steps = [
        format!("{impatient}; begin"),
        "update person set gender = 'F' where person_id = N".into(),
        "update person_address set postal_code = '1' where person_address_id = N".into(),
        "insert into obs (obs_id, uuid, person_id) values (N, 'oN', N)".into(),
        "update obs set voided = true where obs_id = N".into(),
        "insert into obs (obs_id, uuid, person_id) select N0, 'oN0', N".into(),
        "insert into orders (order_id, uuid, patient_id) values (N, 'dN', N); insert into drug_order values (N, 1)".into(),
    ];
    for step in steps {
        for (index, session) in sessions.iter_mut().enumerate() {
            session.run(&step.replace('N', &(index + 1).to_string())).await;
        }
    }
    assert_has(site.ok(&["backfill", "app"]), &["Raised 5 events."]);
    sessions[1].run("commit").await;
    site.settle_capture().await;
    assert!(
        uuids(&site.sent("siaya")).contains(&"d2".into())
            && !uuids(&site.sent("entries")).contains(&"d1".into())
    );
    sessions[0].run("commit").await;
    site.settle_capture().await;
    assert!(uuids(&site.sent("kisumu")).contains(&"d1".into()));
}

#[tokio::test]
async fn check_names_what_sync_would_wait_for_in_vain() {
    let mut site = Site::openmrs(Engine::Sqlite, "").await;
    let class = |name: &str, category: &str, enabled| json!({"openMrsClass": format!("org.openmrs.{name}"), "category": category, "enabled": enabled});
    let good = [class("Patient", "patient", true), class("Concept", "concept", false)];
    let write = |site: &Site, push: &[Value]| {
        site.write(
            "sync.json",
            format!("\u{feff}{:#}", json!({"push": {"classes": push}, "pull": {"classes": good}})),
        );
    };
    write(&site, &good);
    site.ok(&["check", "--sync", "sync.json"]);
    let bad = [class("Provider", "provider", true), class("Obs", "obs", true)];
    write(&site, &bad);
    let said = [
        "org.openmrs.Provider is enabled for push in Sync, but no enabled feed",
        "reject its category \"obs\"",
    ];
    assert_has(site.fails(&["check", "--sync", "sync.json"]), &said);
    assert_has(
        site.fails(&["check", "--sync", "preset/feeds.json"]),
        &["feeds.json:1: not Sync 2.0's configuration"],
    );

    site.configure("feeds = 'preset/feeds.json'\nsync_config = 'sync.json'");
    site.capture().await;
    site.wait_for_log(said[0]).await;
    assert_has(site.ok(&["status"]), &said);
    site.reload(|site| write(site, &good)).await;
    site.wait_for("/routes/main", |route| route["warning"].is_null()).await;
}

#[tokio::test]
async fn orders_and_allergies_link_to_where_openmrs_serves_them() {
    let mut site = Site::openmrs(Engine::Sqlite, &register(1, Some("Kisumu"))).await;
    site.capture().await;
    site.change(
        "insert into orders (order_id, uuid, patient_id) values (1, 'd1', 1), (2, 't1', 1);
         insert into drug_order values (1, 5); insert into test_order values (2);
         insert into allergy (allergy_id, uuid, patient_id) values (1, 'y1', 1)",
    )
    .await;
    assert_eq!(site.change("delete from allergy").await[0], ["y1 DELETED"]);
    let sent = site.sent("kisumu");
    for (uuid, path, fhir_type) in [
        ("d1", "order", "MedicationRequest"),
        ("t1", "order", "ServiceRequest"),
        ("y1", "patient/p1/allergy", "AllergyIntolerance"),
    ] {
        let links = json!({"rest": format!("/ws/rest/v1/{path}/{uuid}?v=full"), "fhir": format!("/ws/fhir2/R4/{fhir_type}/{uuid}")});
        let found = sent.iter().filter(|entry| entry["uuid"] == uuid).map(|entry| &entry["links"]);
        assert_eq!(Vec::from_iter(found), [&links; 2]);
    }
    site.parked(0).await;
}

on!(discover_leaves_out_the_internal_tables_of_openmrs_and_of_feedweir);
async fn discover_leaves_out_the_internal_tables_of_openmrs_and_of_feedweir(engine: Engine) {
    let internal = "failed_events global_property hl7_in_queue notification_alert scheduler_task_config";
    let mut site = Site::bare(engine).await;
    for table in internal.split(' ').chain(["feedweir_other", "note", "report_objective"]) {
        site.db.run(&format!("create table {table} (id int primary key, uuid char(38))")).await;
    }
    let source = site.source.clone();
    for (preset, more) in [("preset = 'openmrs'", ""), ("preset = 'openmrs-all'", ""), ("", internal)] {
        site.source = format!("{source}\n{preset}");
        site.configure("");
        let said = site.ok(&["outbox", "discover", "app"]);
        let tables =
            said.lines().filter_map(|line| line.strip_prefix("[sources.app.capture.")?.strip_suffix(']'));
        let mut expected = Vec::from_iter(more.split_whitespace().chain(["note", "report_objective"]));
        expected.sort();
        assert_eq!(Vec::from_iter(tables), expected, "{preset}");
    }
}
