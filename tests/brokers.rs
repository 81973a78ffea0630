//! The sinks `amqp` and `nats`, against real brokers.

use async_nats::jetstream::stream::{Config, DiscardPolicy};
use lapin::options::{ExchangeDeclareOptions, QueueDeclareOptions};
use lapin::types::{AMQPValue, FieldTable};
use rustix::process::Signal;

use crate::support::brokers::*;
use crate::support::ferroehr::{Cdr, version};
use crate::support::proxy::{Link, Proxy};
use crate::support::receiver::Receiver;
use crate::support::*;

const ALL: &str = "queues = [{ name = 'all', binding = '#' }]";

fn sink(kind: &str, url: &str, more: &str) -> String {
    format!("[sinks.{kind}]\nroute = 'main'\ntype = '{kind}'\nurl = '{url}'\n{more}\n")
}

fn keys(messages: &[Message]) -> Vec<&str> {
    messages.iter().map(|message| message.key.as_str()).collect()
}

#[tokio::test]
#[ignore = "needs RabbitMQ and NATS, which tests/run installs"]
async fn one_route_feeds_all_three_through_kills_freezes_and_cuts() {
    const SINKS: [&str; 3] = ["amqp", "nats", "webhook"];
    let step = repeats(300, 3000);
    let mut brokers = [Broker::new("rabbitmq", false).await, Broker::new("nats", false).await];
    let receiver = Receiver::start().await;
    let proxies =
        [brokers[0].url("amqp"), brokers[1].url("nats"), receiver.url.clone()].map(|url| Proxy::to(&url));
    let more = [format!("exchange = 'e'\n{ALL}"), String::new(), "batch = 20".into()];
    let sinks = (0..3)
        .map(|index| sink(SINKS[index], &proxies[index].url, &format!("timeout = '2s'\n{}", more[index])));
    let mut site = Site::running(&sinks.collect::<String>()).await;

    let mut count = 0;
    for fault in ["cut", "silence", "freeze", "kill feedweir", "kill brokers"] {
        site.db.insert(Row::many(&numbered("r", count..count + step))).await;
        site.wait_for("/sinks", |sinks| {
            SINKS.iter().any(|name| sinks[name]["cursor"].as_u64() > Some(count as u64))
        })
        .await;
        match fault {
            "cut" => proxies.iter().for_each(|proxy| proxy.set(Link::Down)),
            "silence" => proxies.iter().for_each(|proxy| proxy.set(Link::Silent)),
            "freeze" => brokers.iter().for_each(|broker| broker.signal(Signal::STOP)),
            "kill brokers" => brokers.iter_mut().for_each(Broker::kill),
            _ => site.kill(),
        }
        site.db.insert(Row::many(&numbered("r", count + step..count + 2 * step))).await;
        count += 2 * step;
        if fault == "kill feedweir" {
            site.start().await;
        } else {
            site.entries(count).await;
            for name in &SINKS[..2] {
                site.wait_for_state(&format!("/sinks/{name}"), "retrying").await;
            }
        }
        proxies.iter().for_each(|proxy| proxy.set(Link::Up));
        for broker in &mut brokers {
            if fault == "kill brokers" { broker.start().await } else { broker.signal(Signal::CONT) }
        }
        for name in SINKS {
            site.delivered(name, count).await;
        }
    }

    let entries = site.entries(count).await;
    for messages in
        [brokers[0].consume("all", count).await, brokers[1].stored("feedweir").await, receiver.messages()]
    {
        assert!(
            messages
                .iter()
                .all(|message| message.id == message.body["id"] && message.media == "application/json")
        );
        let firsts = first_arrivals(&messages);
        let differs = firsts.iter().zip(&entries).position(|(came, sent)| came != sent);
        assert_eq!((firsts.len(), differs), (count, None), "{}", messages[0].key);
    }
    assert!(!site.log().contains("s3cret"));
}

/// The keys that hostile values get, and an entry that is too large for the broker.
async fn send_awkward_entries(site: &mut Site, name: &str) -> [String; 4] {
    let large = Row::new("large").with(json!({"note": "\"".repeat(510_000)}));
    site.db
        .insert([
            Row::new("a").kind("a.b *#>é").action("X\r\nNats-Rollup: all"),
            Row::new("b").kind(&"k".repeat(900)),
            large.kind(&"l".repeat(1000)).subject(&"s".repeat(27_000)),
            Row::new("c").kind(&"k".repeat(901)),
            Row::new("d"),
        ])
        .await;
    site.delivered(name, 5).await;
    assert_eq!(site.parked(1).await[0]["uuid"], "large");
    site.ok(&["parked", "discard", "--all"]);
    ["a_b_____.X__Nats-Rollup__all", ".CREATED", ".CREATED", "Patient.CREATED"].map(String::from)
}

