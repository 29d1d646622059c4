//! Fabrics with a clock: the model against closed forms, and the emulated link.

mod closed_forms;
mod commands;
mod library;
mod real_time;
#[allow(dead_code, reason = "the tests of the other commands use the rest")]
#[path = "../cli/support.rs"]
mod support;

use serde_json::Value;

/// The results of `dataflag bench` on the model, all of which are right and marked as modelled.
fn modelled(line: &str) -> Vec<Value> {
    let json = support::Dir::new().run(&format!("bench {line} --window sim: --json")).ok();
    let document: Value = json.parse().unwrap();
    let rows = document["results"].as_array().unwrap();
    assert!(document["modelled"] == true && !rows.is_empty(), "{document}");
    assert!(rows.iter().all(|row| row["wrong"] == 0 && row["modelled"] == true), "{document}");
    rows.clone()
}

/// The time of the first of them.
fn time_us(line: &str) -> f64 {
    modelled(line)[0]["time_us"].as_f64().unwrap()
}
