//! `dataflag list`.

use crate::output::{self, out, plain};
use anyhow::{Context, Result};
use dataflag::window::{AnyWindow, Listing, OpenOptions, Spec};
use std::path::{Path, PathBuf};

const SHARED_MEMORY: &str = "/dev/shm";

#[derive(Debug, clap::Args)]
pub(crate) struct Args {
    /// Show only the links in these folders or windows. A device's memory is read to find them
    #[arg(value_name = "FOLDER|WINDOW")]
    folders: Vec<PathBuf>,
    /// How much of each window to search [default: all]
    #[arg(long, value_name = "BYTES", value_parser = crate::parse::size::<usize>, requires = "folders")]
    size: Option<usize>,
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
        found.extend(links_in(folder, args.size)?);
    }
    if args.json {
        return output::json(&serde_json::json!({ "windows": found }));
    }
    for &(kind, heading) in kinds {
        let rows: Vec<_> = found
            .iter()
            .filter(|listing| listing.kind == kind || !args.folders.is_empty())
            .collect();
        let absent = match kind {
            "probe" if !cfg!(feature = "probe") => ": not in this build",
            "cuda" if !cfg!(feature = "cuda") => ": not in this build",
            _ if rows.is_empty() => ": none",
            _ => "",
        };
        out!("{heading}{absent}")?;
        let width = rows.iter().map(|row| name(row).chars().count()).max().unwrap_or(0);
        for row in rows {
            let size = row.size.map(size).unwrap_or_default();
            out!("  {:<width$} {size:>9}  {}", name(row), plain(&row.description))?;
        }
    }
    Ok(())
}

/// The links in a folder's files, or in the first `size` bytes of a window.
fn links_in(place: &Path, size: Option<usize>) -> Result<Vec<Listing>> {
    let spec = place.to_str().map_or(Ok(Spec::Path(place.into())), str::parse)?;
    if matches!(spec, Spec::Path(_)) && (place.is_dir() || !place.exists()) {
        return Listing::files(place).with_context(|| format!("cannot read {}", place.display()));
    }
    let mut part = OpenOptions::new().read_only();
    part.size = size;
    Ok(Listing::links(&spec, &AnyWindow::open(&spec, &part)?)?)
}

/// What to write on the command line.
fn name(row: &Listing) -> String {
    match row.offset {
        0 => plain(&row.window).to_string(),
        offset => format!("{} --offset {offset:#x}", plain(&row.window)),
    }
}

/// A size in the largest unit that divides it.
fn size(bytes: u64) -> String {
    let power = if bytes == 0 { 0 } else { (bytes.trailing_zeros() / 10).min(3) };
    format!("{} {}", bytes >> (10 * power), ["B", "KiB", "MiB", "GiB"][power as usize])
}
