//! The debugger: which side of a link is stuck, and why. Nothing here writes to a window.
//!
//! An [`Inspector`] reads a live window, a dump or a raw memory image, and gives a [`Report`].
//!
//! ```
//! use dataflag::inspect::{Inspector, Kind};
//! use dataflag::{Options, Side, window::Mapped};
//! use std::time::Duration;
//!
//! # let dir = tempfile::tempdir()?;
//! # let path = dir.path().join("link");
//! Options::new().create(&path)?;
//! let report = Inspector::new(Mapped::open(&path)?).observe(Duration::from_millis(10))?;
//! assert_eq!(report.diagnosis[0].kind, Kind::NeverAttached);
//! println!("{report}");
//! # Ok::<(), Box<dyn std::error::Error>>(())
//! ```

mod activity;
mod contents;
mod diagnose;
mod files;
mod finding;
mod gpu_group;
mod group;
mod host;
#[cfg(feature = "serde")]
mod json;
mod locate;
mod report;
mod slots;
mod text;

pub use contents::Contents;
pub use finding::{Finding, Kind};
pub use gpu_group::{GpuGroup, GpuRank};
pub use group::{Group, Rank};
pub use locate::find_header;
pub use report::{Direction, End, Life, Link, Report, State};
pub use slots::{Run, Slot, SlotState};

use crate::window::{Backing, HostWindow};
use crate::{ErrorKind, Result, Side};
use activity::{Activity, Sample};
use dataflag_core::{Error, window::Window};
use locate::Inboxes;
use std::time::{Duration, Instant};
use std::{io, thread};

/// Looks at a window, and never writes to it.
#[derive(Debug)]
pub struct Inspector<W> {
    window: W,
    second: Option<W>,
}

impl<W: HostWindow> Inspector<W> {
    /// An inspector of `window`, which holds a link, one inbox of a link, or a group.
    pub fn new(window: W) -> Self {
        Self { window, second: None }
    }

    /// An inspector of a link whose inboxes lie in two windows, in either order.
    pub fn split(window: W, second: W) -> Self {
        Self { window, second: Some(second) }
    }

    /// Watches a live window for `interval`. An end that does not poll in that time counts as still.
    ///
    /// A file that no process shares counts as an image, in which a still heartbeat means nothing.
    pub fn observe(&self, interval: Duration) -> Result<Report> {
        let (activity, snapshot) =
            self.watch(interval, || self.snapshot(true)).map_err(Into::into)?;
        Ok(snapshot.report(activity.as_ref()))
    }

    /// Reads a dump or a raw memory image. Only a dump tells whether the ends were running.
    pub fn image(&self) -> Result<Report> {
        let activity = Activity::recorded(&self.window).map_err(Into::into)?;
        Ok(self.snapshot(false).map_err(Into::into)?.report(activity.as_ref()))
    }

    /// The message in slot `index` of the inbox of `side`, without its flags.
    ///
    /// By default that is side `b`, unless only the inbox of side `a` is in view.
    ///
    /// # Errors
    ///
    /// If the window holds no link, has no such slot, or its ends have not stated their terms.
    pub fn slot(&self, side: Option<Side>, index: usize) -> Result<Contents> {
        match Inboxes::locate(&self.window, self.second.as_ref()).map_err(Into::into)? {
            Ok(inboxes) => Contents::read(&inboxes, side, index, self.second.is_some()),
            Err(finding) if finding.kind == Kind::LinkDown => {
                Err(crate::Error::new(ErrorKind::Peer, finding))
            }
            Err(finding) => Err(crate::Error::new(ErrorKind::Io, finding)),
        }
    }

    /// Whether the window ends in the record that [`Inspector::dump`] appends.
    #[doc(hidden)]
    pub fn is_dump(&self) -> Result<bool, W::Error> {
        Ok(Activity::recorded(&self.window)?.is_some())
    }

    /// How many bytes from the window's start hold valid inboxes, if any do.
    #[doc(hidden)]
    pub fn extent(&self) -> Result<Option<usize>, W::Error> {
        if let Some(Ok(group)) = Group::read(&self.window)? {
            return Ok(Some(group.layout.window_size()));
        }
        let inboxes = Inboxes::locate(&self.window, None)?.ok();
        Ok(inboxes.map(|inboxes| inboxes.windows().map(Window::size).sum()))
    }

    /// Copies the window to `out`, or if there are two, the inbox of side `a` and that of side `b`.
    ///
    /// With an `interval`, it also watches for that long, and appends a record of what moved, from
    /// which [`Inspector::image`] tells a live end from a dead or hung one.
    ///
    /// ```
    /// use dataflag::{Options, inspect::Inspector, window::Mapped};
    /// use std::{fs::File, time::Duration};
    ///
    /// # let dir = tempfile::tempdir()?;
    /// # let (path, dump) = (dir.path().join("link"), dir.path().join("dump"));
    /// Options::new().slots(2).create(&path)?;
    /// let live = Inspector::new(Mapped::open(&path)?);
    /// live.dump(Some(Duration::from_millis(10)), &mut File::create(&dump)?)?;
    ///
    /// let report = Inspector::new(Mapped::open(&dump)?).image()?;
    /// assert_eq!(report.link.map(|link| link.layout.slots), Some(2));
    /// # Ok::<(), std::io::Error>(())
    /// ```
    pub fn dump(&self, interval: Option<Duration>, out: &mut impl io::Write) -> Result<()> {
        let mut copy = || match Inboxes::locate(&self.window, self.second.as_ref())? {
            Ok(inboxes) if self.second.is_some() => Ok(copy(inboxes.windows(), out)),
            _ => Ok(copy([&self.window].into_iter().chain(&self.second), out)),
        };
        if let Some(interval) = interval {
            let (activity, copied) = self.watch(interval, copy).map_err(Into::into)?;
            copied?;
            out.write_all(&activity.unwrap_or_default().record()).map_err(cannot_write)?;
        } else {
            copy().map_err(Into::into)??;
        }
        out.flush().map_err(cannot_write)
    }

