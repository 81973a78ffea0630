//! The sink `kafka`, against Apache Kafka and read back by its own consumer.

use std::collections::BTreeMap;

use crate::support::brokers::{Broker, PASSWORD};
use crate::support::*;

fn sink(name: &str, address: &str, more: &str) -> String {
    format!("[sinks.{name}]\nroute = 'main'\ntype = 'kafka'\nbrokers = ['{address}']\n{more}\n")
}

fn entry(message: &Value) -> Value {
    serde_json::from_str(message["value"].as_str().unwrap()).unwrap()
}

#[tokio::test]
#[ignore = "needs Kafka, which tests/run installs"]
async fn messages_have_their_topic_key_partition_and_headers_with_each_way_to_sign_in() {
    let (broker, mut site) = tokio::join!(Broker::new("kafka", true), Site::new(""));
    broker.kafka(&["create", "small", "1", "1", "max.message.bytes=3000"]).await;
    let (secure, roots) = (format!("127.0.0.1:{}", broker.ports[1]), broker.dir.path().join("server.pem"));
    let sasl = |mechanism: &str, password: &str| {
        format!(
            "tls_ca = '{}'\nsasl = {{ mechanism = '{mechanism}', username = 'feedweir', password = '{password}' }}",
            roots.display()
        )
    };
    for (lines, wanted) in [
        (sasl("PLAIN", "wrong-password"), "refuses the user name or the password"),
        (sasl("SCRAM-SHA-512", "wrong-password"), "refuses the user name or the password"),
        ("tls = true".into(), "certificate"),
        (String::new(), "`tls` or `sasl` may not fit"),
    ] {
        site.configure(&sink("k", &secure, &lines));
        let said = site.fails(&["check", "--connect"]);
        assert!(said.contains(wanted) && !said.contains("wrong-password"), "{said}");
    }

    site.configure(
        &[
            "expose = ['ward']\n".into(),
            sink("usual", &secure, &sasl("PLAIN", PASSWORD)),
            sink(
                "own",
                &secure,
                &(sasl("SCRAM-SHA-256", PASSWORD)
                    + "\ntopic = 'own.{ward}'\nkey = '{kind}:{uuid}'\nheaders.ward = '{ward}'"),
            ),
            sink("small", &secure, &(sasl("SCRAM-SHA-512", PASSWORD) + "\ntopic = 'small'")),
        ]
        .concat(),
    );
    let row = |number: usize| {
        let row = Row::new(&format!("o{number}"))
            .with(json!({"ward": if number == 150 { "x".repeat(4000) } else { "a/é".into() }}));
        if number.is_multiple_of(2) { row.subject(&format!("é{}", number % 14)) } else { row }
    };
    site.db.insert((0..200).map(row)).await;
    site.start().await;
    for name in ["usual", "own", "small"] {
        site.delivered(name, 200).await;
    }
    let errors = each(&site.parked(2).await, "error").concat();
    assert_has(errors, &["the topic small takes no message this large", "cannot be its topic"]);

    let mut by_topic = BTreeMap::<String, Vec<Value>>::new();
    for message in broker.kafka(&["read"]).await {
        assert_eq!(message["partition"], message["by_java"]);
        by_topic.entry(message["topic"].as_str().unwrap().into()).or_default().push(message);
    }
    let counts = Vec::from_iter(by_topic.iter().map(|(topic, all)| (topic.as_str(), all.len())));
    assert_eq!(counts, [("feedweir.Patient", 200), ("own.a__", 199), ("small", 199)]);
    for (message, entry) in by_topic["feedweir.Patient"].iter().map(|message| (message, entry(message))) {
        assert_eq!(
            &message["key"],
            if entry["subject"].is_null() { &entry["uuid"] } else { &entry["subject"] }
        );
        assert_eq!(message["headers"], json!({"id": entry["id"], "content-type": "application/json"}));
    }
    let own = &by_topic["own.a__"][0];
    assert!(
        own["key"] == format!("Patient:{}", entry(own)["uuid"].as_str().unwrap())
            && own["headers"]["ward"] == "a/é"
    );
    assert!(by_topic["small"].is_sorted_by_key(|message| entry(message)["seq"].as_i64()));
}