fn assert_keys(messages: &[Message], endings: [String; 4]) {
    let keys = keys(messages);
    assert!(keys.iter().zip(&endings).all(|(key, end)| key.ends_with(end)) && keys.len() == 4, "{keys:?}");
    assert!(keys[1].len() == 255 && keys[1] != keys[2]);
}

#[tokio::test]
#[ignore = "needs RabbitMQ, which tests/run installs"]
async fn rabbitmq_loses_nothing_to_mistakes_blocks_and_full_queues_and_serves_ferrobridges_consumers() {
    let mut broker = Broker::new("rabbitmq", true).await;
    let (url, ca) = (broker.url("amqps"), format!("tls_ca = '{}/server.pem'", broker.dir.path().display()));
    let amqp = |url: &str, more: &str| format!("expose = ['note']\n{}", sink("amqp", url, more));
    let (_connection, channel) = broker.channel().await;
    let durable = ExchangeDeclareOptions { durable: true, ..Default::default() };
    channel
        .exchange_declare("taken".into(), lapin::ExchangeKind::Fanout, durable, Default::default())
        .await
        .unwrap();

    let mut site = Site::running("expose = ['note']").await;
    for (config, said) in [
        (
            amqp(&url.replace("s3cret", "s3cret2"), &format!("{ca}\nexchange = 'e'")),
            "refuses the user name or the password",
        ),
        (amqp(&url, "exchange = 'e'"), "certificate"),
        (
            amqp(&url, &format!("{ca}\nexchange = 'amq.own'")),
            "cannot declare \"amq.own\" as a durable topic exchange",
        ),
    ] {
        site.reconfigure(&config).await;
        site.wait_for("/sinks/amqp/error", |error| error.as_str().is_some_and(|error| error.contains(said)))
            .await;
    }
    site.reconfigure(&amqp(&url, &format!("{ca}\nexchange = 'taken'"))).await;
    assert_has(site.wait_for("/sinks/amqp/warning", Value::is_string).await, &["no topic exchange"]);
    // The exchange and the queue exist, with arguments of their own.
    let argument =
        |name: &str, value| FieldTable::from(std::collections::BTreeMap::from([(name.into(), value)]));
    let alternate = argument("alternate-exchange", AMQPValue::LongString("taken".into()));
    channel.exchange_declare("e".into(), lapin::ExchangeKind::Topic, durable, alternate).await.unwrap();
    let kept = QueueDeclareOptions { durable: true, ..Default::default() };
    channel
        .queue_declare("all".into(), kept, argument("x-max-length", AMQPValue::LongInt(1000)))
        .await
        .unwrap();
    site.reconfigure(&amqp(&url, &format!("{ca}\nexchange = 'e'\n{ALL}"))).await;
    assert_has(site.ok(&["check", "--connect"]), &["sink \"amqp\": it signs in, and the exchange exists"]);
    let endings = send_awkward_entries(&mut site, "amqp").await;
    let mut messages = broker.consume("all", 4).await;
    messages.dedup();
    assert_keys(&messages, endings);
    assert!(!site.log().contains("s3cret"));

    broker.control(&["set_vm_memory_high_watermark", "0"]);
    site.db.insert(Row::many(&numbered("r", 0..50))).await;
    assert_has(site.wait_for_state("/sinks/amqp", "retrying").await, &["blocks publishers"]);
    broker.control(&["set_vm_memory_high_watermark", "0.4"]);
    assert_eq!(uuids(&first_arrivals(&broker.consume("all", 50).await)), numbered("r", 0..50));
    site.delivered("amqp", 55).await;

    site.reconfigure(&amqp(&url, &format!("{ca}\nexchange = 'other'"))).await;
    site.db.insert([Row::new("for no one")]).await;
    site.wait_for("/sinks/amqp/unroutable", |count| count == 1).await;
    let mut arguments = FieldTable::default();
    arguments.insert("x-max-length".into(), AMQPValue::LongInt(10));
    arguments.insert("x-overflow".into(), AMQPValue::LongString("reject-publish".into()));
    channel.queue_declare("small".into(), QueueDeclareOptions::default(), arguments).await.unwrap();
    channel
        .queue_bind("small".into(), "other".into(), "#".into(), Default::default(), Default::default())
        .await
        .unwrap();
    site.db.insert(Row::many(&numbered("r", 10..60))).await;
    assert_has(site.wait_for_state("/sinks/amqp", "retrying").await, &["may be full"]);
    let mut came = uuids(&first_arrivals(&broker.consume("small", 50).await));
    came.sort();
    assert_eq!(came, numbered("r", 10..60));

    let queues = "queues = [{ name = 'every', binding = '#' }, { name = 'compositions', binding = 'COMPOSITION.*.*' }]";
    let (cdr, site) = Cdr::running(&sink(
        "amqp",
        &broker.url("amqp"),
        &format!("format = 'ferroehr'\nexchange = 'f'\n{queues}"),
    ))
    .await;
    let versions =
        [version(2, "COMPOSITION", "251", Some("vital signs.é")), version(3, "COMPOSITION", "523", None)];
    let sent = cdr.lock().commit(Some(1), versions);
    site.delivered("amqp", 2).await;
    cdr.lock().erase_ehr(1);
    let messages = broker.consume("every", 3).await;
    assert_eq!(keys(&messages), ["COMPOSITION.251.vital_signs__", "COMPOSITION.523.-", "EHR.erase.-"]);
    for (index, message) in broker.consume("compositions", 2).await.into_iter().enumerate() {
        let mut expected = sent.clone();
        (expected["seq"], expected["version_index"]) = (2.into(), index.into());
        expected["versions"]
            .as_array_mut()
            .unwrap()
            .iter_mut()
            .for_each(|version| version["links"] = json!({}));
        assert_eq!((message.body, message.media.as_str()), (expected, "application/json"));
    }

    // The broker refuses some keys to this user by closing the channel.
    broker.control(&["set_topic_permissions", "feedweir", "t", "^Patient", ".*"]);
    let mut site = Site::running(&sink("amqp", &broker.url("amqp"), "exchange = 't'")).await;
    site.db.insert([Row::new("a"), Row::new("denied").kind("Obs"), Row::new("b")]).await;
    site.delivered("amqp", 3).await;
    assert_has(&site.parked(1).await[0], &["denied", "ACCESS_REFUSED"]);
    broker.kill();
    assert_has(site.wait_for_state("/sinks/amqp", "retrying").await, &["cannot use amqp://"]);
}

