//! Links and groups whose members run different releases of the core, on one memory.

mod groups;
mod links;
mod support;

mod current {
    use current_core as library;
    include!("adapter.rs");
}

mod released {
    use released_core as library;
    include!("adapter.rs");
}