#[tokio::test]
#[ignore = "needs Kafka, which tests/run installs"]
async fn order_is_kept_through_a_change_of_leader_and_a_lone_replica_confirms_nothing() {
    let (first, mut site) = tokio::join!(Broker::new("kafka", false), Site::new(""));
    let mut leader = first.second_kafka().await;
    first.kafka(&["create", "moves", "3", "2,1"]).await;
    first.kafka(&["create", "strict", "1", "1,2", "min.insync.replicas=2"]).await;
    site.configure(
        &["moves", "strict"].map(|name| sink(name, &first.address(), &format!("topic = '{name}'"))).concat(),
    );
    site.start().await;
    let rows = |numbers: std::ops::Range<usize>| {
        numbers.map(|number| Row::new("o").subject(&format!("s{}", number % 7)))
    };
    site.db.insert(rows(0..1000)).await;
    site.delivered("moves", 1000).await;
    site.delivered("strict", 1000).await;

    // It dies with requests that it has not answered.
    leader.signal(rustix::process::Signal::STOP);
    site.db.insert(rows(1000..3000)).await;
    site.routed("main", 3000).await;
    leader.kill();
    site.delivered("moves", 3000).await;
    let strict =
        site.wait_for("/sinks/strict", |sink| sink["error"].to_string().contains("NotEnoughReplicas")).await;
    assert_eq!(strict["cursor"], 1000);

    let mut by_key = BTreeMap::<String, indexmap::IndexSet<i64>>::new();
    for message in first.kafka(&["read"]).await.iter().filter(|message| message["topic"] == "moves") {
        by_key.entry(message["key"].to_string()).or_default().insert(entry(message)["seq"].as_i64().unwrap());
    }
    assert!(by_key.values().all(|seqs| seqs.iter().is_sorted()));
    assert_eq!(by_key.values().map(|seqs| seqs.len()).sum::<usize>(), 3000);
}

/// `benches/run takeover` compares with Debezium itself.
#[tokio::test]
#[ignore = "needs Kafka and PostgreSQL, which tests/run starts"]
async fn the_preset_gives_what_debeziums_outbox_router_does() {
    let (broker, mut site) = tokio::join!(Broker::new("kafka", false), Site::bare(Engine::Postgres));
    site.ok(&["init", "--preset", "debezium"]);
    let config = site.read("feedweir.toml").replace("postgres://feedweir@127.0.0.1/app", &site.db.url);
    let config = config
        .replace("127.0.0.1:9092", &broker.address())
        .replace("127.0.0.1:8470", &site.address.to_string());
    site.write(
        "feedweir.toml",
        format!("{config}[clients.test]\ntoken = '{}'\nscopes = ['admin']", site::ADMIN_TOKEN),
    );
    site.db.run("create table outboxevent (id uuid primary key, aggregatetype text, aggregateid text, type text, payload jsonb)").await;
    site.db
        .run("insert into outboxevent values (gen_random_uuid(), 'Order', '0', 'SentByDebezium', '{}')")
        .await;
    site.ok(&["outbox", "install", "app"]);
    site.start().await;
    let [one, two] = [(); 2].map(|()| uuid::Uuid::new_v4());
    site.db.run(&format!(
        "insert into outboxevent values ('{one}', 'shop.Order', '7', 'ERASED', '{{\"b\":[1.50],\"a\":\"é\"}}'), ('{two}', 'shop.Order', '7', 'X', null);
         delete from outboxevent where id = '{one}'"
    )).await;
    site.delivered("kafka", 2).await;
    let seen =
        |message: &Value| json!([message["topic"], message["key"], message["headers"], message["value"]]);
    assert_eq!(
        Vec::from_iter(broker.kafka(&["read"]).await.iter().map(seen)),
        [
            json!(["outbox.event.shop.Order", "7", {"id": one}, "{\"a\": \"é\", \"b\": [1.50]}"]),
            json!(["outbox.event.shop.Order", "7", {"id": two}, null])
        ]
    );
}
