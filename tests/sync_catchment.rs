//! A site reads and writes its own patients' rows and no others, whatever it sends.

use reqwest::Method;

use crate::support::synced::{Pair, TOKEN, obs, patient};
use crate::support::*;

/// It speaks the protocol by hand, in the stopped child's place.
struct ByHand<'a> {
    parent: &'a Site,
    greetings: [i64; 2],
    greeting: Value,
    last: Value,
}

impl<'a> ByHand<'a> {
    async fn post(parent: &Site, token: &str, request: &Value) -> Result<Value, String> {
        let body = zstd::bulk::compress(request.to_string().as_bytes(), 1).unwrap();
        let reply =
            parent.request(Method::POST, "/ahero/sync").bearer_auth(token).body(body).send().await.unwrap();
        if !reply.status().is_success() {
            return Err(reply.text().await.unwrap());
        }
        Ok(serde_json::from_slice(&zstd::decode_all(&reply.bytes().await.unwrap()[..]).unwrap()).unwrap())
    }

    async fn new(pair: &'a mut Pair) -> Self {
        pair.child.stop().await;
        let parent = &pair.parent;
        let hello = json!({"version": 1, "greetings": [0, 0], "call": "wait"});
        let greeting = Self::post(parent, TOKEN, &hello).await.unwrap()["greeting"].take();
        let text = json!([greeting["tables"], greeting["zone"], greeting["offsets"]]).to_string() + "\0";
        let digest =
            i64::from_be_bytes(<sha2::Sha256 as sha2::Digest>::digest(text)[..8].try_into().unwrap());
        let mut own = Self { parent, greetings: [digest; 2], greeting, last: json!({"id": 1}) };
        while own.offer(json!([])).await.is_empty() && own.last["more"] == true {}
        own
    }

    async fn call(&self, call: Value) -> Value {
        let request =
            json!({"version": 1, "greetings": self.greetings, "greeting": self.greeting, "call": call});
        Self::post(self.parent, TOKEN, &request).await.unwrap()
    }

    /// Gives the answers. All that the parent offers is ignored.
    async fn offer(&mut self, offers: Value) -> Vec<Value> {
        let answers = vec!["ignored"; self.last["offers"].as_array().map_or(0, Vec::len)];
        let message = json!({"id": rand::random::<u32>(), "answers_id": self.last["id"], "answers": answers, "offers": offers});
        self.last = self.call(json!({"turn": {"message": message, "room": 1000}})).await["turn"].take();
        assert!(!self.last["offers"].to_string().contains("other"), "{}", self.last);
        self.last["answers"].as_array().unwrap().clone()
    }

    async fn answer(&mut self, table: &str, key: &str, body: Value) -> String {
        let offer = json!({"table": table, "key": key, "count": i64::MAX, "changed": true, "body": body});
        self.offer(json!([offer])).await[0].to_string().replace('"', "")
    }
}

/// Adds the columns that the tables require.
fn row(fields: Value) -> Value {
    let mut all = json!({"creator": "82f18b44-6814-11e8-923f-e9a88dcb533f", "date_created": "2020-01-01 00:00:00", "voided": "0"});
    all.as_object_mut().unwrap().extend(fields.as_object().unwrap().clone());
    json!({"row": {"fields": all}})
}

fn observation(person: &str, more: Value) -> Value {
    let mut fields = json!({"person_id": person, "concept_id": "pulse", "status": "FINAL", "obs_datetime": "2020-01-01 00:00:00"});
    fields.as_object_mut().unwrap().extend(more.as_object().unwrap().clone());
    row(fields)
}

async fn everything(db: &mut Database) -> Vec<Vec<String>> {
    let mut all = vec![
        db.show("uuid, person_id, value_text", "obs").await,
        db.show("uuid, username, password", "users").await,
    ];
    for table in [
        "person",
        "patient_identifier",
        "person_attribute",
        "relationship",
        "provider",
        "visit_attribute",
        "person_name",
    ] {
        all.push(db.uuids(table).await);
    }
    all.extend([db.show("name", "location").await, db.show("value", "clob_datatype_storage").await]);
    all
}

