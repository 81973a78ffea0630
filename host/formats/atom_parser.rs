//! Reads another server's Atom page.

use anyhow::{Context, Result, bail, ensure};
use jiff::Timestamp;
use percent_encoding::percent_decode_str;
use quick_xml::events::{BytesRef, BytesStart, Event};
use quick_xml::name::{Namespace, ResolveResult};
use quick_xml::{NsReader, XmlVersion};

use super::atom::NAMESPACE;
use crate::model::FeedEpoch;
use crate::model::limits::PAGE_DEPTH;

const ATOM: &str = "http://www.w3.org/2005/Atom";
const NO_FEED: &str = "it is not an Atom feed, but perhaps a login page: check `url` and `auth`";

#[derive(Default)]
pub(crate) struct ParsedPage {
    pub via: Option<String>,
    pub previous: Option<String>,
    pub next: Option<String>,
    pub entries: Vec<PageEntry>,
    pub epochs: Vec<FeedEpoch>,
}

#[derive(Clone, Default)]
pub(crate) struct PageEntry {
    pub id: String,
    pub title: String,
    pub terms: Vec<String>,
    pub content: String,
    pub time: Option<Timestamp>,
    pub subject: Option<String>,
}

/// An element is classified by its name and its parent.
#[derive(Clone, Copy, PartialEq)]
enum Element {
    Feed,
    Entry,
    Id,
    Title,
    Content,
    Time,
    Subject { is_encoded: bool },
    Other,
}

impl ParsedPage {
    /// An error is a sentence about the page, and quotes none of its entries.
    pub fn parse(body: &[u8]) -> Result<Self> {
        let mut reader = NsReader::from_str(str::from_utf8(body).context("it is not UTF-8")?);
        reader.config_mut().expand_empty_elements = true;
        let (mut page, mut open, mut text) = (Self::default(), Vec::new(), String::new());
        loop {
            let context = if open.is_empty() { NO_FEED } else { "it is cut off, or not well-formed XML" };
            match reader.read_resolved_event().context(context)? {
                (namespace, Event::Start(start)) => {
                    let depth = open.len();
                    ensure!(depth < PAGE_DEPTH, "it is nested deeper than the limit of {PAGE_DEPTH} levels");
                    if depth < 3 {
                        text.clear();
                    }
                    open.push(page.begin(open.last().copied(), &namespace, &start)?);
                }
                (_, Event::End(_)) => match open.pop() {
                    Some(Element::Feed) | None => return Ok(page),
                    Some(element) => page.end(element, &text)?,
                },
                (_, Event::Text(more)) => text.push_str(&more.xml10_content()),
                (_, Event::CData(more)) => text.push_str(&more.xml10_content()),
                (_, Event::GeneralRef(reference)) => push_reference(&mut text, &reference)?,
                (_, Event::DocType(doctype)) if doctype.xml10_content().contains('[') => {
                    bail!("it has a DOCTYPE that may declare entities, and those are not expanded")
                }
                (_, Event::Eof) => bail!(context),
                _ => {}
            }
        }
    }

    fn begin(
        &mut self,
        parent: Option<Element>,
        namespace: &ResolveResult<'_>,
        start: &BytesStart<'_>,
    ) -> Result<Element> {
        let attribute = |name| -> Result<Option<String>> {
            let read = || -> Result<_> {
                let Some(found) = start.try_get_attribute(name)? else { return Ok(None) };
                Ok(Some(found.normalized_value(XmlVersion::Implicit1_0)?.into_owned()))
            };
            read().context("it is not well-formed XML")
        };
        let namespace =
            if let ResolveResult::Bound(Namespace(namespace)) = namespace { *namespace } else { "" };
        Ok(match (parent, namespace, start.local_name().into_inner()) {
            (None, ATOM, "feed") => Element::Feed,
            (None, ..) => bail!(NO_FEED),
            (Some(Element::Feed), ATOM, "entry") => {
                self.entries.push(PageEntry::default());
                Element::Entry
            }
            (Some(Element::Feed), ATOM, "link") => {
                match attribute("rel")?.as_deref() {
                    Some("via") => self.via = attribute("href")?,
                    Some("prev-archive") => self.previous = attribute("href")?,
                    Some("next-archive") => self.next = attribute("href")?,
                    _ => {}
                }
                Element::Other
            }
            (Some(Element::Feed), NAMESPACE, "epoch") => {
                let unreadable = "it has an epoch that cannot be read";
                self.epochs.push(FeedEpoch {
                    number: attribute("number")?.context(unreadable)?.parse().context(unreadable)?,
                    page: attribute("page")?.map(|page| page.parse()).transpose().context(unreadable)?,
                    entries: attribute("entries")?
                        .map(|count| count.parse())
                        .transpose()
                        .context(unreadable)?,
                });
                Element::Other
            }
            (Some(Element::Entry), ATOM, "category") => {
                if let (Some(term), Some(entry)) = (attribute("term")?, self.entries.last_mut()) {
                    entry.terms.push(term);
                }
                Element::Other
            }
            (Some(Element::Entry), ATOM, "id") => Element::Id,
            (Some(Element::Entry), ATOM, "title") => Element::Title,
            (Some(Element::Entry), ATOM, "content") => Element::Content,
            (Some(Element::Entry), ATOM, "updated" | "published") => Element::Time,
            (Some(Element::Entry), NAMESPACE, "subject") => {
                Element::Subject { is_encoded: attribute("encoding")?.is_some() }
            }
            _ => Element::Other,
        })
    }

    fn end(&mut self, element: Element, text: &str) -> Result<()> {
        let Some(entry) = self.entries.last_mut() else { return Ok(()) };
        match element {
            Element::Id => entry.id = text.trim().into(),
            Element::Title => entry.title = text.trim().into(),
            Element::Time => entry.time = entry.time.or(text.trim().parse().ok()),
            Element::Subject { is_encoded: true } => {
                entry.subject = Some(percent_decode_str(text).decode_utf8_lossy().into())
            }
            Element::Subject { .. } => entry.subject = Some(text.into()),
            Element::Content if entry.content.is_empty() => {
                // Some servers escape the markers of the CDATA section along with its text.
                let bare = text.trim().strip_prefix("<![CDATA[").and_then(|text| text.strip_suffix("]]>"));
                entry.content = bare.unwrap_or(text.trim()).into();
            }
            Element::Entry => {
                ensure!(!entry.id.is_empty(), "it has an entry with no id, which no marker can name")
            }
            _ => {}
        }
        Ok(())
    }
}

fn push_reference(text: &mut String, reference: &BytesRef<'_>) -> Result<()> {
    match reference.resolve_char_ref().context("it is not well-formed XML")? {
        Some(c) => text.push(c),
        None => {
            let known = quick_xml::escape::resolve_xml_entity(&reference.xml10_content());
            text.push_str(known.context("it uses an entity of its own, and those are not expanded")?);
        }
    }
    Ok(())
}
