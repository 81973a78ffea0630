//! Works out which record a link names, on either server.

use std::fmt;

use url::Url;

use crate::model::limits::KEY_BYTES;
use crate::model::text::brief;

pub(super) struct Record {
    /// These segments lie between a server's URL and the type, such as `ws/fhir`.
    prefix: Vec<String>,
    pub kind: String,
    pub id: String,
}

impl Record {
    /// A link is a URL below `base`, or a path. A path goes on from `base`, and may repeat its end.
    /// An error is a sentence about the link.
    pub fn find(base: &Url, link: &str) -> Result<Self, String> {
        let base_path = segments(base.path());
        let outside_base = || "leaves `from.url`, and is not followed".to_owned();
        let absolute = Url::parse(link).ok();
        let rest = match &absolute {
            Some(url) if url.origin() != base.origin() => return Err(outside_base()),
            Some(url) => segments(url.path()).strip_prefix(&base_path[..]).ok_or_else(outside_base)?.to_vec(),
            None if link.starts_with("//") => return Err(outside_base()),
            None => {
                let path = segments(link.split(['?', '#']).next().unwrap_or_default());
                let below_base = (0..=base_path.len()).find_map(|skip| path.strip_prefix(&base_path[skip..]));
                below_base.unwrap_or(&path).to_vec()
            }
        };
        let is_word = |word: &&str| word.chars().all(|c| c.is_ascii_alphanumeric() || "-._~".contains(c));
        let is_plain = rest.iter().all(is_word);
        match &rest[..] {
            _ if link.len() > KEY_BYTES => Err(format!("has more than {KEY_BYTES} bytes")),
            _ if rest.iter().any(|word| matches!(*word, "." | "..")) => Err(outside_base()),
            [prefix @ .., kind, id]
                if is_plain && kind.starts_with(char::is_uppercase) && !id.starts_with('_') =>
            {
                let prefix = prefix.iter().map(|word| (*word).into()).collect();
                Ok(Self { prefix, kind: (*kind).into(), id: (*id).into() })
            }
            _ => Err(format!("does not end like Patient/ID: {}", brief(link))),
        }
    }

    pub fn url(&self, base: &Url, more: &[&str]) -> Url {
        self.below_prefix(base, &[&[&*self.kind, &self.id], more].concat())
    }

    /// Returns where the server that has the record describes itself.
    pub fn metadata_url(&self, base: &Url) -> Url {
        self.below_prefix(base, &["metadata"])
    }

    fn below_prefix(&self, base: &Url, segments: &[&str]) -> Url {
        let mut url = base.clone();
        if let Ok(mut path) = url.path_segments_mut() {
            path.pop_if_empty().extend(&self.prefix).extend(segments);
        }
        url
    }
}

impl fmt::Display for Record {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}/{}", self.kind, self.id)
    }
}

fn segments(path: &str) -> Vec<&str> {
    path.split('/').filter(|segment| !segment.is_empty()).collect()
}

#[cfg(test)]
#[path = "../../../tests/unit/fhir_record.rs"]
mod tests;
