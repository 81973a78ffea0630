//! Holds what the configurations of all sources and sinks share.

use std::collections::HashMap;

use super::{Database, Node};

/// Defines the enum of all sources or of all sinks. The key `type` picks a variant by its name in
/// snake case, and `connector` gives any variant's content as the trait that they all implement.
macro_rules! connectors {
    ($(#[$about:meta])* enum $name:ident: $trait:ident { $($(#[$each:meta])* $variant:ident($config:ty),)* }) => {
        $(#[$about])*
        #[derive(Clone, Debug, PartialEq, serde::Deserialize, schemars::JsonSchema)]
        #[serde(rename = "type", rename_all = "snake_case")]
        #[schemars(tag = "type")]
        pub(crate) enum $name {
            $($(#[$each])* $variant(Box<$config>),)*
        }

        impl $name {
            pub fn connector(&self) -> &dyn $trait {
                match self {
                    $(Self::$variant(config) => &**config,)*
                }
            }
        }
    };
}
pub(crate) use connectors;

/// A source or a sink checks with this what the types of its keys cannot.
pub(crate) struct Validation<'a> {
    pub name: &'a str,
    /// Problems are noted on the connector's table.
    pub table: Node,
    pub journal: &'a Database,
    pub claims: &'a mut HashMap<String, String>,
}

impl Validation<'_> {
    /// Claims something that two stages cannot share, such as a file. Gives the stage that has it already.
    pub fn claim(&mut self, thing: String) -> Option<String> {
        self.claims.insert(thing, self.name.to_owned())
    }
}
