//! Finding the barriers in the core's source.

use std::{fs, path::Path};

/// The methods of `Window` that are barriers.
const BARRIERS: [&str; 4] = ["acquire", "release", "fence", "complete"];

/// Where a barrier is called. The file's path is relative to `core/src`.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) struct Call {
    pub file: String,
    pub line: u32,
    pub barrier: &'static str,
}

pub(crate) struct Site {
    pub call: Call,
    /// The file, the function and the barrier, and a number from the function's second such
    /// barrier on. It stays the same when lines move.
    pub name: String,
}

pub(crate) fn in_core() -> Vec<Site> {
    let mut sites = Vec::new();
    search(&Path::new(env!("CARGO_MANIFEST_DIR")).join("../core/src"), "", &mut sites);
    sites.sort_by(|a, b| a.call.cmp(&b.call));
    sites
}

fn search(root: &Path, folder: &str, sites: &mut Vec<Site>) {
    for entry in fs::read_dir(root.join(folder)).unwrap().map(Result::unwrap) {
        let name = format!("{folder}{}", entry.file_name().display());
        if entry.path().is_dir() {
            search(root, &format!("{name}/"), sites);
        } else if !name.ends_with("/tests.rs") {
            sites.extend(in_file(&name, &fs::read_to_string(entry.path()).unwrap()));
        }
    }
}

fn in_file(file: &str, source: &str) -> Vec<Site> {
    let mut sites: Vec<Site> = Vec::new();
    let mut function = "";
    for (line, text) in (1..).zip(source.lines().take_while(|&text| text != "mod tests {")) {
        let code = text.split("//").next().unwrap();
        if let Some((_, declaration)) = code.split_once("fn ") {
            function = declaration.split(['(', '<']).next().unwrap();
        }
        // A window that defines one barrier by another adds none of its own.
        if file.starts_with("window/") && BARRIERS.contains(&function) {
            continue;
        }
        for barrier in BARRIERS.into_iter().filter(|name| code.contains(&format!(".{name}()"))) {
            let mut name = format!("{file} {function} {barrier}");
            let earlier = sites.iter().filter(|site| site.name.starts_with(&name)).count();
            if earlier != 0 {
                name += &format!(" {}", earlier + 1);
            }
            sites.push(Site { call: Call { file: file.into(), line, barrier }, name });
        }
    }
    sites
}