#[tokio::test]
#[ignore = "needs NATS, which tests/run installs"]
async fn jetstream_loses_nothing_to_mistakes_and_full_streams() {
    let broker = Broker::new("nats", true).await;
    let (url, ca) = (broker.url("tls"), format!("tls_ca = '{}/server.pem'", broker.dir.path().display()));
    let nats = |url: &str, more: &str| format!("expose = ['note']\n{}", sink("nats", url, more));
    let jetstream = broker.jetstream().await;
    let stream =
        |name: &str| Config { name: name.into(), subjects: vec![format!("{name}.>")], ..Config::default() };
    jetstream.create_stream(stream("taken")).await.unwrap();
    let small = jetstream
        .create_stream(Config { max_messages: 10, discard: DiscardPolicy::New, ..stream("small") })
        .await
        .unwrap();

    let mut site = Site::running("expose = ['note']").await;
    site.db.insert([Row::new("first")]).await;
    for (config, said) in [
        (nats(&url.replace("s3cret", "s3cret2"), &ca), "refuses the credentials"),
        (nats(&url, ""), "certificate"),
        (
            nats(&url, &format!("{ca}\nstream = 'taken'")),
            "does not take the subject feedweir.Patient.CREATED",
        ),
        (nats(&url, &format!("{ca}\nsubject = 'taken.{{kind}}'")), "overlap"),
    ] {
        site.reconfigure(&config).await;
        site.wait_for("/sinks/nats/error", |error| error.as_str().is_some_and(|error| error.contains(said)))
            .await;
    }
    site.reconfigure(&nats(
        &url,
        &format!("{ca}\nstream = 'small'\nsubject = 'small.{{kind}}'\nformat = 'cloudevents'"),
    ))
    .await;
    site.db.insert(Row::many(&numbered("r", 1..15))).await;
    assert_has(site.wait_for_state("/sinks/nats", "retrying").await, &["maximum messages"]);
    let mut messages = broker.stored("small").await;
    small.purge().sequence(11).await.unwrap();
    site.delivered("nats", 15).await;
    messages.extend(broker.stored("small").await);
    assert_eq!(each(&first_arrivals(&messages), "subject"), uuids(&site.entries(15).await));
    assert_eq!(messages[0].media, "application/cloudevents+json");
    assert!(!site.log().contains("s3cret"));

    // The server's root is now among the system's, to which `tls_ca` only adds.
    let mut site = Site::new(&nats(&url, "tls_ca = 'other.pem'")).await;
    site.write("other.pem", rcgen::generate_simple_self_signed(["other.example".into()]).unwrap().cert.pem());
    site.environment
        .push(("SSL_CERT_FILE".into(), broker.dir.path().join("server.pem").display().to_string()));
    assert_has(site.ok(&["check", "--connect"]), &["the stream is yet to be created"]);
    site.start().await;
    let endings = send_awkward_entries(&mut site, "nats").await;
    assert_keys(&broker.stored("feedweir").await, endings);
}

