use std::time::Duration;

use axum::response::IntoResponse;

use crate::support::proxy::{Link, Proxy};
use crate::support::receiver::{Receiver, status};
use crate::support::*;

const OLD: &str = "whsec_MfKQ9r8GKYqrTwjUPD8ILPZIo2LaLaSw";
const NEW: &str = "whsec_c2Vjb25kIHNlY3JldCBvZiBhIHJvdGF0aW9uIQ==";

fn hook(url: &str, more: &str) -> String {
    format!("[sinks.hook]\nroute = 'main'\ntype = 'webhook'\nurl = '{url}'\n{more}\n")
}

async fn running(more: &str) -> (Receiver, Site) {
    let receiver = Receiver::start().await;
    let site = Site::running(&hook(&receiver.url, more)).await;
    (receiver, site)
}

#[tokio::test]
#[ignore = "needs standardwebhooks and cloudevents, which tests/run installs"]
async fn other_peoples_libraries_accept_both_signatures_and_the_cloud_events() {
    for (batch, media) in
        [("", "application/cloudevents+json"), ("batch = 9", "application/cloudevents-batch+json")]
    {
        let more =
            format!("format = 'cloudevents'\nsecret = ['{OLD}', '{NEW}']\nheaders.x-site = 'Ahero'\n{batch}");
        let (receiver, mut site) = running(&more).await;
        site.db.insert([Row::new("é\n1").kind("a.b c"), Row::new("u").subject("s").action("UPDATED")]).await;
        receiver.entries(2).await;
        let (entries, posts) = (site.entries(2).await, receiver.posts());
        assert_eq!([&posts[0].headers["content-type"], &posts[0].headers["x-site"]], [media, "Ahero"]);
        assert_eq!(posts[0].headers["webhook-id"] == entries[0]["id"], batch.is_empty());

        site.write("posts.json", json!(posts).to_string());
        let check = |secrets: &[&str]| {
            let mut python = std::process::Command::new(provided("FEEDWEIR_TEST_PYTHON"));
            python.arg(concat!(env!("CARGO_MANIFEST_DIR"), "/tests/clients/check_posts.py"));
            python.arg(site.path("posts.json")).args(secrets).output().unwrap()
        };
        let checked = check(&[OLD, NEW]);
        assert!(checked.status.success(), "{}", checked.stderr.escape_ascii());
        let events: Vec<Value> = serde_json::from_slice(&checked.stdout).unwrap();
        assert_eq!(each(&events, "type"), ["feedweir.a_b_c.CREATED", "feedweir.Patient.UPDATED"]);
        assert_eq!(
            (each(&events, "id"), each(&events, "subject")),
            (each(&entries, "id"), vec!["%C3%A9%0A1".into(), "u".into()])
        );
        assert_eq!([&events[0]["data"], &events[1]["data"]], [&entries[0], &entries[1]]);
        assert_has(check(&["whsec_b3RoZXI="]).stderr.escape_ascii(), &["No matching signature"]);
    }
}

#[tokio::test]
async fn a_receiver_that_refuses_everything_is_waited_for_and_holds_up_nothing_else() {
    let (receiver, mut site) = running("auth.bearer = 'hidden-token'").await;
    let elsewhere = Receiver::start().await;
    for (index, code) in [401, 403, 404, 408, 429, 500, 503, 307].into_iter().enumerate() {
        let location = elsewhere.url.clone();
        let body = json!({"detail": "hidden-token is wrong"}).to_string();
        receiver.answer(move |_| {
            (status(code).status(), [("location", location.clone())], body.clone()).into_response()
        });
        site.db.insert([Row::new(&format!("r{index}"))]).await;
        site.entries(index + 1).await;
        site.ok(&["resume", "hook"]);
        site.wait_for("/sinks/hook/error", |error| error.to_string().contains(&format!("answered {code}")))
            .await;
    }
    assert_has(site.ok(&["status"]), &["lag 8", "redirects are not followed"]);
    receiver.answer(|_| status(200));
    assert_eq!(uuids(&receiver.entries(8).await), numbered("r", 0..8));
    let sink = site.wait_for("/sinks/hook", |sink| sink["lag"] == 0).await;
    assert_eq!([&sink["state"], &sink["parked"]], [&json!("running"), &json!(0)]);
    assert_has(&sink["last_error"]["error"], &["307"]);
    assert!(elsewhere.posts().is_empty() && !site.log().contains("hidden-token"));
}

#[tokio::test]
async fn retry_after_is_obeyed() {
    let (receiver, mut site) = running("").await;
    let mut answers = [(status(429).status(), [("retry-after", "2")]).into_response()].into_iter();
    receiver.answer(move |_| answers.next().unwrap_or(status(200)));
    site.db.insert([Row::new("a")]).await;
    receiver.entries(1).await;
    let posts = receiver.posts();
    assert!(posts[1].at.unwrap() - posts[0].at.unwrap() >= Duration::from_secs(2));
    assert_eq!(posts[0].headers["webhook-id"], posts[1].headers["webhook-id"]);
}

