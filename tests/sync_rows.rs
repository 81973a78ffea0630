//! Rows travel whole between two databases with different numbers, whatever traps their schema has.

use crate::support::synced::{Pair, obs, patient};
use crate::support::*;

/// A nurse who was made by a clerk who made herself, and whose person she made too.
const STAFF: &str = "
    insert into person (uuid, gender, birthdate) values ('clerk-p', 'F', '1970-01-01'), ('nurse-p', 'F', '1980-01-01');
    insert into users (uuid, system_id, username, person_id) values ('clerk', '2-6', 'clerk', <person clerk-p>);
    update users set creator = user_id where uuid = 'clerk';
    insert into users (uuid, system_id, username, password, salt, secret_answer, email, person_id, creator)
        values ('nurse', '3-4', 'mary', 'hush', 'hush', 'hush', 'hush@example.org', <person nurse-p>, <users clerk>);
    insert into person_name (uuid, person_id, given_name, creator) values ('nurse-n', <person nurse-p>, 'Mary', <users nurse>);
    insert into person_address (uuid, person_id, country) values ('nurse-a', <person nurse-p>, 'KE');
    insert into provider (uuid, person_id, identifier) values ('doc', <person nurse-p>, 'D-1');
    update person set creator = <users nurse> where uuid = 'own';";

const RECORD: &str = r#"
    insert into person_attribute_type (uuid, name, format, foreign_key) values
        ('centre', 'Centre', 'org.openmrs.Location', null), ('phone', 'Phone', 'java.lang.String', 7),
        ('status', 'Status', 'org.openmrs.Concept', <concept pulse>), ('SNOMED CT-1', 'Seed', 'org.openmrs.Concept', 1054);
    insert into person_attribute (uuid, person_id, person_attribute_type_id, value) values
        ('a1', <person own>, <person_attribute_type centre>, concat('', <location bondo>)),
        ('a2', <person own>, <person_attribute_type phone>, '101');
    update person_name set changed_by = 999;
    update person_name set changed_by = <users clerk> where uuid = 'own-n';
    insert into obs (uuid, person_id, concept_id, comments, value_text) values
        ('place', <person own>, <concept pulse>, 'org.openmrs.Location', concat('', <location bondo>)),
        ('at', <person own>, <concept pulse>, 'org.openmrs.Location', '@location/bondo');
    insert into orders (uuid, patient_id, encounter_id, concept_id, orderer, order_number)
        values ('r1', <person own>, <encounter own-e>, <concept 5089AAAA>, <provider doc>, 'ORD-1');
    insert into drug_order (order_id, dose) values (<orders r1>, 0.1);
    insert into obs (uuid, person_id, concept_id, value_numeric, value_complex, value_text)
        values ('group', <person own>, <concept pulse>, 1e-7, 'image|a.png', 'O''Déni "x" 🙂');
    update obs set obs_group_id = <obs group> where uuid = 'own-o';
    update obs set previous_version = <obs own-o> where uuid = 'group';
    insert into location_tag (uuid, name) values ('login', 'Login'), ('ward', 'Ward');
    insert into location_tag_map values (<location ahero>, <location_tag login>);
    insert into concept_numeric (concept_id, hi_normal) values (<concept pulse>, 100.5);
    insert into privilege (privilege, uuid) values ('View Obs', 'priv');
    insert into role (role, uuid, description) values ('Nurse', 'role', 'new');
    insert into role_privilege values ('Nurse', 'View Obs');
    insert into form (uuid, name, version) values ('form', 'Form', '1');
    insert into clob_datatype_storage (uuid, value) values ('schema', 'pages'), ('unnamed', 'secret');
    insert into form_resource (uuid, form_id, name, value_reference) values ('fr', <form form>, 'JSON', 'schema');"#;

