//! Links and groups over libfabric. `tests/suites/net` sets up what they need, and runs them.

mod bindings;
mod groups;
mod hosts;
mod links;
mod meeting;
#[path = "../collectives/reference.rs"]
mod reference;
mod support;