    /// Reads the state of the link or group once.
    fn snapshot(&self, live: bool) -> Result<Snapshot, W::Error> {
        if let Some(group) = GpuGroup::read(&self.window, live)? {
            return Ok(Snapshot::GpuGroup(group));
        }
        if let Some(group) = Group::read(&self.window)? {
            return Ok(group.map_or_else(Snapshot::Nothing, Snapshot::Group));
        }
        let locate = || Inboxes::locate(&self.window, self.second.as_ref());
        Ok(match locate()?.map(|inboxes| Link::read(&inboxes)) {
            Ok(Ok(link)) => Snapshot::Link(link),
            Ok(Err(Error::Window(error))) => return Err(error),
            Ok(Err(_)) => {
                let changed = "the header changed while it was being read: look again";
                Snapshot::Nothing(locate()?.err().unwrap_or(Finding::unknown(changed)))
            }
            Err(finding) => Snapshot::Nothing(finding),
        })
    }

    /// Runs `read` in the middle of `interval`. If no counter moved, what it saw was at rest.
    fn watch<T>(
        &self,
        interval: Duration,
        read: impl FnOnce() -> Result<T, W::Error>,
    ) -> Result<(Option<Activity>, T), W::Error> {
        let files = [Some(&self.window), self.second.as_ref()].map(|window| window?.backing());
        let start = Instant::now();
        let Some(before) = self.sample(&files)? else { return Ok((None, read()?)) };
        thread::sleep(interval / 2);
        let seen = read()?;
        thread::sleep(interval / 2);
        let Some(after) = self.sample(&files)? else { return Ok((None, seen)) };
        let mut activity = Activity::between(&before, &after, start.elapsed());
        let is_image = || files[0].is_some() && files.iter().flatten().all(host::is_unshared);
        if activity.is_still() && is_image() {
            activity.millis = None;
        }
        Ok((Some(activity), seen))
    }

    /// Reads the counters and the locks, if the window holds a link or a group.
    fn sample(&self, files: &[Option<Backing>; 2]) -> Result<Option<Sample>, W::Error> {
        let claims = |ends| (0..ends).map(|end| host::is_claimed(files, end as u8)).collect();
        if let Some(Ok(group)) = Group::read(&self.window)? {
            return Ok(Some(Sample {
                ends: [None; 2],
                operation: Some(group.latest_operation()),
                heartbeats: group.heartbeats(&self.window)?,
                claimed: claims(group.ranks.len()),
            }));
        }
        match Inboxes::locate(&self.window, self.second.as_ref())?.map(|found| found.statuses()) {
            Ok(Ok(ends)) => Ok(Some(Sample { ends, claimed: claims(2), ..Sample::default() })),
            Ok(Err(Error::Window(error))) => Err(error),
            _ => Ok(None),
        }
    }
}

/// The state of a window at one moment.
enum Snapshot {
    Link(Link),
    Group(Group),
    GpuGroup(GpuGroup),
    Nothing(Finding),
}

impl Snapshot {
    fn report(self, activity: Option<&Activity>) -> Report {
        match self {
            Self::Link(mut link) => {
                link.add_activity(activity);
                Report {
                    diagnosis: diagnose::link(&link),
                    link: Some(link),
                    group: None,
                    gpu_group: None,
                }
            }
            Self::Group(mut group) => {
                group.add_activity(activity);
                Report {
                    diagnosis: vec![group.diagnose(activity)],
                    link: None,
                    group: Some(group),
                    gpu_group: None,
                }
            }
            Self::GpuGroup(group) => Report {
                diagnosis: vec![group.finding()],
                link: None,
                group: None,
                gpu_group: Some(group),
            },
            Self::Nothing(finding) => {
                Report { link: None, group: None, gpu_group: None, diagnosis: vec![finding] }
            }
        }
    }
}

fn cannot_write(error: io::Error) -> crate::Error {
    crate::Error::io("cannot write the dump")(error)
}

fn copy<'a, W: HostWindow + 'a>(
    windows: impl Iterator<Item = &'a W>,
    out: &mut impl io::Write,
) -> Result<()> {
    const CHUNK: usize = 64 << 10;
    let mut buf = vec![0; CHUNK];
    for window in windows {
        for at in (0..window.size()).step_by(CHUNK) {
            let chunk = &mut buf[..CHUNK.min(window.size() - at)];
            window.read(at, chunk).map_err(Into::into)?;
            out.write_all(chunk).map_err(cannot_write)?;
        }
    }
    Ok(())
}