async fn whole_records(engines: [Engine; 2]) {
    let mut pair = Pair::prepared(engines).await;
    pair.parent.db.change(&format!("{STAFF} {RECORD}")).await;
    pair.child.db.run("insert into role (role, uuid, description) values ('Nurse', 'another', 'old')").await;
    pair.child.db.run("insert into person_attribute_type (uuid, name, format, foreign_key) values ('status', 'Status', 'org.openmrs.Concept', 1054)").await;
    pair.start().await;

    assert_eq!(
        pair.child.db.show("foreign_key", "person_attribute_type where uuid = 'SNOMED CT-1'").await,
        ["0"]
    );
    assert_eq!(pair.child.db.uuids("person join patient on patient_id = person_id").await, ["own"]);
    let order =
        "orders o join drug_order d on d.order_id = o.order_id join concept c on c.concept_id = o.concept_id
        join provider p on p.provider_id = o.orderer";
    assert_eq!(pair.on_both("o.uuid, c.uuid, p.uuid, dose", order).await, ["r1 5089AAAA doc 0.1"]);
    let cycle = "obs o join obs g on g.obs_id = o.obs_group_id and g.previous_version = o.obs_id";
    assert_eq!(pair.on_both("o.uuid, g.value_text", cycle).await, ["own-o O'Déni \"x\" 🙂"]);
    assert_eq!(pair.on_both("u.uuid", "person_name join users u on user_id = changed_by").await, ["clerk"]);
    let in_text =
        "person_attribute a left join location l on concat('', l.location_id) = a.value where a.uuid = 'a1'";
    assert_eq!(pair.on_both("l.uuid", in_text).await, ["bondo"]);
    assert_eq!(
        pair.on_both("o.uuid, l.uuid", "obs o join location l on concat('', l.location_id) = value_text")
            .await,
        ["place bondo"]
    );
    assert_eq!(pair.child.db.value_of("at").await, "@location/bondo");
    assert_eq!(pair.on_both("value", "person_attribute where uuid = 'a2'").await, ["101"]);
    assert_eq!(
        pair.on_both("c.uuid", "person_attribute_type join concept c on concept_id = foreign_key").await,
        ["pulse"]
    );
    assert_eq!(
        pair.on_both("uuid, description, privilege", "role r join role_privilege p on p.role = r.role").await,
        ["role new View Obs"]
    );
    assert_eq!(pair.child.db.show("uuid, value", "clob_datatype_storage").await, ["schema pages"]);
    let creators = "users u join users c on c.user_id = u.creator where u.user_id != 1";
    assert_eq!(pair.on_both("u.uuid, c.uuid", creators).await, ["clerk clerk", "nurse clerk"]);
    let nurse =
        "users u join person p on p.person_id = u.person_id join person_name n on n.person_id = p.person_id";
    let secrets = "username, given_name, password, salt, secret_answer, email, birthdate";
    assert_eq!(pair.child.db.show(secrets, nurse).await, ["mary Mary"]);
    assert_eq!(pair.child.db.uuids("person_address").await, [""; 0]);
    assert_has(&pair.child.get("/admin/status").await["sync"]["parent"]["warning"], &["1 row names a file"]);
    pair.assert_in_agreement().await;

    pair.at_parent(
        "delete from location_tag_map; insert into location_tag_map values (<location ahero>, <location_tag ward>);
         update concept_numeric set hi_normal = 99; delete from role_privilege;
         update clob_datatype_storage set value = 'more pages' where uuid = 'schema';
         update users set username = 'maria' where uuid = 'nurse'; update person_name set given_name = 'Maria' where uuid = 'nurse-n'",
    )
    .await;
    let tags = "location_tag_map m join location_tag t on t.location_tag_id = m.location_tag_id";
    assert_eq!(pair.on_both("uuid", tags).await, ["ward"]);
    assert_eq!(pair.on_both("hi_normal", "concept_numeric").await, ["99"]);
    assert_eq!(pair.on_both("role", "role_privilege").await, [""; 0]);
    assert_eq!(pair.child.db.show("value", "clob_datatype_storage").await, ["more pages"]);
    assert_eq!(pair.child.db.show(secrets, nurse).await, ["maria Maria"]);

    pair.at_child(&format!(
        "{} update drug_order set dose = 2; update users set username = 'stolen' where uuid = 'nurse'",
        obs("o2", "own")
    ))
    .await;
    assert_eq!(pair.on_both("dose", "drug_order").await, ["2"]);
    assert_eq!(pair.parent.db.value_of("o2").await, "first");
    assert_eq!(pair.parent.db.show("username, password", "users where uuid = 'nurse'").await, ["maria hush"]);
    pair.at_parent(
        "delete from location_tag_map; delete from concept_numeric; delete from role where role = 'Nurse'",
    )
    .await;
    assert_eq!(pair.on_both("role", "role").await, [""; 0]);
    assert_eq!(pair.parent.get("/admin/status").await["journal"]["parked"], 0);
    pair.assert_in_agreement().await;
}

async fn a_fresh_child_gets_whole_records_and_changes_go_both_ways(engine: Engine) {
    whole_records([engine; 2]).await;
}
on!(a_fresh_child_gets_whole_records_and_changes_go_both_ways: postgres, mysql);

async fn a_child_on_postgresql_agrees_with_a_parent_on_another_database(engine: Engine) {
    whole_records([engine, Engine::Postgres]).await;
}
on!(a_child_on_postgresql_agrees_with_a_parent_on_another_database: mysql);

