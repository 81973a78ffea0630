//! Routing with selectors, waves and a shared cursor must give what asking every filter gives.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::Duration;

use rand::prelude::*;
use serde_json::{Value, json};
use tokio_util::sync::CancellationToken;

use super::index::Index;
use super::*;
use crate::config::{Document, Feeds, Route, Sandbox, Settings};
use crate::journal::CursorId;
use crate::model::selector::{Field, Pattern, Test};
use crate::model::{Draft, Event, Monitor, Role, Selector, Seq, StageKind, Variant};
use crate::plugins::{Bundled, Module, Origin, Plugin, Runner, Runtime};
use crate::routing::{Outcome, Plan, Router, run};
use crate::test_support::journal;

/// Some of these have several spellings in lower case, or one that is longer.
const WORDS: [&str; 11] =
    ["Ahero", "AHERO", "ahero2", "İzmir", "i̇zmir", "ΟΔΟΣ", "οδοσ", "a*", "a?", "", "KE"];
const KINDS: [&str; 4] = ["org.openmrs.Obs", "org.openmrs.Concept", "concept", "Unlisted"];
const SOURCES: [&str; 2] = ["emr", "lab"];

fn pick(random: &mut StdRng, from: &[&str]) -> String {
    from.choose(random).unwrap().to_string()
}

fn some<T>(
    random: &mut StdRng,
    count: std::ops::Range<usize>,
    mut make: impl FnMut(&mut StdRng) -> T,
) -> Vec<T> {
    (0..random.random_range(count)).map(|_| make(random)).collect()
}

fn place(random: &mut StdRng, stars: f64) -> String {
    some(random, 1..3, |random| if random.random_bool(stars) { "*".into() } else { pick(random, &WORDS) })
        .join("%")
}

fn glob(random: &mut StdRng) -> String {
    some(random, 1..4, |random| {
        pick(random, &["*", "?", "a", "A", "hero", "Ahero", "zmir", "Σ", "*%", "Obs"])
    })
    .concat()
}

fn event(random: &mut StdRng) -> Event {
    let mut attributes = Vec::new();
    for (name, chance) in [("catchment", 0.7), ("previous-catchment", 0.2), ("ward", 0.6)] {
        attributes.extend(random.random_bool(chance).then(|| (name.to_owned(), place(random, 0.0))));
    }
    for (name, chance) in [("locations", 0.4), ("previous-locations", 0.1)] {
        let labels = format!("|{}|", some(random, 1..3, |random| pick(random, &WORDS)).join("|"));
        attributes.extend(random.random_bool(chance).then(|| (name.to_owned(), labels)));
    }
    attributes.extend(random.random_bool(0.1).then(|| ("shared-metadata".into(), "true".into())));
    let variant = |random: &mut StdRng| Variant {
        subject: None,
        attributes: vec![("catchment".into(), place(random, 0.0))],
    };
    let tag = |random: &mut StdRng| {
        let bean = pick(random, &["catchment", "other"]);
        format!("<beanName>{bean}</beanName><filter>{}</filter>", place(random, 0.0))
    };
    Event {
        source: pick(random, &SOURCES).into(),
        kind: pick(random, &KINDS).into(),
        action: pick(random, &["CREATED", "DELETED", "deleted"]).into(),
        uuid: random.random::<u64>().to_string(),
        tags: if random.random_bool(0.1) { some(random, 1..3, tag) } else { Vec::new() },
        continued: random.random_bool(0.1),
        unless: if random.random_bool(0.1) { some(random, 1..3, variant) } else { Vec::new() },
        attributes,
        ..Event::default()
    }
}

fn settings(random: &mut StdRng, filter: &str) -> Value {
    if filter == "catchment" {
        let patterns =
            some(random, 1..3, |random| place(random, 0.3) + pick(random, &["%*", "%Ahero", "a"]).as_str());
        let patterns = [patterns, vec![pick(random, &WORDS[..9])]].concat();
        let locations = some(random, 1..3, |random| pick(random, &WORDS[..9]));
        let (patterns, locations) = match random.random_range(0..3) {
            0 => (None, Some(locations)),
            both => (Some(patterns), (both == 1).then_some(locations)),
        };
        return json!({"pattern": patterns, "locations": locations, "unplaced": pick(random, &["drop", "keep"]), "tag": random.random_bool(0.5)});
    }
    let rule = |random: &mut StdRng| -> Value {
        let test =
            |random: &mut StdRng| (pick(random, &["ward", "catchment", "kind"]), some(random, 0..3, glob));
        some(random, 0..3, test).into_iter().collect()
    };
    json!({"allow": some(random, 0..3, rule), "deny": some(random, 0..2, rule), "missing": pick(random, &["fail", "pass"])})
}

