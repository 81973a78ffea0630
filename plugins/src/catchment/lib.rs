//! Keeps the events of one or more places, by OpenMRS's rule for addresses.

use feedweir_plugin::{Event, Field, Filter, Result, Selector, Test, Verdict, export_filter};
use serde::Deserialize;

/// OpenMRS's metadata, which belongs to no patient: its classes, and their default categories.
const METADATA: &[&str] = &[
    "Concept",
    "ConceptComplex",
    "ConceptNumeric",
    "Drug",
    "Form",
    "Location",
    "Privilege",
    "Program",
    "Provider",
    "User",
    "VisitType",
];

/// The filters whose tags hold an address.
const LOCATION_FILTERS: &[&str] = &["atomfeed.locationFeedFilterStrategy", "catchment"];

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
struct Catchment {
    pattern: Option<Patterns>,
    #[serde(default = "metadata")]
    shared: Vec<String>,
    #[serde(default)]
    unplaced: Unplaced,
    #[serde(default)]
    tag: bool,
}

#[derive(Deserialize)]
#[serde(untagged, expecting = "`pattern` must be a string or a list of strings")]
enum Patterns {
    One(String),
    Many(Vec<String>),
}

#[derive(Default, Deserialize, PartialEq)]
#[serde(rename_all = "lowercase")]
enum Unplaced {
    #[default]
    Drop,
    Keep,
}

fn metadata() -> Vec<String> {
    METADATA.iter().flat_map(|name| [format!("org.openmrs.{name}"), name.to_lowercase()]).collect()
}

impl Filter for Catchment {
    fn configure(&mut self) -> Result<()> {
        match &self.pattern {
            None if !self.tag => Err("`pattern` is missing, such as \"KE%Kisumu%*%*%*\"".into()),
            Some(patterns) if patterns.all().is_empty() || patterns.all().contains(&String::new()) => {
                Err("`pattern` is empty".into())
            }
            _ => Ok(()),
        }
    }

    fn evaluate(&self, event: &Event) -> Result<Verdict> {
        let current = event.attribute("catchment");
        if let Some(patterns) = &self.pattern {
            let tagged: Vec<String> = event.tags.iter().filter_map(|tag| location_in(tag)).collect();
            let attributes = current.into_iter().chain(event.attribute("previous-catchment"));
            let mut places = attributes.chain(tagged.iter().map(String::as_str)).peekable();
            if places.peek().is_none() {
                let shared = self.shared.iter().any(|kind| kind.eq_ignore_ascii_case(&event.kind));
                if !shared && self.unplaced == Unplaced::Drop {
                    return Ok(Verdict::drop("it has no catchment, and its kind is not shared"));
                }
            } else if !places.any(|place| patterns.all().iter().any(|pattern| matches(pattern, place))) {
                return Ok(Verdict::drop("it is in another catchment"));
            }
        }
        // An OpenMRS child wants every tag to pass, so the previous catchment gets none.
        Ok(Verdict::Keep(current.filter(|_| self.tag).map(String::from).into_iter().collect()))
    }

    fn select(&self) -> Option<Selector> {
        let Some(patterns) = &self.pattern else { return Some(Selector::everything()) };
        let places = ["catchment", "previous-catchment"];
        let [current, previous] = places.map(|name| Test::attribute(name, patterns.all()));
        let unplaced = places.map(|name| Test::absent(Field::attribute(name)));
        let shared = (self.unplaced == Unplaced::Drop).then(|| Test::new(Field::Kind, &self.shared));
        let selector = Selector::when([current]).or_when([previous]);
        let selector = selector.or_when([Test::new(Field::Tag, ["*<beanName>*"])]);
        Some(selector.or_when(unplaced.into_iter().chain(shared)))
    }
}

impl Patterns {
    fn all(&self) -> &[String] {
        match self {
            Self::One(pattern) => std::slice::from_ref(pattern),
            Self::Many(patterns) => patterns,
        }
    }
}

/// The same number of `%`-separated parts, each either `*` or equal but for case.
fn matches(pattern: &str, place: &str) -> bool {
    let mut parts = place.split('%');
    let same =
        |wanted: &str| parts.next().is_some_and(|part| wanted == "*" || same_but_for_case(wanted, part));
    pattern.split('%').all(same) && parts.next().is_none()
}

fn same_but_for_case(a: &str, b: &str) -> bool {
    a == b || a.chars().flat_map(char::to_lowercase).eq(b.chars().flat_map(char::to_lowercase))
}

/// The address in a tag of the form `<feedFilter><beanName>…</beanName><filter>…</filter>`.
fn location_in(tag: &str) -> Option<String> {
    let bean = tag.split_once("<beanName>")?.1.split_once("</beanName>")?.0;
    let place = tag.split_once("<filter>")?.1.split_once("</filter>")?.0;
    let entities = [("&lt;", "<"), ("&gt;", ">"), ("&quot;", "\""), ("&apos;", "'"), ("&amp;", "&")];
    let unescaped = || entities.iter().fold(place.to_owned(), |text, (from, to)| text.replace(from, to));
    LOCATION_FILTERS.contains(&bean).then(unescaped)
}

export_filter!(Catchment);