async fn a_childs_staff_go_up_as_stubs_and_are_retired_and_never_deleted(engine: Engine) {
    let mut pair = Pair::with(engine, STAFF).await;
    pair.at_child(&format!(
        "insert into person (uuid, birthdate) values ('local-p', '1960-01-01');
         insert into person_name (uuid, person_id, given_name) values ('local-n', <person local-p>, 'Jo');
         insert into users (uuid, system_id, username, password, person_id) values ('local', '9-1', 'Admin', 'hush', <person local-p>);
         insert into person (uuid) values ('unused-p');
         insert into users (uuid, system_id, person_id) values ('unused', '9-2', <person unused-p>);
         {} update obs set creator = <users local> where uuid = 'new-o'",
        patient("new", "bondo")
    ))
    .await;
    let user = "users u join person p on p.person_id = u.person_id left join person_name n on n.person_id = p.person_id where system_id like '9-%'";
    assert_eq!(
        pair.parent.db.show("username, given_name, password, birthdate", user).await,
        ["Admin-local Jo"]
    );

    // The site keeps the patient whom it registered, though they are placed elsewhere.
    pair.at_parent(&obs("o2", "new")).await;
    assert_eq!(pair.child.db.value_of("o2").await, "first");

    pair.at_child("update obs set creator = 1; delete from users where uuid = 'local'").await;
    assert_eq!(pair.parent.db.uuids("users where retired").await, ["local"]);
    pair.at_child("insert into patient (patient_id) values (<person local-p>)").await;
    assert_eq!(
        pair.on_both("birthdate", "person join patient on patient_id = person_id where uuid = 'local-p'")
            .await,
        ["1960-01-01"]
    );
    pair.assert_in_agreement().await;
}
on!(a_childs_staff_go_up_as_stubs_and_are_retired_and_never_deleted: postgres, mysql);

async fn a_row_that_does_not_fit_is_parked_whole_and_holds_up_no_other(engine: Engine) {
    let mut pair = Pair::prepared([engine; 2]).await;
    let narrow = |column: &str, to: &str| match engine {
        Engine::MySql => format!("alter table obs modify {column} {to};"),
        _ => format!("alter table obs alter {column} type {to};"),
    };
    let changes = [narrow("comments", "varchar(5)"), narrow("value_numeric", "decimal(5, 1)")].concat();
    pair.child
        .db
        .run(&format!(
            "{changes} alter table obs drop column interpretation; alter table obs add column mood varchar(9)"
        ))
        .await;
    pair.parent
        .db
        .change(&[obs("long", "own"), obs("exact", "own"), obs("member", "own"), obs("wide", "own")].concat())
        .await;
    pair.parent.db.change(
        "update obs set comments = 'private words' where uuid = 'long'; update obs set value_numeric = 1.25 where uuid = 'exact';
         update obs set obs_group_id = <obs long> where uuid = 'member'; update obs set interpretation = 'HIGH' where uuid = 'wide';
         insert into allergy (uuid, patient_id, coded_allergen, allergen_type) values
             (null, <person own>, <concept pulse>, 'A'), ('twin', <person own>, <concept pulse>, 'B'), ('twin', <person own>, <concept pulse>, 'C')",
    )
    .await;
    pair.child.db.run("insert into encounter_type (uuid, name) values ('mine', 'Triage')").await;
    pair.parent.db.run("insert into encounter_type (uuid, name) values ('theirs', 'Triage')").await;
    pair.start().await;

    assert_eq!(pair.child.db.uuids("obs").await, ["own-o", "wide"]);
    let parked = pair.parked().await;
    assert_eq!(uuids(&parked), ["exact", "long", "member", "theirs"]);
    for (item, words) in parked.iter().zip([
        "value_numeric",
        "does not fit obs",
        "refers to obs long",
        "conflict: another row",
    ]) {
        assert_has(&item["error"], &[words]);
    }
    pair.child.assert_journal_lacks(&["private words".into()]);
    assert_has(pair.parent.ok(&["parked", "list"]), &["has no uuid", "two rows have this uuid"]);
    let status = pair.child.get("/admin/status").await;
    assert_has(
        &status["sync"]["parent"]["warning"],
        &["only the child has obs.mood", "only the parent has obs.interpretation"],
    );
    assert_has(pair.parent.fails(&["status", "--check"]), &["4 rows are parked at the child"]);

    pair.at_child("update obs set value_text = 'second', mood = 'fine' where uuid = 'wide'; update encounter_type set name = 'Local triage' where uuid = 'mine'").await;
    assert_eq!(
        pair.parent.db.show("value_text, interpretation", "obs where uuid = 'wide'").await,
        ["second HIGH"]
    );
    pair.at_parent(
        "update obs set comments = 'ok', value_numeric = 1.5 where uuid in ('long', 'exact');
         update allergy set uuid = concat('allergy-', allergen_type)",
    )
    .await;
    for site in [&pair.child, &pair.parent] {
        site.ok(&["parked", "retry", "--all"]);
    }
    pair.settle().await;
    pair.parent.parked(0).await;
    pair.assert_in_agreement().await;
    assert_eq!(pair.child.db.uuids("allergy").await.len(), 3);
}
on!(a_row_that_does_not_fit_is_parked_whole_and_holds_up_no_other: postgres, mysql);