async fn plan(random: &mut StdRng, modules: &[(&str, Arc<Module>)]) -> Plan {
    let feeds = Vec::from_iter(
        KINDS[..3].iter().map(|kind| json!({"kind": kind, "enabled": random.random_bool(0.9)})),
    );
    let feeds = Document::new("feeds.json".as_ref(), Some(json!({"feedConfigurations": feeds}).to_string()));
    let sources = SOURCES[random.random_range(0..2)..].iter().map(|name| name.to_string()).collect();
    let (route, mut plugins) =
        (Route { sources, feeds: Feeds::read(&feeds), ..Route::default() }, Vec::new());
    for (name, module) in some(random, 0..3, |random| modules.choose(random).unwrap().clone()) {
        let settings = Settings::new(settings(random, name).as_object().unwrap().clone());
        let plugin =
            Plugin { name: name.into(), role: Role::Filter, module, settings, sandbox: Sandbox::default() };
        let selector = Runner::new(plugin.clone(), "a test").verify().await.unwrap();
        assert!(matches!(selector, Ok(Some(_))));
        plugins.push((plugin, selector));
    }
    Plan::new(route.into(), plugins)
}

#[derive(Debug, Default, PartialEq)]
struct Results {
    drafts: Vec<Draft>,
    dropped: u64,
    unrouted: BTreeMap<String, u64>,
}

async fn by_asking_every_filter(name: &str, plan: &Plan, events: &[Event]) -> Results {
    let (mut router, mut results) = (Router::for_trial(plan), Results::default());
    for event in events.iter().filter(|event| plan.route.takes(event) && event.is_for(name)) {
        match router.route(event).await {
            Outcome::Publish(drafts) => results.drafts.extend(drafts),
            Outcome::Dropped { .. } | Outcome::NoNews => results.dropped += 1,
            Outcome::NoFeed => *results.unrouted.entry(event.kind.to_string()).or_default() += 1,
            Outcome::LeftOut => unreachable!(),
            failed @ (Outcome::Failed(_) | Outcome::Unpublishable(_)) => panic!("{:?}", failed.lines()),
        }
    }
    results
}

async fn record(journal: &Journal, random: &mut StdRng) -> Vec<Event> {
    let (mut events, source) = (some(random, 1..30, event), pick(random, &SOURCES));
    let routes = some(random, 1..20, |random| format!("r{}", random.random_range(0..30)));
    let audience = random.random_bool(0.2).then(|| Arc::new(routes.into_iter().collect()));
    events.iter_mut().for_each(|event| event.only_for.clone_from(&audience));
    events.last_mut().unwrap().continued = false;
    append(journal, &source, events).await
}

async fn append(journal: &Journal, source: &str, mut events: Vec<Event>) -> Vec<Event> {
    let mut write = journal.write().await.unwrap();
    let numbers = write.number_events(events.len()).await.unwrap();
    for (event, seq) in events.iter_mut().zip(numbers.first.0..) {
        (event.seq, event.source) = (Seq(seq), source.into());
    }
    write.append_events(source, numbers, events.clone(), None).await.unwrap();
    write.commit().await.unwrap();
    events
}

struct Stage {
    plan: Plan,
    monitor: Monitor,
    running: Option<(CancellationToken, tokio::task::JoinHandle<anyhow::Result<()>>)>,
}

impl Stage {
    async fn toggle(&mut self, dispatcher: &Dispatcher, journal: &Journal) {
        if let Some((stop, task)) = self.running.take() {
            stop.cancel();
            return task.await.unwrap().unwrap();
        }
        let (plan, monitor, stop) = (self.plan.clone(), self.monitor.clone(), CancellationToken::new());
        let (dispatcher, journal, stopped) = (dispatcher.clone(), journal.clone(), stop.clone());
        let task = tokio::spawn(async move { run(&plan, &dispatcher, &journal, &monitor, &stopped).await });
        self.running = Some((stop, task));
    }
}

