use super::{Event, Link};

/// A feed is one item of a feed configuration.
#[derive(Clone, Debug, Default, PartialEq)]
pub(crate) struct Feed {
    pub enabled: bool,
    pub title: Option<String>,
    pub category: Option<String>,
    /// If there are no templates, an entry gets the links that its event came with.
    pub link_templates: Vec<Link>,
    /// Plugins get the item's whole JSON object.
    pub config: String,
}

impl Feed {
    pub fn title_for<'a>(&'a self, event: &'a Event) -> &'a str {
        self.title.as_deref().or(event.title.as_deref()).unwrap_or(&event.kind)
    }

    pub fn category_for<'a>(&'a self, event: &'a Event) -> &'a str {
        self.category.as_deref().unwrap_or(&event.kind)
    }
}