async fn a_write_gives_way_to_the_application_and_a_delete_waits_for_what_refers_to_the_row(engine: Engine) {
    let mut pair = Pair::with(engine, &obs("free", "own")).await;
    let mut application = pair.child.db.session().await;
    application.run("begin; update obs set value_text = value_text where obs_id = (select min(n) from (select obs_id n from obs where uuid = 'own-o') q)").await;
    pair.parent.db.run("update obs set value_text = 'second'").await;
    eventually("the free row", async || {
        Some(pair.child.db.value_of("free").await).filter(|text| text == "second").ok_or_else(String::new)
    })
    .await;
    assert_eq!(pair.child.db.value_of("own-o").await, "first");
    application.run("rollback").await;
    pair.settle().await;
    pair.child.ok(&["parked", "retry", "--all"]);
    assert_eq!(pair.child.db.value_of("own-o").await, "second");

    pair.child
        .db
        .run("create table note (obs_id int, foreign key (obs_id) references obs (obs_id) on delete cascade)")
        .await;
    pair.child.stop().await;
    pair.child.db.change("insert into note values (<obs free>)").await;
    pair.child.start().await;
    pair.at_parent(
        "delete from obs where uuid in ('own-o', 'free'); delete from encounter where uuid = 'own-e'",
    )
    .await;
    assert_eq!(pair.child.db.uuids("obs").await, ["free"]);
    let parked = pair.parked().await;
    assert_eq!(uuids(&parked), ["free", "own-e"]);
    assert_has(&parked[0]["error"], &["a row of note refers to it"]);
    pair.child.db.run("delete from note").await;
    pair.child.ok(&["parked", "retry", "--all"]);
    pair.settle().await;
    pair.assert_in_agreement().await;
}
on!(a_write_gives_way_to_the_application_and_a_delete_waits_for_what_refers_to_the_row: postgres, mysql);

async fn a_modules_table_needs_only_a_rule(engine: Engine) {
    let mut pair = Pair::prepared([engine; 2]).await;
    let key = if engine == Engine::MySql { "int auto_increment primary key" } else { "serial primary key" };
    for site in [&mut pair.parent, &mut pair.child] {
        site.db.run(&format!("create table bed (bed_id {key}, uuid char(38), patient_id int, location_id int, ward_id int, note text)")).await;
        site.source += "\ncapture.bed = { kind = 'Bed', attributes = { person-id = 'patient_id' }, owner = 'patient_id' }";
    }
    pair.configure_parent("filters = ['catchment']");
    pair.configure_child("");
    let beds = "('b1', <person own>, <location bondo>, 7), ('b2', <person other>, null, 7)";
    pair.parent
        .db
        .change(&format!("insert into bed (uuid, patient_id, location_id, ward_id) values {beds}"))
        .await;
    pair.start().await;
    let joined = "bed b join location l on l.location_id = b.location_id";
    assert_eq!(pair.child.db.show("b.uuid, l.uuid, ward_id", joined).await, ["b1 bondo"]);
    assert_has(pair.child.ok(&["status"]), &["bed.ward_id (it may hold a row's number"]);

    // Large values take several messages.
    let filler = pair.parent.db.filler(60_000);
    let large = String::from_iter((0..90).map(|n| {
        format!("insert into bed (uuid, patient_id, note) values ('l{n}', <person own>, {filler});")
    }));
    pair.at_parent(&large).await;
    assert_eq!(pair.child.db.number("select count(*) from bed where length(note) = 60000").await, 90);
    pair.assert_in_agreement().await;
}
on!(a_modules_table_needs_only_a_rule: mysql);

