//! Holds the fields of a form or of a query, whatever they are.

use url::form_urlencoded::{Serializer, parse};

#[derive(Clone, Default)]
pub(crate) struct Fields(Vec<(String, String)>);

impl Fields {
    pub fn parse(encoded: &[u8]) -> Self {
        // A browser sends each line's end as two characters.
        Self(parse(encoded).map(|(name, value)| (name.into(), value.replace("\r\n", "\n"))).collect())
    }

    /// Gives the values without the spaces that a paste brings along.
    pub fn all<'a>(&'a self, name: &str) -> impl Iterator<Item = &'a str> {
        self.0.iter().filter(move |(field, _)| field == name).map(|(_, value)| value.trim())
    }

    pub fn find(&self, name: &str) -> Option<&str> {
        self.all(name).next()
    }

    /// A field that is absent is empty.
    pub fn get(&self, name: &str) -> &str {
        self.find(name).unwrap_or_default()
    }

    /// Gives a field unless it is absent or empty.
    pub fn filled(&self, name: &str) -> Option<String> {
        self.find(name).filter(|value| !value.is_empty()).map(String::from)
    }

    pub fn with(self, name: &str, value: &str) -> Self {
        self.with_all(name, [value.to_owned()])
    }

    pub fn with_all(mut self, name: &str, values: impl IntoIterator<Item = String>) -> Self {
        self.0.retain(|(field, _)| field != name);
        self.0.extend(values.into_iter().map(|value| (name.to_owned(), value)));
        self
    }

    /// Makes a link to a page with these as its query, leaving out the empty ones.
    pub fn link(&self, file: &str) -> String {
        let query = Serializer::new(String::new())
            .extend_pairs(self.0.iter().filter(|(_, value)| !value.is_empty()))
            .finish();
        if query.is_empty() { file.to_owned() } else { format!("{file}?{query}") }
    }
}

pub(crate) fn link(file: &str, query: &[(&str, &str)]) -> String {
    Fields(query.iter().map(|(name, value)| ((*name).into(), (*value).into())).collect()).link(file)
}