#[tokio::test]
async fn a_silent_receiver_times_out_and_an_endless_reply_is_not_read() {
    let receiver = Receiver::start().await;
    let proxy = Proxy::to(&receiver.url);
    proxy.set(Link::Silent);
    let mut site = Site::running(&hook(&format!("{}?key=hidden", proxy.url), "timeout = '1s'")).await;
    site.db.insert([Row::new("a"), Row::new("b")]).await;
    assert_has(site.wait_for_state("/sinks/hook", "retrying").await, &["did not answer within 1s"]);
    let endless = || futures_util::stream::repeat_with(|| Ok::<_, std::io::Error>(vec![b'x'; 8192]));
    receiver.answer(move |_| axum::body::Body::from_stream(endless()).into_response());
    proxy.set(Link::Up);
    site.delivered("hook", 2).await;
    assert!(!site.log().contains("hidden"));
}

// The receiver must answer while a command waits.
#[tokio::test(flavor = "multi_thread", worker_threads = 1)]
async fn a_refused_batch_is_split_until_the_entry_at_fault_is_parked() {
    let (receiver, mut site) = running("batch = 50").await;
    receiver.answer(|body| match body {
        _ if body.len() > 2000 => status(413),
        _ if body.contains("BAD") => {
            (status(422).status(), r#"{"detail": "no such action"}"#).into_response()
        }
        _ => status(200),
    });
    let rows = numbered("r", 0..40)
        .into_iter()
        .map(|uuid| Row::new(&uuid).action(if uuid == "r7" { "BAD" } else { "A" }));
    site.db.insert(rows.chain([Row::new("r7").action("DELETED")])).await;
    site.delivered("hook", 41).await;
    let expected = [numbered("r", 0..7), numbered("r", 8..40), vec!["r7".into()]].concat();
    assert_eq!(uuids(&receiver.entries(40).await), expected);
    let parked = site.parked(1).await;
    assert_eq!([&parked[0]["stage"], &parked[0]["name"], &parked[0]["uuid"]], ["sink", "hook", "r7"]);
    assert_has(&parked[0]["error"], &["422", "no such action"]);

    assert_has(site.ok(&["parked", "retry", "--all"]), &["Still parked: 1"]);
    receiver.answer(|_| status(200));
    site.ok(&["mark", "set", "r7", "access"]);
    site.ok(&["parked", "retry", "--all"]);
    assert_has(&site.parked(1).await[0]["error"], &["withheld"]);
    site.ok(&["mark", "lift", "r7", "access"]);
    site.ok(&["parked", "retry", "--all"]);
    assert_eq!(each(&receiver.entries(42).await[40..], "action"), ["BAD", "DELETED"]);
    site.parked(0).await;
}

#[tokio::test]
async fn what_is_marked_or_erased_while_the_receiver_is_down_or_slow_is_not_sent() {
    let (receiver, mut site) = running("").await;
    receiver.answer(|body| status(if body.contains("refused") { 409 } else { 503 }));
    let rows = [("refused", "p1"), ("a", "p1"), ("b", "p2"), ("c", "p3")];
    site.db.insert(rows.map(|(uuid, subject)| Row::new(uuid).subject(subject))).await;
    site.parked(1).await;
    site.ok(&["mark", "set", "p2", "access"]);
    site.db.insert([Row::new("p1").action("ERASED")]).await;
    site.parked(0).await;
    receiver.answer(|_| status(200));
    assert_eq!(uuids(&receiver.entries(2).await), ["c", "p1"]);

    receiver.answer(|_| {
        std::thread::sleep(Duration::from_millis(5));
        status(200)
    });
    site.db.insert(numbered("r", 0..2000).iter().map(|uuid| Row::new(uuid).subject("p4"))).await;
    receiver.entries(4).await;
    site.admin(reqwest::Method::PUT, "/admin/marks/p4/access").send().await.unwrap();
    let sent = receiver.messages().len();
    site.delivered("hook", 2005).await;
    assert!(receiver.messages().len() <= sent + 1);
}

#[tokio::test]
async fn mistakes_in_a_sink_are_named_without_its_secrets() {
    let site = Site::new("").await;
    let sink = |kind: &str, more: &str| format!("[sinks.s]\nroute = 'main'\ntype = '{kind}'\n{more}");
    let (amqp, nats) = ("url = 'amqp://u:hidden@h'\nexchange = 'e'\n", "url = 'nats://u:hidden@h'\n");
    for (config, said) in [
        (hook("http://h", "secret = 'hidden!'"), "must be whsec_"),
        (hook("http://h", "batch = 0"), "from 1 to 1000"),
        (hook("http://h", r#"headers.a = "hidden\r\nb: c""#), "no control characters"),
        (hook("http://h", "headers.Webhook-Id = 'x'"), "set by feedweir"),
        (sink("amqp", "url = 'http://u:hidden@h'\nexchange = 'e'"), "amqp://HOST"),
        (sink("amqp", "url = 'amqp://u:hidden/x@h'\nexchange = 'e'"), "percent-encode"),
        (sink("amqp", &format!("{amqp}tls_ca = 'ca.pem'")), "amqps://"),
        (
            sink("amqp", &format!("{amqp}queues = [{{ name = 'q', bindng = '#' }}]")),
            "did you mean \"binding\"",
        ),
        (sink("amqp", &format!("{amqp}routing_key = 'a.#'")), "no spaces or wildcards"),
        (sink("nats", &format!("{nats}subject = '{{kind}}.a'")), "fixed word"),
        (sink("nats", &format!("{nats}stream = 'a.b'")), "only letters"),
    ] {
        site.configure(&config);
        let problems = site.fails(&["check"]);
        assert!(problems.contains(said) && !problems.contains("hidden"), "{problems}");
    }
}
