//! Routes one event. It is a function of the event, the feed configuration and the plugins, and
//! does no I/O, so trying a plugin out is the same as running it.

use std::collections::HashMap;
use std::fmt::Display;
use std::sync::Arc;

use indexmap::IndexSet;

use super::plan::{Plan, automatic_builder_kind, simple_kind};
use super::publishable::publishable;
use crate::config::{FeedRule, Route};
use crate::model::text::cut;
use crate::model::{Draft, Event, Fault, Feed, Link, Role, RouteCounts, Tag, template};
use crate::plugins::{FilterVerdict, Plugin, Runner, Step};

#[derive(Clone, PartialEq)]
pub(crate) enum Outcome {
    /// The event's kind has no enabled feed.
    NoFeed,
    Dropped {
        filter: String,
        reason: Option<String>,
    },
    /// A selector has left the event out, so no plugin was asked. A [`Router`] never says this.
    LeftOut,
    /// The event is only for routes that have gained or lost its record, and this one has not.
    NoNews,
    Publish(Vec<Draft>),
    /// A plugin gave an error, or no answer.
    Failed(Fault),
    /// The plugins did their part, but the result may not go out.
    Unpublishable(String),
}

impl Outcome {
    /// Returns true if the outcome shows that the route's plugins can work.
    pub fn is_success(&self) -> bool {
        matches!(self, Self::Dropped { .. } | Self::NoNews | Self::Publish(_))
    }

    pub fn is_failure(&self) -> bool {
        matches!(self, Self::Failed(_) | Self::Unpublishable(_))
    }

    pub fn fault(&self) -> Option<Fault> {
        match self {
            Self::Failed(fault) => Some(fault.clone()),
            Self::Unpublishable(why) => Some(why.clone().into()),
            _ => None,
        }
    }

    pub fn goes_out(&self) -> bool {
        matches!(self, Self::Publish(drafts) if !drafts.is_empty())
    }

    /// Describes the outcome for people. Only published entries take more than one line.
    pub fn lines(&self) -> Vec<String> {
        let of_draft = |draft: &Draft| {
            let Draft { kind, action, uuid, title, category, .. } = draft;
            let head = format!("entry \"{title}\" in the feed \"{category}\": {kind} {action} {uuid}");
            std::iter::once(head).chain(draft.details().map(|line| format!("  {line}"))).collect::<Vec<_>>()
        };
        vec![match self {
            Self::NoFeed => "its kind has no enabled feed".into(),
            Self::LeftOut => "a filter's selector leaves it out".into(),
            Self::NoNews => {
                "it tells of a record that routes gain or lose, and is no news to this one".into()
            }
            Self::Dropped { filter, reason } => {
                let reason = reason.as_deref().unwrap_or("no reason given");
                format!("filter \"{filter}\" drops it: {}", cut(reason, 1000))
            }
            Self::Publish(drafts) if drafts.is_empty() => "its writer gives no entry".into(),
            Self::Publish(drafts) => return drafts.iter().flat_map(of_draft).collect(),
            Self::Failed(fault) => fault.sentence.clone(),
            Self::Unpublishable(why) => why.clone(),
        }]
    }
}

pub(crate) struct Router {
    route: Arc<Route>,
    filters: Vec<Runner>,
    builders: Vec<Runner>,
    writers: Vec<Runner>,
}

impl Router {
    /// `user` says in the log whom the plugins work for.
    pub fn new(plan: &Plan, user: impl Display) -> Self {
        Self::with(plan, |plugin| Runner::new(plugin, &user))
    }

    /// Makes a router that writes nothing to the log, and remembers what each plugin said.
    pub fn for_trial(plan: &Plan) -> Self {
        Self::with(plan, Runner::for_trial)
    }

    fn with(plan: &Plan, runner: impl Fn(Plugin) -> Runner) -> Self {
        let runners =
            |role| plan.plugins.iter().filter(|plugin| plugin.role == role).cloned().map(&runner).collect();
        let [filters, builders, writers] = [Role::Filter, Role::FeedBuilder, Role::FeedWriter].map(runners);
        Self { route: plan.route.clone(), filters, builders, writers }
    }

