//! Lists what needs attention. What is the same for many is said once.

use indexmap::IndexMap;
use maud::{Markup, html};

use crate::http::console::kit::fields::link;
use crate::http::console::kit::markup::{few, lines, number, paged};
use crate::http::console::kit::page::{Page, ROWS, Visit};
use crate::inspect::Limits;
use crate::model::status::{StageStatus, Status};
use crate::model::text::{count, first_few, roughly, without_name};
use crate::model::{StageKind, State, hash};

/// A stage that is this far behind needs a look, even if it runs.
const LATE_SECONDS: f64 = 60.0;
/// So many that have the same trouble still get a line each.
const MOST_UNFOLDED: usize = 2;
const MOST_ON_OVERVIEW: usize = 30;
const MOST_NAMED: usize = 100;

/// The most urgent comes first.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Hash, strum::IntoStaticStr)]
enum Sort {
    Stopped,
    Parked,
    Silent,
    Behind,
    Warning,
}

pub(super) struct Trouble {
    sort: Sort,
    kind: &'static str,
    /// Each of those that have it comes with the page that helps.
    names: Vec<(String, String)>,
    text: String,
    /// The overview knows the line by this while its figures change.
    key: i64,
}

#[derive(Default)]
struct Found(IndexMap<(Sort, &'static str, String), Vec<Single>>);

struct Single {
    name: String,
    to: String,
    text: String,
    items: u64,
}

impl Found {
    fn add(&mut self, sort: Sort, kind: &'static str, name: &str, text: String, items: u64) {
        let to = match (sort, kind) {
            (Sort::Parked, "journal") => "parked.html".into(),
            (Sort::Parked, _) => link("parked.html", &[("stage", kind), ("name", name)]),
            (_, "route" | "site") => link(&format!("{kind}.html"), &[("name", name)]),
            (_, "plugin") => link("plugins.html", &[("name", name)]),
            (_, "source" | "sink" | "reader" | "sync") => link("./", &[("find", &format!("{kind} {name}"))]),
            (Sort::Stopped, "config") => "history.html".into(),
            (_, "sites") => "sites.html".into(),
            _ => "attention.html".into(),
        };
        let general = if matches!(sort, Sort::Stopped | Sort::Warning) {
            without_name(&text, name)
        } else {
            String::new()
        };
        self.0.entry((sort, kind, general)).or_default().push(Single { name: name.into(), to, text, items });
    }

    fn add_texts<'a>(
        &mut self,
        sort: Sort,
        kind: &'static str,
        name: &str,
        texts: impl IntoIterator<Item = &'a String>,
    ) {
        texts.into_iter().for_each(|text| self.add(sort, kind, name, text.clone(), 0));
    }

    fn add_stage(&mut self, kind: &'static str, name: &str, stage: &StageStatus) {
        let (own, parked) = (&stage.activity, stage.parked.unwrap_or_default());
        if matches!(own.state, State::Paused | State::Retrying) || own.error.is_some() {
            let reason = own.error.iter().map(|error| format!(": {error}")).collect::<String>();
            self.add(Sort::Stopped, kind, name, format!("{}{reason}", own.state), 0);
        } else if let Some(age) = stage.lag_seconds.filter(|age| *age > LATE_SECONDS) {
            self.add(Sort::Behind, kind, name, format!("is {} behind", roughly(age)), 0);
        }
        if parked > 0 {
            self.add(Sort::Parked, kind, name, count(parked, "parked item", "parked items"), parked);
        }
        self.add_texts(Sort::Warning, kind, name, &own.warning);
    }
}

pub(super) fn find(status: &Status) -> Vec<Trouble> {
    let (Status { config, journal, .. }, mut found, limits) = (status, Found::default(), Limits::default());
    let refusal = config
        .error
        .as_ref()
        .map(|error| format!("is refused, and the last good one stays in force: {error}"));
    found.add_texts(Sort::Stopped, "config", "", &refusal);
    found.add_texts(Sort::Stopped, "sites", "", &config.of_missing_sites());
    found.add_texts(
        Sort::Warning,
        "config",
        "",
        &Some(config.warnings.join("\n")).filter(|all| !all.is_empty()),
    );
    found.add_stage(
        "journal",
        "",
        &StageStatus { activity: journal.activity.clone(), ..StageStatus::default() },
    );
    found.add_texts(Sort::Parked, "journal", "", &status.of_orphans());
    found.add_texts(Sort::Stopped, "backup", "", status.backup.iter().flat_map(|backup| &backup.error));
    status
        .nodes
        .iter()
        .flatten()
        .for_each(|(name, node)| found.add_texts(Sort::Stopped, "node", name, &node.error));
    status
        .plugins
        .iter()
        .for_each(|(name, plugin)| found.add_texts(Sort::Stopped, "plugin", name, &plugin.error));
    status.all_stages().for_each(|(kind, name, stage)| found.add_stage(kind.as_str(), name, stage));
    for (name, client) in &status.clients {
        let silence =
            limits.is_silent(client).then(|| format!("is silent. Its last visit: {}", client.last_visit()));
        match silence {
            Some(silence) => found.add(Sort::Silent, client.kind(), name, silence, 0),
            None => found.add_texts(Sort::Behind, client.kind(), name, &limits.is_behind(client)),
        }
        found.add_texts(Sort::Warning, client.kind(), name, &client.warning);
    }
    let mut troubles = Vec::from_iter(
        found.0.into_iter().flat_map(|((sort, kind, general), all)| fold(sort, kind, &general, all)),
    );
    troubles.sort_by_key(|trouble| trouble.sort);
    troubles
}

fn fold(sort: Sort, kind: &'static str, general: &str, all: Vec<Single>) -> Vec<Trouble> {
    let key =
        |name: &str| hash(&[sort.into(), kind, name, &general.replace(|c: char| c.is_ascii_digit(), "")]);
    if all.len() <= MOST_UNFOLDED {
        return all
            .into_iter()
            .map(|Single { name, to, text, .. }| Trouble {
                sort,
                kind,
                key: key(&name),
                names: vec![(name, to)],
                text,
            })
            .collect();
    }
    let text = match sort {
        Sort::Parked => count(all.iter().map(|own| own.items).sum::<u64>(), "parked item", "parked items"),
        Sort::Silent => "are silent".into(),
        Sort::Behind => "are behind".into(),
        Sort::Stopped | Sort::Warning => general.into(),
    };
    vec![Trouble {
        sort,
        kind,
        key: key(""),
        names: all.into_iter().map(|own| (own.name, own.to)).collect(),
        text,
    }]
}

impl Trouble {
    fn heading(&self) -> String {
        match &self.names[..] {
            [(name, _)] => lines(format!("{} {name}", self.kind).trim_end()),
            all => format!("{} {}s", number(all.len() as u64), self.kind),
        }
    }

    /// Gives the page on which to act or, if the overview would cut the text short, the one that has it whole.
    fn to(&self) -> String {
        match (&self.names[..], self.sort) {
            ([(_, to)], _) if !to.starts_with("./") => to.clone(),
            (_, Sort::Parked) => {
                link("parked.html", &[("stage", StageKind::parse(self.kind).map_or("", StageKind::as_str))])
            }
            (_, Sort::Silent | Sort::Behind) if self.kind == "site" => "sites.html".into(),
            _ => "attention.html".into(),
        }
    }
}

/// Each line has the same height, in a box whose own never changes.
pub(super) fn brief_list(troubles: &[Trouble]) -> Markup {
    html! {
        div.troubles tabindex="0" role="group" aria-labelledby="troubles" {
            ul data-list="slots" {
                @for trouble in troubles.iter().take(MOST_ON_OVERVIEW) {
                    li.note.bad[trouble.sort == Sort::Stopped].warn[trouble.sort != Sort::Stopped] data-key=(trouble.key) {
                        a href=(trouble.to()) {
                            strong { (trouble.heading()) } " " (lines(&trouble.text))
                            @if trouble.names.len() > 1 { " (" (lines(&first_few(trouble.names.iter().map(|(name, _)| name), 3))) ")" }
                        }
                    }
                }
            }
        }
    }
}

pub(crate) async fn show(mut visit: Visit) -> Page {
    let troubles = find(&visit.app.supervisor.status_anyhow().await);
    let (troubles, pager) = paged(&mut visit, troubles, ROWS as usize);
    let body = html! {
        @if troubles.is_empty() { p.note.good { "Nothing is stuck." } }
        @for trouble in &troubles {
            div.note.bad[trouble.sort == Sort::Stopped].warn[trouble.sort != Sort::Stopped] {
                @match &trouble.names[..] {
                    [(_, to)] => { a href=(to) { strong { (trouble.heading()) } } " " (lines(&trouble.text)) }
                    all => {
                        strong { (trouble.heading()) } " " (lines(&trouble.text))
                        p { (few(all.iter().map(|(name, to)| html! { a href=(to) { (lines(name)) } }), MOST_NAMED)) }
                    }
                }
            }
        }
        (pager)
    };
    visit.render("Overview", "Needs attention", body)
}