async fn requests_made_by_hand_reach_nothing_outside_the_catchment(engine: Engine) {
    let more = "insert into person_attribute_type (uuid, name, format) values ('kin', 'Kin', 'org.openmrs.Person');
        insert into visit_attribute_type (uuid, name) values ('vat', 'Note');
        insert into clob_datatype_storage (uuid, value) values ('clob', 'other words');
        insert into person (uuid) values ('other-staff');
        insert into users (uuid, system_id, password, person_id) values ('other-user', '2', 'hush', <person other-staff>);
        insert into person (uuid) values ('purged');";
    let mut pair = Pair::with(engine, more).await;
    pair.at_parent("delete from person where uuid = 'purged'").await;
    let mut db = pair.parent.db.session().await;
    let (before, number) =
        (everything(&mut db).await, db.show("person_id", "person where uuid = 'other'").await.concat());
    let mut site = ByHand::new(&mut pair).await;

    let needs = |table: &str, key: &str| format!("{{failed:{{needs:[{table},{key}]}}}}");
    let (refused, unknown) = (
        "{failed:refused}".to_owned(),
        "{failed:{unfit:it names a table or a column that is not synced}}".to_owned(),
    );
    let stub = |fields: Value| json!({"stub": {"fields": fields}});
    let admin = "82f18b44-6814-11e8-923f-e9a88dcb533f";
    for (table, key, body, expected) in [
        ("obs", "new", observation("other", json!({})), needs("person", "other")),
        ("obs", "new", observation("nobody", json!({})), needs("person", "nobody")),
        ("obs", "other-o", observation("own", json!({})), refused.clone()),
        ("obs", "OTHER-O ", observation("own", json!({})), unknown.clone()),
        ("obs", "own-o", observation("other", json!({})), needs("person", "other")),
        ("obs", "new", observation("own", json!({"encounter_id": "other-e"})), needs("encounter", "other-e")),
        ("obs", "new", observation("own", json!({"encounter_id": "no-e"})), needs("encounter", "no-e")),
        ("obs", "new", observation("own", json!({"obs_id": "1"})), unknown.clone()),
        ("obs", "new", observation("own", json!({"value_text = (select 1) --": "x"})), unknown.clone()),
        ("obs; drop table obs", "new", observation("own", json!({})), unknown.clone()),
        ("global_property", "new", row(json!({})), unknown.clone()),
        ("obs", "other-o", json!("deleted"), "ignored".into()),
        ("obs", "no-o", json!("deleted"), "ignored".into()),
        ("obs", "other-o", json!("absent"), "ignored".into()),
        ("obs", "no-o", json!("absent"), "ignored".into()),
        ("obs", "other-o", json!({"hash": 5}), "wanted".into()),
        ("obs", "no-o", json!({"hash": 5}), "wanted".into()),
        ("obs", "own-o", json!("moved"), refused.clone()),
        ("person", "other", row(json!({"dead": "1"})), refused.clone()),
        ("person", "purged", row(json!({"dead": "1"})), refused.clone()),
        ("person", "own", json!("erased"), refused.clone()),
        ("person", "other", stub(json!({})), "kept".into()),
        ("person_name", "new", stub(json!({"person_id": "other", "creator": admin})), "kept".into()),
        (
            "patient_identifier",
            "new",
            row(json!({"patient_id": "other", "location_id": "ahero"})),
            needs("person", "other"),
        ),
        (
            "relationship",
            "new",
            row(json!({"person_a": "own", "relationship": "rt", "person_b": "other"})),
            needs("person", "other"),
        ),
        (
            "person_attribute",
            "new",
            row(json!({"person_id": "own", "person_attribute_type_id": "kin", "value": "@person/other"})),
            needs("person", "other"),
        ),
        (
            "person_attribute",
            "new",
            row(json!({"person_id": "own", "person_attribute_type_id": "kin", "value": number})),
            "{failed:{unfit:a value does not fit person_attribute: value}}".into(),
        ),
        (
            "visit_attribute",
            "new",
            row(json!({"visit_id": "other-v", "attribute_type_id": "vat", "value_reference": "x"})),
            needs("visit", "other-v"),
        ),
        (
            "visit_attribute",
            "new",
            row(json!({"visit_id": "own-v", "attribute_type_id": "vat", "value_reference": "clob"})),
            refused.clone(),
        ),
        ("location", "ahero", json!({"row": {"fields": {"name": "Mine"}}}), "{failed:down_only}".into()),
        ("location", "bondo", json!("deleted"), "{failed:down_only}".into()),
        ("users", admin, stub(json!({"username": "mine"})), "kept".into()),
        ("users", admin, stub(json!({"password": "mine"})), unknown.clone()),
        ("users", admin, json!({"row": {"fields": {"username": "mine"}}}), refused.clone()),
        ("users", admin, json!("deleted"), "ignored".into()),
        ("users", "other-user", json!("absent"), "ignored".into()),
        (
            "users",
            "unnamed",
            stub(json!({"system_id": "9", "person_id": "own", "creator": admin, "retired": "0"})),
            "ignored".into(),
        ),
        ("provider", "new", stub(json!({"person_id": "other", "creator": admin})), needs("person", "other")),
    ] {
        assert_eq!(site.answer(table, key, body.clone()).await, expected, "{table} {key} {body}");
    }
    assert_eq!(everything(&mut db).await, before);

    assert_eq!(site.call(json!({"sums": ["other", "nobody"]})).await, json!({"sums": [0, 0]}));
    assert_eq!(site.call(json!({"hashes": "other"})).await, json!({"hashes": []}));
    for (table, key) in [("obs", "other-o"), ("obs", "no-o"), ("users", "other-user"), ("person", "other")] {
        assert_eq!(site.call(json!({"show": {"table": table, "key": key}})).await, json!({"show": null}));
    }
    for (table, listed) in [("person", &["own"][..]), ("obs", &[]), ("users", &[])] {
        let reply = site.call(json!({"list": {"table": table, "after": null}})).await;
        assert_eq!(each(reply["list"]["rows"].as_array().unwrap(), "key"), listed);
    }
    // The same hand can write what is the site's.
    assert_has(
        site.answer("obs", "new", observation("own", json!({"value_text": "'); --\\"}))).await,
        &["agreed"],
    );
    assert_eq!(db.value_of("new").await, "'); --\\");

    let hello = json!({"version": 1, "greetings": [0, 0], "call": "wait"});
    assert_has(
        ByHand::post(site.parent, site::ADMIN_TOKEN, &hello).await.unwrap_err(),
        &["403", "sync:ahero"],
    );
    assert_has(
        ByHand::post(site.parent, TOKEN, &json!({"version": 2})).await.unwrap_err(),
        &["upgrade the parent"],
    );
}
on!(requests_made_by_hand_reach_nothing_outside_the_catchment: postgres, mysql);

