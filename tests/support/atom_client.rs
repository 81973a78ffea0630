//! A client that behaves as ICT4H's does, and is as easily upset.

use std::collections::{HashMap, HashSet};

const ATOM: &str = "http://www.w3.org/2005/Atom";

#[derive(Clone, Debug, PartialEq)]
pub struct AtomEntry {
    /// Without the prefix that all of them have.
    pub id: String,
    pub title: String,
    pub terms: Vec<String>,
    pub content: String,
    pub published: jiff::Timestamp,
    pub subject: Option<String>,
}

#[derive(Debug)]
pub struct Page {
    pub links: HashMap<String, String>,
    pub entries: Vec<AtomEntry>,
    pub text: String,
}

pub struct AtomClient {
    pub url: String,
    token: String,
    http: reqwest::Client,
    /// The last entry read, and its page's `via`.
    pub marker: Option<(String, String)>,
    pub read: Vec<AtomEntry>,
}

impl AtomClient {
    pub fn new(url: String, token: &str) -> Self {
        let http = super::site::http().redirect(reqwest::redirect::Policy::none()).build().unwrap();
        Self { url, token: token.into(), http, marker: None, read: Vec::new() }
    }

    /// Only a server that cannot be reached is an error; all else is a broken promise.
    pub async fn page(&self, url: &str) -> reqwest::Result<Page> {
        let request = self.http.get(url).header("accept", "application/atom+xml");
        let reply = request.header("cookie", format!("feedweir_token={}", self.token)).send().await?;
        assert_eq!(reply.status(), 200, "{url}");
        Ok(Page::parse(reply.text().await?))
    }

    pub async fn poll(&mut self) -> reqwest::Result<()> {
        let mut page = self.page(self.marker.as_ref().map_or(&self.url, |(_, page)| page)).await?;
        if let Some((id, _)) = &self.marker {
            let last = page
                .entries
                .iter()
                .position(|entry| entry.id == *id)
                .expect("Last Read entry not found in feed.");
            page.entries.drain(..=last);
        }
        while let Some(previous) = page.links.get("prev-archive").filter(|_| self.marker.is_none()) {
            page = self.page(previous).await?;
        }
        loop {
            for entry in page.entries {
                self.marker = Some((entry.id.clone(), page.links["via"].clone()));
                self.read.push(entry);
            }
            match page.links.get("next-archive") {
                Some(next) => page = self.page(next).await?,
                None => return Ok(()),
            }
        }
    }

    /// All that it has read, once that is this many.
    pub async fn entries(&mut self, count: usize) -> Vec<AtomEntry> {
        super::eventually("Atom entries", async || {
            self.poll().await.unwrap();
            if self.read.len() >= count { Ok(()) } else { Err(format!("{} of {count}", self.read.len())) }
        })
        .await;
        assert_eq!(self.read.len(), count);
        self.read.clone()
    }
}

impl Page {
    pub fn parse(text: String) -> Self {
        assert!(text.is_ascii() && text.starts_with("<?xml "), "{text}");
        let document = roxmltree::Document::parse(&text).unwrap();
        let feed = document.root_element();
        let named = |name| feed.children().filter(move |node| node.has_tag_name((ATOM, name)));
        let link = |node: roxmltree::Node| {
            (node.attribute("rel").unwrap().to_owned(), node.attribute("href").unwrap().to_owned())
        };
        let links: HashMap<String, String> = named("link").map(link).collect();
        assert!(
            links.contains_key("self")
                && links.contains_key("via")
                && links.values().all(|href| href.starts_with("http"))
        );
        assert_eq!(named("updated").count(), 1);
        let entries: Vec<AtomEntry> = named("entry").map(read_entry).collect();
        assert_eq!(entries.iter().map(|entry| &entry.id).collect::<HashSet<_>>().len(), entries.len());
        Self { links, entries, text }
    }
}

fn read_entry(entry: roxmltree::Node) -> AtomEntry {
    let find = |name: (&str, &str)| entry.children().find(|node| node.has_tag_name(name));
    let text = |name| find((ATOM, name)).unwrap().text().unwrap_or_default().to_owned();
    assert_eq!(text("updated"), text("published"));
    assert_eq!(text("published").len(), "2026-01-01T00:00:00Z".len());
    AtomEntry {
        id: text("id").strip_prefix("tag:atomfeed.ict4h.org:").unwrap().to_owned(),
        title: text("title"),
        terms: entry.children().filter_map(|node| node.attribute("term")).map(String::from).collect(),
        content: text("content"),
        published: text("published").parse().unwrap(),
        subject: find(("urn:feedweir:atom:1", "subject")).map(|subject| {
            match subject.attribute("encoding") {
                Some("percent") => percent_encoding::percent_decode_str(subject.text().unwrap())
                    .decode_utf8()
                    .unwrap()
                    .into(),
                _ => subject.text().unwrap().to_owned(),
            }
        }),
    }
}

pub fn ids(entries: &[AtomEntry]) -> Vec<String> {
    entries.iter().map(|entry| entry.id.clone()).collect()
}