    pub fn runners(&self) -> impl Iterator<Item = &Runner> {
        self.filters.iter().chain(&self.builders).chain(&self.writers)
    }

    fn runners_mut(&mut self) -> impl Iterator<Item = &mut Runner> {
        self.filters.iter_mut().chain(&mut self.builders).chain(&mut self.writers)
    }

    pub(super) fn has_same_modules(&self, other: &Self) -> bool {
        self.runners()
            .map(|own| &own.plugin().module)
            .eq(other.runners().map(|others| &others.plugin().module))
    }

    pub fn take_steps(&mut self) -> Vec<Step> {
        self.runners_mut().filter_map(Runner::take_step).collect()
    }

    pub(super) fn count_usage(&mut self, counts: &mut RouteCounts) {
        let usage = self.runners_mut().map(|runner| (runner.plugin().name.clone(), runner.take_usage()));
        counts.plugins.extend(usage);
    }

    pub(super) fn has_feed_for(&self, event: &Event) -> bool {
        feed_rule(&self.route, event).is_some()
    }

    /// Asks only the filter at this place. It returns `None` if that fails.
    pub(super) async fn is_kept_by(&mut self, filter: usize, event: &Event) -> Option<bool> {
        Some(matches!(self.filters[filter].evaluate(event).await.ok()?, FilterVerdict::Keep(_)))
    }

    /// Asks the filters alone, whether or not the event's kind has a feed.
    pub async fn keeps(&mut self, event: &Event) -> Result<bool, String> {
        for filter in &mut self.filters {
            if matches!(filter.evaluate(event).await?, FilterVerdict::Drop(_)) {
                return Ok(false);
            }
        }
        Ok(true)
    }

    /// Says of each filter whether it keeps the event.
    pub async fn verdicts(&mut self, event: &Event) -> Result<Vec<bool>, String> {
        let mut verdicts = Vec::with_capacity(self.filters.len());
        for filter in &mut self.filters {
            verdicts.push(matches!(filter.evaluate(event).await?, FilterVerdict::Keep(_)));
        }
        Ok(verdicts)
    }

    pub async fn route(&mut self, event: &Event) -> Outcome {
        self.try_route(event, true).await.unwrap_or_else(Outcome::Failed)
    }

    /// Routes a deletion that the route is owed, and so asks no filter.
    pub(super) async fn route_unfiltered(&mut self, event: &Event) -> Outcome {
        self.try_route(event, false).await.unwrap_or_else(Outcome::Failed)
    }

    /// Also returns what each plugin said.
    pub(super) async fn route_watched(&mut self, event: &Event) -> (Outcome, Vec<Step>) {
        self.runners_mut().for_each(|runner| runner.watch(true));
        let routed = (self.route(event).await, self.take_steps());
        self.runners_mut().for_each(|runner| runner.watch(false));
        routed
    }

    /// Drafts the entry that an event would have if no plugin added to it.
    pub fn plain_draft(&self, event: &Event, feed: &Feed) -> Draft {
        draft(&self.route, event, feed, built_in_links(event, feed), own_tags(event))
    }