async fn patients_come_and_go_and_a_row_that_moves_away_is_removed_at_the_child_alone(engine: Engine) {
    let related = "insert into relationship (uuid, person_a, relationship, person_b) values ('kin', <person other>, <relationship_type rt>, <person own>);
        insert into visit_attribute_type (uuid, name) values ('vat', 'Note');
        insert into visit_attribute (uuid, visit_id, attribute_type_id, value_reference) values ('va', <visit own-v>, <visit_attribute_type vat>, 'x');";
    let mut pair =
        Pair::with(engine, &[related, &patient("twin", "ahero"), &obs("old", "other")].concat()).await;
    assert_eq!(pair.child.db.show("uuid, gender, birthdate", "person where uuid = 'other'").await, ["other"]);
    pair.at_parent("update obs set voided = true where uuid = 'old'").await;

    // A merge into a foreign patient.
    let merge = |table: &str, owner: &str| {
        format!("update {table} set {owner} = <person other> where uuid like 'own-%';")
    };
    pair.at_parent(
        &[merge("visit", "patient_id"), merge("encounter", "patient_id"), merge("obs", "person_id")].concat(),
    )
    .await;
    for table in ["visit", "encounter", "obs"] {
        assert_eq!(pair.child.db.uuids(table).await.len(), 1, "{table}");
    }
    assert_eq!(pair.child.db.uuids("visit_attribute").await, [""; 0]);
    assert_eq!(pair.parent.db.uuids("obs").await, ["old", "other-o", "own-o", "twin-o"]);
    pair.assert_in_agreement().await;

    pair.at_parent("update patient_identifier set location_id = <location bondo> where uuid = 'twin-id'")
        .await;
    pair.at_parent(&format!("{} delete from person_name where uuid = 'twin-n'", obs("unsent", "twin"))).await;
    pair.at_child("update obs set value_text = 'late' where uuid = 'twin-o'").await;
    assert_eq!(pair.child.db.uuids("obs").await, ["twin-o"]);
    assert_eq!(pair.parent.db.value_of("twin-o").await, "first");
    assert_has(&pair.parent.parked(1).await[0]["error"], &["not its own now"]);
    assert_eq!(pair.child.json(&["sync", "verify"])["unserved"], 1);

    pair.at_parent("update patient_identifier set location_id = <location ahero>").await;
    assert_eq!(
        pair.on_both("uuid, value_text", "obs").await,
        ["old first", "other-o first", "own-o first", "twin-o late", "unsent first"]
    );
    assert_eq!(pair.on_both("gender", "person where uuid = 'other'").await, ["F"]);
    assert_eq!(pair.on_both("uuid", "person_name").await, ["other-n", "own-n"]);
    pair.parent.parked(0).await;
    pair.assert_in_agreement().await;
}
on!(patients_come_and_go_and_a_row_that_moves_away_is_removed_at_the_child_alone: postgres, mysql);