#[tokio::test]
#[ignore = "needs NATS, which tests/run installs"]
async fn jetstream_parks_a_subject_that_is_denied_or_not_taken_and_ends_on_the_newest_after_a_retry() {
    let mut broker = Broker::new("nats", false).await;
    let restart_denying = async |broker: &mut Broker, subject: &str| {
        let user = format!(
            "{{ user: feedweir, password: '{PASSWORD}', permissions: {{ publish: {{ deny: '{subject}' }} }} }}"
        );
        std::fs::write(broker.dir.path().join("nats.conf"), format!("authorization {{ users: [{user}] }}"))
            .unwrap();
        broker.kill();
        broker.start().await;
    };
    restart_denying(&mut broker, "feedweir.*.DENIED").await;
    let stream =
        Config { name: "feedweir".into(), subjects: vec!["feedweir.Patient.*".into()], ..Config::default() };
    broker.jetstream().await.create_stream(stream).await.unwrap();
    let mut site = Site::running(&sink("nats", &broker.url("nats"), "")).await;
    let rows = [
        Row::new("first"),
        Row::new("a").action("DENIED"),
        Row::new("o").kind("Obs"),
        Row::new("a").action("DELETED"),
    ];
    site.db.insert(rows).await;
    site.delivered("nats", 4).await;
    let parked = site.parked(2).await;
    assert_has(&parked[0]["error"], &["may not publish to feedweir.Patient.DENIED"]);
    assert_has(&parked[1]["error"], &["does not take the subject feedweir.Obs.CREATED"]);

    restart_denying(&mut broker, "nothing").await;
    site.ok(&["parked", "retry", "1"]);
    site.parked(1).await;
    let stored: Vec<Value> =
        broker.stored("feedweir").await.into_iter().map(|message| message.body).collect();
    assert_eq!(each(&stored, "action"), ["CREATED", "DELETED", "DENIED", "DELETED"]);
}

#[tokio::test]
#[ignore = "needs NATS, which tests/run installs"]
async fn a_replicated_stream_keeps_the_order_while_its_leader_steps_down() {
    let cluster = Broker::nats_cluster().await;
    let jetstream = cluster[0].jetstream().await;
    let stream = Config {
        name: "feedweir".into(),
        subjects: vec!["feedweir.>".into()],
        num_replicas: 3,
        ..Config::default()
    };
    eventually("the cluster to form", async || {
        jetstream.create_stream(stream.clone()).await.map_err(|error| error.to_string())
    })
    .await;
    let mut site = Site::running(&sink("nats", &cluster[0].url("nats"), "timeout = '2s'")).await;
    let (rounds, step) = (repeats(2, 12), 4000);
    for round in 0..rounds {
        site.db.insert(Row::many(&numbered("r", round * step..(round + 1) * step))).await;
        site.wait_for("/sinks/nats/delivered", |count| count.as_u64() > Some((round * step) as u64)).await;
        let _: Result<Value, _> = jetstream.request("STREAM.LEADER.STEPDOWN.feedweir", &json!({})).await;
        site.delivered("nats", (round + 1) * step).await;
    }
    eventually("a leader", async || {
        jetstream.get_stream("feedweir").await.map_err(|error| error.to_string())
    })
    .await;
    let stored = uuids(&first_arrivals(&cluster[0].stored("feedweir").await));
    let differs =
        stored.iter().zip(numbered("r", 0..rounds * step)).position(|(stored, sent)| *stored != sent);
    assert_eq!((stored.len(), differs), (rounds * step, None));
}

#[tokio::test]
#[ignore = "needs NATS, which tests/run installs"]
async fn two_routes_share_a_stream_and_each_keeps_its_order() {
    let broker = Broker::new("nats", false).await;
    let second = sink("nats", &broker.url("nats"), "")
        .replace("sinks.nats", "sinks.second")
        .replace("'main'", "'second'");
    let mut site = Site::running(&format!(
        "{}{second}[routes.second]\nsources = ['app']",
        sink("nats", &broker.url("nats"), "")
    ))
    .await;
    site.db.insert(Row::many(&numbered("r", 0..1000))).await;
    site.delivered("nats", 1000).await;
    site.delivered("second", 1000).await;
    let of_main: std::collections::HashSet<String> =
        each(&site.entries(1000).await, "id").into_iter().collect();
    let stored = first_arrivals(&broker.stored("feedweir").await);
    let (main, second): (Vec<Value>, Vec<Value>) =
        stored.into_iter().partition(|entry| of_main.contains(entry["id"].as_str().unwrap()));
    assert_eq!([uuids(&main), uuids(&second)], [numbered("r", 0..1000), numbered("r", 0..1000)]);
}
