//! `dataflag list`.

use crate::output::{self, out, plain};
use anyhow::{Context, Result};
use dataflag::window::Listing;
use std::path::{Path, PathBuf};

const SHARED_MEMORY: &str = "/dev/shm";

#[derive(Debug, clap::Args)]
pub(crate) struct Args {
    /// Show only the links in these folders
    #[arg(value_name = "FOLDER")]
    folders: Vec<PathBuf>,
    /// Print the list as JSON
    #[arg(long)]
    json: bool,
}

pub(super) fn run(args: &Args) -> Result<()> {
    let mut found = Vec::new();
    let mut kinds = &[
        ("pci", "PCI BARs"),
        ("uio", "UIO maps"),
        ("probe", "debug probes"),
        ("cuda", "GPUs"),
        ("file", "links in shared memory"),
    ][..];
    if args.folders.is_empty() {
        found.extend(Listing::devices());
        #[cfg(feature = "cuda")]
        for gpu in dataflag::cuda::list() {
            found.push(Listing::new(
                "cuda",
                format!("cuda:{}", gpu.ordinal),
                None,
                gpu.to_string(),
            ));
        }
        // Not every system has the folder.
        found.extend(Listing::files(Path::new(SHARED_MEMORY)).unwrap_or_default());
    } else {
        kinds = &[("file", "links")];
    }
    for folder in &args.folders {
        found.extend(
            Listing::files(folder).with_context(|| format!("cannot read {}", folder.display()))?,
        );
    }
    if args.json {
        return output::json(&serde_json::json!({ "windows": found }));
    }
    for &(kind, heading) in kinds {
        let rows: Vec<_> = found.iter().filter(|listing| listing.kind == kind).collect();
        let absent = match kind {
            "probe" if !cfg!(feature = "probe") => ": not in this build",
            "cuda" if !cfg!(feature = "cuda") => ": not in this build",
            _ if rows.is_empty() => ": none",
            _ => "",
        };
        out!("{heading}{absent}")?;
        let width = rows.iter().map(|row| plain(&row.window).chars().count()).max().unwrap_or(0);
        for row in rows {
            let size = row.size.map(size).unwrap_or_default();
            out!("  {:<width$} {size:>9}  {}", plain(&row.window), plain(&row.description))?;
        }
    }
    Ok(())
}

/// A size in the largest unit that divides it.
fn size(bytes: u64) -> String {
    let power = if bytes == 0 { 0 } else { (bytes.trailing_zeros() / 10).min(3) };
    format!("{} {}", bytes >> (10 * power), ["B", "KiB", "MiB", "GiB"][power as usize])
}