async fn a_sites_filters_hold_for_each_row_and_a_held_route_lets_none_through(engine: Engine) {
    let mut pair = Pair::prepared([engine; 2]).await;
    pair.parent.top = "on_missing = 'hold'".into();
    let narrow = "filters = ['catchment', 'match']\nsettings.match.deny = [{ concept = '5089AAAA' }]";
    pair.configure_parent(narrow);
    let secret = |uuid: &str, of: &str| {
        format!(
            "insert into obs (uuid, person_id, concept_id) values ('{uuid}', <person {of}>, <concept 5089AAAA>);"
        )
    };
    let crossed = "update obs set encounter_id = <encounter other-e> where uuid = 'crossed'";
    pair.parent.db.change(&[&secret("s1", "own"), &obs("crossed", "own"), crossed].concat()).await;
    pair.start().await;
    pair.at_child(&patient("new", "bondo")).await;
    pair.at_parent(&[secret("s2", "own"), secret("s3", "new")].concat()).await;
    assert_eq!(pair.child.db.uuids("obs").await, ["new-o", "own-o"]);
    assert_has(&pair.parent.parked(1).await[0]["error"], &["refers to encounter other-e"]);
    pair.at_parent("update obs set encounter_id = null where uuid = 'crossed'").await;
    pair.assert_in_agreement().await;

    pair.parent.reload(|_| pair.configure_parent("filters = ['catchment', 'match']")).await;
    assert_has(pair.child.wait_for_state("/sync/parent", "retrying").await, &["route is paused"]);
    assert_eq!(pair.child.db.uuids("obs").await.len(), 3);
    pair.parent.reload(|_| pair.configure_parent("filters = ['catchment']")).await;
    pair.settle().await;
    assert_eq!(pair.child.db.uuids("obs where uuid like 's%'").await, ["s1", "s2", "s3"]);
}
on!(a_sites_filters_hold_for_each_row_and_a_held_route_lets_none_through: postgres);

