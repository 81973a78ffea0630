//! Keeps the events of one or more places, by OpenMRS's rule for addresses or by its locations.

use feedweir_plugin::{Event, Field, Filter, Result, Selector, Test, Verdict, export_filter};
use schemars::JsonSchema;
use serde::Deserialize;
use unicode_normalization::UnicodeNormalization;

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

const ADDRESSES: [&str; 2] = ["catchment", "previous-catchment"];
/// These attributes have a `|` before and after each name and uuid.
const LOCATIONS: [&str; 2] = ["locations", "previous-locations"];
/// A capture rule with `metadata = true` gives its events this attribute.
const SHARED: &str = "shared-metadata";

/// Keeps the events of one or more places, by OpenMRS's rule for addresses or by its locations.
#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
struct Catchment {
    /// It keeps the addresses that match one of these, such as "KE%Kisumu%*%*%*".
    pattern: Option<Patterns>,
    /// It keeps the events of these locations, by name or uuid.
    locations: Option<Locations>,
    /// These kinds pass with no place. By default they are OpenMRS's metadata.
    shared: Option<Vec<String>>,
    /// These kinds pass with no place: `shared`, or else the default.
    #[serde(skip)]
    shared_kinds: Vec<String>,
    /// This happens to an event of another kind that has no place.
    #[serde(default)]
    unplaced: Unplaced,
    /// If true, each entry gets its address as a tag.
    #[serde(default)]
    tag: bool,
}

#[derive(Deserialize, JsonSchema)]
#[serde(untagged, expecting = "`pattern` must be a string or a list of strings")]
enum Patterns {
    One(String),
    Many(Vec<String>),
}

#[derive(Deserialize, JsonSchema)]
#[serde(untagged, expecting = "`locations` must be a list of names or uuids, each in quotes")]
enum Locations {
    One(String),
    /// `--set` takes a name that is all digits for a number.
    Number(i64),
    Many(Vec<String>),
}

#[derive(Default, Deserialize, JsonSchema, PartialEq)]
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
        self.shared_kinds = self.shared.clone().unwrap_or_else(metadata);
        if let Some(Locations::Number(name)) = self.locations {
            self.locations = Some(Locations::One(name.to_string()));
        }
        let as_in_attribute = |name: &String| name.trim().replace('|', "%7C");
        self.locations = self
            .locations
            .as_ref()
            .map(|all| Locations::Many(all.all().iter().map(as_in_attribute).collect()));
        let is_empty = |all: &[String]| all.is_empty() || all.contains(&String::new());
        match (&self.pattern, &self.locations) {
            (None, None) if !self.tag => {
                Err("`pattern` is missing, such as \"KE%Kisumu%*%*%*\", and so is `locations`".into())
            }
            (Some(patterns), _) if is_empty(patterns.all()) => Err("`pattern` is empty".into()),
            (_, Some(locations)) if is_empty(locations.all()) => Err("`locations` is empty".into()),
            _ => Ok(()),
        }
    }

    fn evaluate(&self, event: &Event) -> Result<Verdict> {
        if self.pattern.is_some() || self.locations.is_some() {
            match self.is_own_address(event).max(self.is_own_location(event)) {
                Some(false) => return Ok(Verdict::drop("it is in another catchment")),
                None if self.unplaced == Unplaced::Drop && !self.is_shared(event) => {
                    return Ok(Verdict::drop("it has no catchment, and its kind is not shared"));
                }
                _ => {}
            }
        }
        // An OpenMRS child wants every tag to pass, so the previous catchment gets none.
        let tag = self.tag.then(|| event.attribute("catchment")).flatten();
        Ok(Verdict::Keep(tag.map(String::from).into_iter().collect()))
    }

    fn select(&self) -> Option<Selector> {
        let (mut own, mut unplaced) = (Vec::new(), Vec::new());
        if let Some(patterns) = &self.pattern {
            own.extend(ADDRESSES.map(|name| Test::attribute(name, patterns.all())));
            own.push(Test::new(Field::Tag, ["*<beanName>*"]));
            unplaced.extend(ADDRESSES);
        }
        if let Some(locations) = &self.locations {
            let patterns = || locations.all().iter().map(|name| format!("*|{name}|*"));
            own.extend(LOCATIONS.map(|name| Test::attribute(name, patterns())));
            unplaced.extend(LOCATIONS);
        }
        if own.is_empty() {
            return Some(Selector::everything());
        }
        own.extend(self.shared.is_none().then(|| Test::attribute(SHARED, ["true"])));
        let shared = (self.unplaced == Unplaced::Drop).then(|| Test::new(Field::Kind, &self.shared_kinds));
        let unplaced = unplaced.into_iter().map(|name| Test::absent(Field::attribute(name))).chain(shared);
        Some(own.into_iter().fold(Selector::when(unplaced), |selector, test| selector.or_when([test])))
    }
}

impl Catchment {
    /// Returns `None` if the event has no address, or the settings no pattern.
    fn is_own_address(&self, event: &Event) -> Option<bool> {
        let patterns = self.pattern.as_ref()?.all();
        let tagged: Vec<String> = event.tags.iter().filter_map(|tag| location_in(tag)).collect();
        let attributes = ADDRESSES.into_iter().filter_map(|name| event.attribute(name));
        let places = attributes.chain(tagged.iter().map(String::as_str));
        places.map(|place| patterns.iter().any(|pattern| matches(pattern, place))).max()
    }

    /// Returns `None` if the event has no locations, or the settings have none.
    fn is_own_location(&self, event: &Event) -> Option<bool> {
        let own = self.locations.as_ref()?.all();
        let labels =
            LOCATIONS.into_iter().filter_map(|name| event.attribute(name)).flat_map(|all| all.split('|'));
        labels.map(|label| own.iter().any(|own| same_but_for_case(own, label))).max()
    }

    fn is_shared(&self, event: &Event) -> bool {
        self.shared_kinds.iter().any(|kind| kind.eq_ignore_ascii_case(&event.kind))
            || self.shared.is_none() && event.attribute(SHARED) == Some("true")
    }
}

impl Locations {
    fn all(&self) -> &[String] {
        match self {
            Self::One(name) => std::slice::from_ref(name),
            Self::Number(_) => &[],
            Self::Many(names) => names,
        }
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

/// An accented letter is the same whether it is stored as one character or as two.
fn same_but_for_case(a: &str, b: &str) -> bool {
    if a.is_ascii() && b.is_ascii() {
        return a.eq_ignore_ascii_case(b);
    }
    a.nfd().flat_map(char::to_lowercase).eq(b.nfd().flat_map(char::to_lowercase))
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
feedweir_plugin::export_description!(Catchment);