#[tokio::test(flavor = "multi_thread", worker_threads = 2)]
async fn routes_that_come_and_go_publish_and_count_the_same_as_without_selectors() {
    let (runtime, mut modules) = (Runtime::new(None, &[]).unwrap(), Vec::new());
    for bundled in &Bundled::ALL[..2] {
        modules.push((bundled.name, runtime.clone().load(Origin::Bundled(*bundled)).await.unwrap()));
    }
    let (mut published, mut spared) = (0, 0);
    for seed in 0..6 {
        let (random, (journal, _dir)) = (&mut StdRng::seed_from_u64(seed), journal().await);
        let dispatcher = Dispatcher::start(&journal).unwrap();
        let (mut stages, mut events) = (Vec::new(), Vec::new());
        for number in 0..30 {
            let monitor = Monitor::new(StageKind::Route.named(&format!("r{number}")));
            stages.push(Stage { plan: plan(random, &modules).await, monitor, running: None });
        }
        for _ in 0..20 {
            events.extend(record(&journal, random).await);
            for stage in &mut stages {
                if random.random_bool(if stage.running.is_some() { 0.1 } else { 0.3 }) {
                    stage.toggle(&dispatcher, &journal).await;
                }
            }
        }
        for stage in stages.iter_mut().filter(|stage| stage.running.is_none()) {
            stage.toggle(&dispatcher, &journal).await;
        }
        for stage in &stages {
            let cursor = CursorId::on_events(&stage.monitor.stage);
            while journal.cursor(cursor).await.unwrap().seq < events.last().unwrap().seq {
                tokio::time::sleep(Duration::from_millis(5)).await;
            }
        }
        for stage in &mut stages {
            stage.toggle(&dispatcher, &journal).await;
            let entries =
                journal.entries_after(&stage.monitor.stage.name, Seq(0), 10_000).await.unwrap().items;
            let activity = stage.monitor.activity();
            let drafts = entries.into_iter().map(|entry| entry.body).collect();
            let results =
                Results { drafts, dropped: activity.dropped.unwrap(), unrouted: activity.unrouted.unwrap() };
            assert_eq!(
                results,
                by_asking_every_filter(&stage.monitor.stage.name, &stage.plan, &events).await,
                "seed {seed}"
            );
            published += results.drafts.len();
            spared += events
                .iter()
                .filter(|event| stage.plan.selectors.iter().any(|one| !one.selects(event)))
                .count();
        }
        assert!(journal.wrong_selectors().await.unwrap().is_empty());
    }
    assert!(published > 5000 && spared > 5000, "{published} {spared}");
}

#[test]
fn the_index_finds_exactly_the_routes_whose_selector_selects() {
    let random = &mut StdRng::seed_from_u64(1);
    let fields =
        [Field::Kind, Field::Tag, Field::Attribute("ward".into()), Field::Attribute("catchment".into())];
    let test = |random: &mut StdRng| Test {
        field: fields.choose(random).unwrap().clone(),
        any_of: some(random, 0..3, |random| Pattern::new(&glob(random))),
        or_absent: random.random_bool(0.2),
    };
    let selector =
        |random: &mut StdRng| Selector { clauses: some(random, 0..3, |random| some(random, 0..3, test)) };
    let selectors = some(random, 300..301, |random| Arc::new(selector(random)));
    let index = Index::new(selectors.iter().map(|selector| vec![selector.clone()]).collect());
    for event in some(random, 300..301, event) {
        let mut found = std::collections::BTreeSet::new();
        index.for_each_route(&event, |route| _ = found.insert(route));
        assert!(
            found.into_iter().eq((0..selectors.len()).filter(|route| selectors[*route].selects(&event))),
            "{event:?}"
        );
    }
}

#[tokio::test]
async fn routes_that_fill_each_commit_hold_up_neither_a_light_route_nor_each_other() {
    let ((journal, _dir), mut members) = (journal().await, Members::default());
    let with_note = |bytes| {
        let (kind, action, uuid) = ("Obs".into(), "CREATED".into(), "u".into());
        Event { kind, action, uuid, attributes: vec![("note".into(), "x".repeat(bytes))], ..Event::default() }
    };
    for _ in 0..4 {
        append(&journal, "emr", vec![with_note(700_000); 6]).await;
        append(&journal, "lab", vec![with_note(1)]).await;
    }
    for (number, source) in ["emr", "emr", "emr", "emr", "lab"].into_iter().enumerate() {
        let route = Route { sources: vec![source.into()], expose: vec!["note".into()], ..Route::default() };
        let monitor = Monitor::new(StageKind::Route.named(&format!("r{number}")));
        let run = RouteRun::load(&Plan::new(route.into(), Vec::new()), &journal, &monitor).await.unwrap();
        members.add(run, oneshot::channel().0);
    }
    while members.front() < Some(Seq(28)) {
        assert!(take_turn(&mut members).await);
        members.commit().await;
        let light = members.all.iter().find(|member| member.run.name() == "r4");
        // On a busy machine, a route may be sent away as slow.
        assert!(light.is_none_or(|light| Some(light.run.cursor) == members.front()));
    }
    assert!(members.cursors().all(|cursor| cursor >= Seq(7)), "{:?}", Vec::from_iter(members.cursors()));
}