async fn marks_and_erasures_hold_for_rows(engine: Engine) {
    let mut pair =
        Pair::with(engine, &[patient("second", "ahero"), patient("third", "ahero")].concat()).await;
    pair.parent.ok(&["mark", "set", "own", "restriction"]);
    pair.at_parent(&obs("withheld", "own")).await;
    pair.at_child(&obs("refused", "own")).await;
    assert_eq!(
        [pair.child.db.value_of("withheld").await, pair.parent.db.value_of("refused").await],
        ["", ""]
    );
    pair.parent.ok(&["mark", "lift", "own", "restriction"]);
    pair.settle().await;
    assert_eq!(
        pair.on_both("uuid", "obs where uuid in ('refused', 'withheld')").await,
        ["refused", "withheld"]
    );
    pair.assert_in_agreement().await;

    let erase = async |pair: &mut Pair, uuid: &str| {
        pair.parent.db.insert([Row::new(uuid).action("ERASED").subject(uuid)]).await;
        pair.settle().await;
    };
    pair.parent.ok(&["mark", "set", "own-o", "access"]);
    pair.parent.ok(&["mark", "lift", "own-o", "access"]);
    pair.at_parent("update obs set comments = 'seen' where uuid = 'own-o'").await;
    erase(&mut pair, "own").await;
    pair.parent.wait_for("/journal/pending_erasures", |pending| pending == 0).await;
    pair.parent.assert_journal_lacks(&["own-o".into()]);
    erase(&mut pair, "second").await;
    erase(&mut pair, "other").await;
    pair.at_parent(&obs("later", "own")).await;
    let parked = pair.parked().await;
    assert_eq!(uuids(&parked), ["own", "second"]);
    assert_eq!(pair.child.db.uuids("obs").await.len(), 5);
    pair.resolve(&parked[0], "parent");
    pair.resolve(&parked[1], "child");
    pair.child.reload(|_| pair.configure_child("on_erasure = 'purge'")).await;
    erase(&mut pair, "third").await;
    assert_eq!(pair.child.db.uuids("person where person_id != 1").await, ["second"]);
    assert_eq!(pair.parent.db.uuids("obs").await.len(), 7);
    let remembered = "select count(*) from feedweir_sync_rows where row_key like 'own-%'";
    assert_eq!([pair.parent.db.number(remembered).await, pair.child.db.number(remembered).await], [0, 0]);
    pair.assert_in_agreement().await;
}
on!(marks_and_erasures_hold_for_rows: postgres, mysql);

async fn a_relative_becomes_the_sites_patient_only_through_the_parent(engine: Engine) {
    let mother = "insert into person (uuid, gender) values ('mother', 'F');
        insert into relationship (uuid, person_a, relationship, person_b) values ('kin', <person mother>, <relationship_type rt>, <person own>)";
    let mut pair = Pair::with(engine, mother).await;
    let register = |uuid: &str| {
        format!(
            "insert into patient (patient_id) values (<person mother>);
             insert into visit (uuid, patient_id, visit_type_id, location_id) values ('{uuid}', <person mother>, <visit_type vt>, <location ahero>)"
        )
    };
    pair.at_child(&register("here")).await;
    let parked = pair.parked().await;
    assert_eq!(uuids(&parked), ["here", "mother"]);
    assert_has(&parked[1]["error"], &["register them for its location at the parent"]);
    assert_has(pair.child.fails(&["sync", "verify"]), &["3 differ"]);
    assert_has(pair.child.fails(&["status", "--check"]), &["1 row is parked at the parent"]);
    pair.at_parent(&register("there")).await;
    pair.resolve(&pair.parked().await[0], "parent");
    assert_eq!(pair.on_both("gender", "person where uuid = 'mother'").await, ["F"]);
    assert_eq!(pair.on_both("uuid", "visit where uuid in ('here', 'there')").await, ["here", "there"]);
    pair.assert_in_agreement().await;
}
on!(a_relative_becomes_the_sites_patient_only_through_the_parent: postgres);

async fn clearing_out_a_lost_patients_copy_deletes_nothing_when_they_come_back(engine: Engine) {
    let mut pair = Pair::new(engine).await;
    let place = |at: &str| {
        format!("update patient_identifier set location_id = <location {at}> where uuid = 'own-id'")
    };
    pair.at_parent(&place("bondo")).await;
    pair.at_child("delete from obs").await;
    pair.at_parent(&place("ahero")).await;
    pair.child.ok(&["parked", "retry", "--all"]);
    assert_eq!(pair.parent.db.value_of("own-o").await, "first");
    assert_has(pair.resolve(&pair.parked().await[0], "parent"), &["is resolved"]);
    assert_eq!(pair.child.db.value_of("own-o").await, "first");
}
on!(clearing_out_a_lost_patients_copy_deletes_nothing_when_they_come_back: postgres);
