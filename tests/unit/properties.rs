//! Seeded property tests of templates, escaping and paging.

use std::collections::BTreeMap;

use jiff::Timestamp;
use percent_encoding::percent_decode_str;
use proptest::collection::vec;
use proptest::prelude::*;

use super::publishable;
use crate::config::Dialect;
use crate::formats::atom::AtomPage;
use crate::journal::Journal;
use crate::model::{Draft, Entry, Event, Link, Seq, Tag, template};
use crate::test_support::seeded;

/// Mostly the pieces that break markup and links.
fn text() -> impl Strategy<Value = String> {
    let pieces = [
        "]]>",
        "<![CDATA[",
        "&",
        "&amp;",
        "<",
        ">",
        "\"",
        "\\",
        "../",
        ".",
        "%s",
        "%2",
        "{a}",
        "?",
        "#",
        " ",
        "\t",
        "न",
        "😀",
    ];
    let piece = prop_oneof![
        40 => prop::sample::select(pieces.to_vec()).prop_map(String::from),
        30 => "[a-z]{1,3}",
        1 => any::<char>().prop_map(String::from),
    ];
    vec(piece, 1..5).prop_map(|pieces| pieces.concat())
}

proptest! {
    #![proptest_config(seeded(1000))]

    #[test]
    fn a_value_stays_in_its_place_in_a_link(uuid in text(), other in text()) {
        let value_of = |name: &str| Some(if name == "uuid" { uuid.as_str() } else { other.as_str() });
        let link = template::fill("/a/{uuid}/%s/z?q={other}&r=1", value_of);
        if [&uuid, &other].iter().any(|value| matches!(value.as_str(), "." | "..")) {
            prop_assert!(template::placeholder(&link).is_some());
        } else {
            prop_assert_eq!(template::placeholder(&link), None);
            let url = url::Url::parse("http://host").unwrap().join(&link).unwrap();
            let segments: Vec<_> = url.path_segments().unwrap().map(|part| percent_decode_str(part).decode_utf8().unwrap()).collect();
            prop_assert_eq!(segments, ["a", &uuid, &uuid, "z"]);
            prop_assert_eq!(url.query_pairs().collect::<Vec<_>>(), [("q".into(), other.as_str().into()), ("r".into(), "1".into())]);
        }
    }

    #[test]
    fn a_template_with_no_values_stays_as_it_is(written in text()) {
        prop_assert_eq!(template::fill(&written, |_| None), written);
    }

    #[test]
    fn what_may_be_published_is_read_back_exactly(
        (title, tag, value, subject) in (text(), text(), text(), text()),
        content in proptest::option::of(text()),
        bahmni: bool,
    ) {
        let href = format!("/{}/", value.replace(['{', '%'], ""));
        let (kind, action, uuid, category) = ("k".into(), "A".into(), "u".into(), "c".into());
        let links = vec![Link { name: value.as_str().into(), href: href.clone() }];
        let tags = vec![Tag { value: tag.clone(), filter: Some("f".into()) }];
        let body = Draft { kind, action, uuid, title: title.as_str().into(), category, links, tags, attributes: Vec::new(), content: content.clone() };
        prop_assume!(publishable(std::slice::from_ref(&body), None).is_ok());
        let entries = [(Entry::new(&Event { subject: Some(subject), ..Event::default() }, body), Timestamp::UNIX_EPOCH)];
        let dialect = if bahmni { Dialect::Bahmni } else { Dialect::Sync };
        let (has_previous, has_next, with_subjects) = (false, false, true);
        let xml = AtomPage {
 epochs: &[], dialect, title: "t", base: "b", asked: "1", number: 1, has_previous, has_next, with_subjects, entries: &entries }.to_string();

        prop_assert!(xml.is_ascii());
        let document = roxmltree::Document::parse(&xml).unwrap();
        let last = |name: &str| document.descendants().rfind(|node| node.tag_name().name() == name).unwrap();
        prop_assert_eq!(last("title").text(), Some(title.as_str()));
        let read = last("content").text().unwrap();
        prop_assert!(last("content").attribute("type") == Some("text") || !read.contains('&'));
        match content {
            Some(content) => prop_assert_eq!(read, content),
            None if bahmni => prop_assert_eq!(read, href),
            None => prop_assert_eq!(serde_json::from_str::<BTreeMap<String, String>>(read).unwrap(), BTreeMap::from([(value, href)])),
        }
        if !bahmni {
            let filter = roxmltree::Document::parse(last("category").attribute("term").unwrap()).unwrap();
            prop_assert_eq!(filter.root_element().last_child().unwrap().text(), Some(tag.as_str()));
        }
    }
}

proptest! {
    #![proptest_config(seeded(12))]

    /// Each commit has a page size, and a category for each of its entries.
    #[test]
    fn pages_never_change_and_every_read_agrees(
        commits in vec((1..150_i64, prop_oneof![vec(0..4_usize, 1..6), vec(0..4_usize, 200..600)]), 1..6),
        limit in 1..700_usize,
    ) {
        tokio::runtime::Runtime::new().unwrap().block_on(check_paging(commits, limit));
    }
}

async fn check_paging(commits: Vec<(i64, Vec<usize>)>, limit: usize) {
    const CATEGORIES: [&str; 4] = ["a", "A", "b", "é"];
    let dir = tempfile::tempdir().unwrap();
    let journal =
        Journal::open(&crate::config::Database::Sqlite(dir.path().join("journal.db"))).await.unwrap();
    // For each category: its pages, each with its size and its entries.
    let mut model: BTreeMap<String, Vec<(usize, Vec<Seq>)>> = BTreeMap::new();
    let mut head = Seq(0);
    for (page_size, categories) in commits {
        let mut entries = Vec::new();
        for category in categories.into_iter().map(|index| CATEGORIES[index]) {
            entries.push(Entry::new(
                &Event::default(),
                Draft { category: category.into(), uuid: "u".into(), ..Draft::default() },
            ));
            let pages = model.entry(category.to_lowercase()).or_default();
            if pages.last().is_none_or(|(size, seqs)| seqs.len() == *size) {
                pages.push((page_size as usize, Vec::new()));
            }
            head = head.next();
            pages.last_mut().unwrap().1.push(head);
        }
        let mut write = journal.write().await.unwrap();
        write
            .publish(vec![crate::journal::NewEntries::new("route", page_size, entries, Vec::new())])
            .await
            .unwrap();
        write.commit().await.unwrap();

        for (category, pages) in &model {
            for (number, (_, seqs)) in (1..).zip(pages) {
                let page = journal.page("route", category, Some(number)).await.unwrap().unwrap();
                assert_eq!(page.entries.iter().map(|(entry, _)| entry.seq).collect::<Vec<_>>(), *seqs);
                assert_eq!((page.has_previous, page.has_next), (number > 1, number < pages.len() as i64));
            }
            assert!(journal.page("route", category, Some(pages.len() as i64 + 1)).await.unwrap().is_none());
        }
    }
    let mut read: Vec<i64> = Vec::new();
    while read.len() < head.0 as usize {
        let slice = journal.entries_after("route", Seq(read.len() as i64), limit).await.unwrap();
        assert!((1..=limit).contains(&slice.items.len()));
        read.extend(slice.items.iter().map(|entry| entry.seq.0));
    }
    assert!(read.into_iter().eq(1..=head.0));
}
