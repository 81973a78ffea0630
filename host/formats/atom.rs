//! Writes an Atom page, laid out line for line as ICT4H's server does. Operators' scripts match the
//! page as text, which is why no XML writer is used.

use std::borrow::Cow;
use std::fmt;

use indexmap::IndexSet;
use jiff::{SignedDuration, Timestamp};

use super::json::Links;
use super::xml::{Escaped, fits_cdata, illegal_char, json_for_cdata};
use crate::config::Dialect;
use crate::model::{Draft, Entry, FeedEpoch, Tag, template};

pub(crate) const ID_PREFIX: &str = "tag:atomfeed.ict4h.org:";
/// A child that cannot find its marker says in this header which epoch it knows and which entry, with a space between.
pub(crate) const MARKER_HEADER: &str = "feedweir-marker";
pub(crate) const NAMESPACE: &str = "urn:feedweir:atom:1";
pub(crate) const FEED_FILTER: &str = r#"<?xml version="1.0" encoding="UTF-8" standalone="yes"?><feedFilter>"#;

/// CommCare skips an entry that is not later than its last poll, and an entry becomes visible a
/// little after it is stamped.
const BAHMNI_LEAD: SignedDuration = SignedDuration::from_secs(10);

pub(crate) struct AtomPage<'a> {
    pub dialect: Dialect,
    pub title: &'a str,
    /// Links start with this URL of the feed, which ends before the slash that precedes the page.
    pub base: &'a str,
    /// The `self` link ends in this segment, the last one of the URL that was requested.
    pub asked: &'a str,
    pub number: i64,
    pub has_previous: bool,
    pub has_next: bool,
    pub with_subjects: bool,
    pub entries: &'a [(Entry, Timestamp)],
    pub epochs: &'a [FeedEpoch],
}

macro_rules! line {
    ($f:expr, $($text:tt)*) => {{
        write!($f, $($text)*)?;
        $f.write_str("\r\n")?;
    }};
}