async fn the_preset_knows_appointments_and_the_data_filters_patients(engine: Engine) {
    let mut pair = Pair::prepared([engine; 2]).await;
    let key = if engine == Engine::MySql { "int auto_increment primary key" } else { "serial primary key" };
    let tables = format!(
        "create table datafilter_entity_basis_map (entity_basis_map_id {key}, uuid varchar(38), entity_identifier varchar(127),
             entity_type varchar(255), basis_identifier varchar(127), basis_type varchar(255));
         create table appointment_service (appointment_service_id {key}, uuid varchar(38), location_id int);
         create table patient_appointment (patient_appointment_id {key}, uuid varchar(38), patient_id int, appointment_service_id int,
             voided boolean default false, foreign key (appointment_service_id) references appointment_service (appointment_service_id));
         create table patient_appointment_audit (patient_appointment_audit_id {key}, uuid varchar(38), appointment_id int);
         create table patient_appointment_fulfilling_encounter_map (patient_appointment_id int, fulfilling_encounter_id int,
             foreign key (fulfilling_encounter_id) references encounter (encounter_id));"
    );
    pair.child.db.run(&tables).await;
    pair.parent.db.run(&tables).await;
    let map = |uuid: &str, class: &str, entity: &str| {
        format!(
            "insert into datafilter_entity_basis_map (uuid, entity_identifier, entity_type, basis_identifier, basis_type)
             values ('{uuid}', concat('', {entity}), 'org.openmrs.{class}', concat('', <location ahero>), 'org.openmrs.Location');"
        )
    };
    let appointment = "insert into appointment_service (uuid) values ('s');
        insert into patient_appointment (uuid, patient_id, appointment_service_id) values ('a', <person own>, <appointment_service s>);
        insert into patient_appointment_audit (uuid, appointment_id) values ('audit', <patient_appointment a>);";
    let maps = [
        map("m1", "Patient", "<person own>"),
        map("m2", "User", "<person own>"),
        map("m3", "Role", "'Nurse'"),
    ];
    pair.parent.db.change(&(maps.concat() + appointment)).await;
    pair.start().await;
    let fulfilled = "insert into patient_appointment_fulfilling_encounter_map values (<patient_appointment a>, <encounter own-e>)";
    pair.at_child(
        &[&map("m4", "Patient", "<person own>"), &map("m5", "Role", "'Clerk'"), fulfilled].concat(),
    )
    .await;

    let maps = "datafilter_entity_basis_map m join person p on concat('', person_id) = entity_identifier
        join location l on concat('', location_id) = basis_identifier where m.uuid != 'm2'";
    assert_eq!(pair.on_both("m.uuid, p.uuid, l.uuid", maps).await, ["m1 own ahero", "m4 own ahero"]);
    assert_eq!(pair.child.db.uuids("datafilter_entity_basis_map").await, ["m1", "m4", "m5"]);
    let joined = "patient_appointment_audit u join patient_appointment_fulfilling_encounter_map m on m.patient_appointment_id = appointment_id
        join encounter e on encounter_id = fulfilling_encounter_id";
    assert_eq!(pair.on_both("u.uuid, e.uuid", joined).await, ["audit own-e"]);
    pair.assert_in_agreement().await;
}
on!(the_preset_knows_appointments_and_the_data_filters_patients: postgres, mysql);

async fn text_that_a_character_set_lacks_or_a_dangling_reference_stops_only_its_own_row(engine: Engine) {
    let mut pair = Pair::prepared([engine; 2]).await;
    for table in ["visit_attribute", "clob_datatype_storage", "users"] {
        pair.parent.db.run(&format!("alter table {table} convert to character set utf8")).await;
    }
    pair.parent.db.run("insert into visit_attribute_type (uuid, name) values ('vat', 'Note')").await;
    pair.start().await;
    pair.at_child(
        "insert into visit_attribute (uuid, visit_id, attribute_type_id, value_reference) values ('smile', <visit own-v>, <visit_attribute_type vat>, '🙂');
         insert into users (uuid, system_id, username, person_id) values ('user', '9', '🙂', 1);
         update encounter set creator = <users user>; update obs set value_text = 'second'; set foreign_key_checks = 0; update person_name set creator = 999",
    )
    .await;
    assert_eq!(pair.parent.db.value_of("own-o").await, "second");
    assert_eq!(uuids(&pair.parked().await), ["own-e", "own-n", "smile", "user"]);
    pair.at_parent("update person_name set given_name = 'New' where uuid = 'own-n'").await;
    pair.resolve(&pair.parked().await[1], "parent");
    assert_eq!(pair.on_both("given_name, creator", "person_name where uuid = 'own-n'").await, ["New 1"]);
}
on!(text_that_a_character_set_lacks_or_a_dangling_reference_stops_only_its_own_row: mysql);
