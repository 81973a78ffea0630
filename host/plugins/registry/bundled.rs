//! Lists the plugins that are built into the program.

use serde_json::Map;

use crate::config::Settings;
use crate::model::Role;

const CATCHMENT: &[u8] = include_bytes!("../../../plugins/prebuilt/catchment.wasm");
const MATCH: &[u8] = include_bytes!("../../../plugins/prebuilt/match.wasm");
const OPENEHR: &[u8] = include_bytes!("../../../plugins/prebuilt/openehr.wasm");
const SUB_RESOURCE: &[u8] = include_bytes!("../../../plugins/prebuilt/sub-resource.wasm");
const TOUCH_PARENT: &[u8] = include_bytes!("../../../plugins/prebuilt/touch-parent.wasm");

const LOCATION_STRATEGY: &str = "atomfeed.locationFeedFilterStrategy";

#[derive(Clone, Copy)]
pub(crate) struct Bundled {
    pub name: &'static str,
    pub role: Role,
    pub(in crate::plugins) wasm: &'static [u8],
}

impl Bundled {
    pub const ALL: [Self; 10] = [
        Self { name: "catchment", role: Role::Filter, wasm: CATCHMENT },
        Self { name: "match", role: Role::Filter, wasm: MATCH },
        Self { name: "openehr", role: Role::FeedBuilder, wasm: OPENEHR },
        Self { name: "sub-resource", role: Role::FeedBuilder, wasm: SUB_RESOURCE },
        Self { name: "touch-parent", role: Role::FeedWriter, wasm: TOUCH_PARENT },
        Self { name: LOCATION_STRATEGY, role: Role::Filter, wasm: CATCHMENT },
        Self { name: "atomfeed.PatientIdentifierFeedBuilder", role: Role::FeedBuilder, wasm: SUB_RESOURCE },
        Self { name: "atomfeed.PersonAddressFeedBuilder", role: Role::FeedBuilder, wasm: SUB_RESOURCE },
        Self { name: "atomfeed.PersonAttributeFeedBuilder", role: Role::FeedBuilder, wasm: SUB_RESOURCE },
        Self { name: "atomfeed.PersonNameFeedBuilder", role: Role::FeedBuilder, wasm: SUB_RESOURCE },
    ];

    /// Says whether this is one of the names of the bundled filter `catchment`.
    pub fn is_catchment(name: &str) -> bool {
        ["catchment", LOCATION_STRATEGY].contains(&name)
    }

    /// Returns the settings that the admin's are laid over. In OpenMRS the location strategy only tags.
    pub fn defaults(self) -> Settings {
        let tag = (self.name == LOCATION_STRATEGY).then(|| ("tag".to_owned(), true.into()));
        Settings::new(Map::from_iter(tag))
    }
}

impl PartialEq for Bundled {
    fn eq(&self, other: &Self) -> bool {
        self.name == other.name
    }
}

impl Eq for Bundled {}

impl std::hash::Hash for Bundled {
    fn hash<H: std::hash::Hasher>(&self, state: &mut H) {
        self.name.hash(state);
    }
}