    async fn try_route(&mut self, event: &Event, asks_filters: bool) -> Result<Outcome, Fault> {
        let has_variants = asks_filters && !event.unless.is_empty() && self.has_feed_for(event);
        for variant in event.unless.iter().filter(|_| has_variants) {
            if Box::pin(self.keeps(&event.as_in(variant))).await? {
                return Ok(Outcome::NoNews);
            }
            self.take_steps();
        }
        let Some(rule) = feed_rule(&self.route, event) else { return Ok(Outcome::NoFeed) };
        let feed = &rule.feed;

        let mut tags = own_tags(event);
        for filter in self.filters.iter_mut().filter(|_| asks_filters) {
            let verdict = filter.evaluate(event).await?;
            let Plugin { name, settings, .. } = filter.plugin();
            match verdict {
                FilterVerdict::Drop(reason) => {
                    let reason = reason.map(|reason| settings.redact(&reason));
                    return Ok(Outcome::Dropped { filter: name.clone(), reason });
                }
                FilterVerdict::Keep(more) => {
                    let more = more.into_iter().filter(|tag| !tag.is_empty());
                    tags.extend(more.map(|value| Tag { value, filter: Some(name.clone()) }));
                }
            }
        }

        let builder = match self.route.builder_of(rule) {
            Some(builder) => Some(named(&mut self.builders, &builder.name)?),
            None => {
                let kind = Some(simple_kind(&event.kind));
                self.builders.iter_mut().find(|runner| automatic_builder_kind(&runner.plugin().name) == kind)
            }
        };
        let (links, builder) = match builder {
            Some(builder) => (builder.links(event, feed).await?, Some(builder.plugin())),
            None => (built_in_links(event, feed), None),
        };

        let draft = draft(&self.route, event, feed, links, tags);
        let (drafts, writer) = match self.route.writer_of(rule) {
            Some(writer) => {
                let writer = named(&mut self.writers, &writer.name)?;
                let mut drafts = writer.write(event, feed, &draft).await?;
                restore_filters(&mut drafts, &draft.tags);
                (drafts, Some(writer.plugin()))
            }
            None => (vec![draft], None),
        };

        Ok(match publishable(&drafts, event.content.as_deref()) {
            Ok(()) => Outcome::Publish(drafts),
            Err(why) => {
                let by = writer.map(|writer| format!(" as {writer} wrote it")).unwrap_or_default();
                let taggers: IndexSet<&String> =
                    drafts.iter().flat_map(|draft| &draft.tags).flat_map(|tag| &tag.filter).collect();
                let tags = taggers.into_iter().map(|filter| format!("; filter \"{filter}\" gave it tags"));
                let others: String =
                    tags.chain(builder.map(|builder| format!("; {builder} built its links"))).collect();
                Outcome::Unpublishable(format!("{event} cannot be published{by}: {why}{others}"))
            }
        })
    }
}

fn own_tags(event: &Event) -> Vec<Tag> {
    event.tags.iter().map(|tag| Tag { value: tag.clone(), filter: None }).collect()
}

fn draft(route: &Route, event: &Event, feed: &Feed, links: Vec<Link>, tags: Vec<Tag>) -> Draft {
    let exposed = event.attributes.iter().filter(|(name, _)| route.exposes(name));
    let content =
        event.from_feed.as_ref().and_then(|from| from.content.clone()).filter(|_| links == event.links);
    let content = content.or_else(|| event.content.clone());
    Draft {
        kind: event.kind.clone(),
        action: event.action.clone(),
        uuid: event.uuid.clone(),
        title: feed.title_for(event).into(),
        category: feed.category_for(event).into(),
        links,
        tags,
        attributes: exposed.cloned().collect(),
        content,
    }
}

pub(crate) fn feed_rule<'a>(route: &'a Route, event: &Event) -> Option<&'a FeedRule> {
    if event.from_feed.is_some() { route.feeds.of_category(&event.kind) } else { route.feeds.of(&event.kind) }
}

fn named<'a>(runners: &'a mut [Runner], name: &str) -> Result<&'a mut Runner, String> {
    let runner = runners.iter_mut().find(|runner| runner.plugin().name == name);
    runner.ok_or_else(|| format!("plugin \"{name}\" is not loaded"))
}

fn built_in_links(event: &Event, feed: &Feed) -> Vec<Link> {
    if feed.link_templates.is_empty() {
        return event.links.clone();
    }
    let href = |link: &Link| template::fill(&link.href, |name| event.value(name));
    feed.link_templates.iter().map(|link| Link { name: link.name.clone(), href: href(link) }).collect()
}

/// A writer sees tags as plain text. Each tag that it passes on gets its filter's name back.
fn restore_filters(drafts: &mut [Draft], given: &[Tag]) {
    let by_value: HashMap<&str, &Tag> = given.iter().map(|tag| (tag.value.as_str(), tag)).collect();
    for draft in drafts {
        if draft.tags.iter().map(|tag| &tag.value).eq(given.iter().map(|tag| &tag.value)) {
            // Two filters may have given the same value, which only the order tells apart.
            draft.tags = given.to_vec();
        } else {
            for tag in &mut draft.tags {
                tag.filter = by_value.get(tag.value.as_str()).and_then(|given| given.filter.clone());
            }
        }
    }
}