impl fmt::Display for AtomPage<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let Self { number, entries, .. } = *self;
        line!(f, r#"<?xml version="1.0" encoding="UTF-8"?>"#);
        line!(f, r#"<feed xmlns="http://www.w3.org/2005/Atom">"#);
        line!(f, "  <title>{}</title>", Escaped(self.title));
        let links = [
            Some(("self", self.asked.to_owned())),
            Some(("via", number.to_string())),
            self.has_next.then(|| ("next-archive", (number + 1).to_string())),
            self.has_previous.then(|| ("prev-archive", (number - 1).to_string())),
        ];
        for (rel, page) in links.into_iter().flatten() {
            let (base, page) = (Escaped(self.base), Escaped(&page));
            line!(f, r#"  <link rel="{rel}" type="application/atom+xml" href="{base}/{page}" />"#);
        }
        line!(f, "  <author>\r\n    <name>feedweir</name>\r\n  </author>");
        let prefix = match self.dialect {
            Dialect::Sync => "a2ad93fd-8a7f-405f-bbc1-da4535e6d05c",
            Dialect::Bahmni => "bec795b1-3d17-451d-b43e-a094019f6984",
        };
        line!(f, "  <id>{prefix}+{number}</id>");
        line!(f, "  <generator>feedweir</generator>");
        for FeedEpoch { number, page, entries } in self.epochs {
            let page = page.map(|page| format!(r#" page="{page}""#)).unwrap_or_default();
            let entries = entries.map(|count| format!(r#" entries="{count}""#)).unwrap_or_default();
            line!(f, r#"  <epoch xmlns="{NAMESPACE}" number="{number}"{page}{entries} />"#);
        }
        let updated = entries.iter().map(|(entry, published)| self.time(entry, *published)).max();
        line!(f, "  <updated>{:.0}</updated>", updated.unwrap_or_else(Timestamp::now));
        let (mut last_time, mut time_text) = (None, String::new());
        for (entry, published) in entries {
            let time = self.time(entry, *published);
            if last_time != Some(time) {
                // Times have whole seconds: the ICT4H client misreads longer fractions by minutes or days.
                (last_time, time_text) = (Some(time), format!("{time:.0}"));
            }
            self.entry(f, entry, &time_text)?;
        }
        line!(f, "</feed>");
        Ok(())
    }
}

impl AtomPage<'_> {
    fn entry(&self, f: &mut fmt::Formatter<'_>, entry: &Entry, time: &str) -> fmt::Result {
        line!(f, "  <entry>");
        line!(f, "    <title>{}</title>", Escaped(&entry.body.title));
        for term in self.terms(&entry.body) {
            line!(f, r#"    <category term="{}" />"#, Escaped(&term));
        }
        match &entry.original {
            Some(original) => line!(f, "    <id>{ID_PREFIX}{}</id>", Escaped(&original.id)),
            None => line!(f, "    <id>{ID_PREFIX}{}</id>", entry.id),
        }
        line!(f, "    <updated>{time}</updated>");
        line!(f, "    <published>{time}</published>");
        let content = self.content(&entry.body)?;
        if fits_cdata(&content) {
            line!(f, r#"    <content type="application/vnd.atomfeed+xml"><![CDATA[{content}]]></content>"#);
        } else {
            line!(f, r#"    <content type="text">{}</content>"#, Escaped(&content));
        }
        match entry.subject.as_deref().filter(|_| self.with_subjects) {
            Some(subject) if illegal_char(subject).is_some() => {
                let encoded = template::encode(subject);
                line!(f, r#"    <subject xmlns="{NAMESPACE}" encoding="percent">{encoded}</subject>"#);
            }
            Some(subject) => line!(f, r#"    <subject xmlns="{NAMESPACE}">{}</subject>"#, Escaped(subject)),
            None => {}
        }
        line!(f, "  </entry>");
        Ok(())
    }

    /// The category comes first, since Sync takes it from the first term that is no action and no filter.
    fn terms<'d>(&self, draft: &'d Draft) -> IndexSet<Cow<'d, str>> {
        match self.dialect {
            Dialect::Bahmni => IndexSet::from([draft.category.as_str().into()]),
            Dialect::Sync => {
                let tags = draft.tags.iter().map(tag_term);
                [plain_term(&draft.category), plain_term(&draft.action)].into_iter().chain(tags).collect()
            }
        }
    }

    fn content<'d>(&self, draft: &'d Draft) -> Result<Cow<'d, str>, fmt::Error> {
        Ok(match (&draft.content, self.dialect) {
            // Only a tombstone's id and a content column can hold such a character: neither is ever parked.
            (Some(content), _) if illegal_char(content).is_some() => template::encode(content).into(),
            (Some(content), _) => content.into(),
            (None, Dialect::Bahmni) => draft.links.first().map_or("", |link| &link.href).into(),
            (None, Dialect::Sync) => {
                json_for_cdata(serde_json::to_string(&Links(&draft.links)).map_err(|_| fmt::Error)?).into()
            }
        })
    }

    fn time(&self, entry: &Entry, journalled: Timestamp) -> Timestamp {
        let lead = if self.dialect == Dialect::Bahmni { BAHMNI_LEAD } else { SignedDuration::ZERO };
        let original = entry.original.as_ref().and_then(|original| original.published);
        original.unwrap_or_else(|| journalled.saturating_add(lead).unwrap_or(journalled))
    }
}

fn tag_term(tag: &Tag) -> Cow<'_, str> {
    match &tag.filter {
        _ if tag.value.starts_with(FEED_FILTER) && !tag.value.contains(['\r', '\n']) => {
            tag.value.as_str().into()
        }
        None => plain_term(&tag.value),
        Some(filter) => {
            // Like OpenMRS, this escapes only what would be markup.
            let value = tag.value.replace('&', "&amp;").replace('<', "&lt;").replace('>', "&gt;");
            let value = value.replace('\n', "&#10;").replace('\r', "&#13;");
            let name = Escaped(filter);
            format!("{FEED_FILTER}<beanName>{name}</beanName><filter>{value}</filter></feedFilter>").into()
        }
    }
}

/// Sync cannot read a term that holds `=` or a line break.
fn plain_term(term: &str) -> Cow<'_, str> {
    if term.contains(['=', '\r', '\n']) {
        term.replace('=', "%3D").replace('\r', "%0D").replace('\n', "%0A").into()
    } else {
        term.into()
    }
}
