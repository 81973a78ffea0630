//! The manual's example, as it is printed: OpenMRS's new orders go to a lab, whatever happens meanwhile.

use std::collections::BTreeMap;

use axum::response::IntoResponse;

use crate::starters::with_toolchains;
use crate::support::proxy::{Link, Proxy};
use crate::support::receiver::{Post, Receiver, status};
use crate::support::synced::{METADATA, installation, patient};
use crate::support::*;

fn block(language: &str) -> &'static str {
    let page = include_str!("../docs/integrating.md").split_once("## Lab orders").unwrap().1;
    page.split_once(&format!("```{language}\n")).unwrap().1.split_once("```").unwrap().0
}

#[tokio::test(flavor = "multi_thread", worker_threads = 1)]
#[ignore = "needs MariaDB and the wasm32 target, which tests/run sets up"]
async fn each_order_arrives_in_its_patients_order_through_kills_outages_and_a_new_processor() {
    let (openmrs, lab) = (Receiver::start().await, Receiver::start().await);
    openmrs.serve(|get| match get.path.strip_prefix("/openmrs/ws/rest/v1/order/") {
        Some(_) if get.headers["authorization"].starts_with("Basic ") => {
            json!({"concept": {"uuid": "21AA"}}).to_string().into_response()
        }
        _ => status(404),
    });
    lab.serve(|request| match (&*request.method, &*request.path) {
        ("GET", "/api/codes/21AA") => json!({"code": "HB"}).to_string().into_response(),
        ("POST", "/api/orders") if request.headers["authorization"] == "Bearer lab" => status(201),
        _ => status(404),
    });
    let links = [&openmrs, &lab].map(|server| Proxy::to(&server.url));
    let mut site = with_toolchains(installation(Engine::MySql, 100).await);
    site.environment.extend([("OPENMRS_PASSWORD".into(), "emr".into()), ("LAB_TOKEN".into(), "lab".into())]);
    site.db.change(METADATA).await;
    let patients = numbered("p", 0..6);
    site.db.change(&String::from_iter(patients.iter().map(|uuid| patient(uuid, "ahero")))).await;
    let config = block("toml")
        .replace("mysql://feedweir@127.0.0.1/openmrs", &site.db.url)
        .replace("https://emr.example", links[0].url.trim_end_matches("/hook"))
        .replace("https://lab.example", links[1].url.trim_end_matches("/hook"));
    let around = format!(
        "[server]\nlisten = '{}'\n[clients.admin]\ntoken = '{}'\nscopes = ['admin']",
        site.address,
        site::ADMIN_TOKEN
    );
    site.write("feedweir.toml", format!("{config}\n{around}"));
    site.write("orders.json", block("json"));
    for line in block("sh").lines().filter(|line| !line.starts_with("feedweir run")) {
        site.ok(&Vec::from_iter(shlex::split(line).unwrap()[1..].iter().map(String::as_str)));
    }
    site.start().await;

    let mut orders = 0;
    let mut order_more = async |site: &mut Site| {
        let mut sql = String::new();
        for number in orders..orders + 30 {
            let patient = &patients[number % patients.len()];
            sql += &format!(
                "insert into orders (uuid, patient_id, encounter_id, concept_id, order_number)
                 values ('{number:04}', <person {patient}>, <encounter {patient}-e>, <concept pulse>, '{number}');
                 insert into test_order (order_id) values (<orders {number:04}>);"
            );
        }
        site.db.change(&(sql + "update orders set instructions = concat('no new order ', rand())")).await;
        orders += 30;
    };
    for link in &links {
        order_more(&mut site).await;
        site.kill();
        link.set(Link::Down);
        order_more(&mut site).await;
        site.start().await;
        site.wait_for_state("/sinks/lab", "retrying").await;
        link.set(Link::Up);
    }
    lab.hold(Some("\"p1\""));
    order_more(&mut site).await;
    lab.holds(1).await;
    site.kill();
    site.start().await;
    site.write("to-lab/src/lib.rs", site.read("to-lab/src/lib.rs").replace("\"clinic\":", "\"sender\":"));
    site.ok(&["plugin", "build", "to-lab", "--out", "plugins"]);
    site.wait_for_plugin("to-lab", &std::fs::read(site.path("plugins/to-lab.wasm")).unwrap()).await;
    lab.hold(None);
    order_more(&mut site).await;
    site.delivered("lab", 180).await;

    let (sent, mut by_patient) =
        (Vec::from_iter(lab.accepted(180).await.iter().map(Post::json)), BTreeMap::new());
    for order in &sent {
        by_patient
            .entry(order["patient"].to_string())
            .or_insert_with(indexmap::IndexSet::new)
            .insert(order["order"].to_string());
    }
    assert!(
        by_patient.len() == 6 && by_patient.values().all(|own| own.len() == 30 && own.iter().is_sorted()),
        "{by_patient:?}"
    );
    assert_eq!(
        [&sent[0]["test"], &sent[0]["clinic"], &sent[sent.len() - 1]["sender"]],
        ["HB", "Ahero", "Ahero"]
    );
    site.parked(0).await;
}
