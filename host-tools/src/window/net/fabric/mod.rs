//! libfabric, loaded at run time, behind a safe interface for puts.

#![allow(unsafe_code)]

mod endpoint;
mod ffi;
mod library;
mod provider;

pub(crate) use endpoint::{Buffer, Card, Completion, Endpoint, Event, MOST_RUNS, Run, Target};
pub(crate) use library::Library;
pub(crate) use provider::Provider;
