//! The processes of one contender.

use anyhow::{Context, Result, ensure};
use std::io::{BufRead, BufReader, Write};
use std::os::unix::net::{UnixListener, UnixStream};
use std::path::{Path, PathBuf};
use std::process::{Child, Command};
use std::{env, thread, time::Duration};

/// A contender's processes, and a socket to each of its ranks.
pub struct Pair {
    ranks: Vec<BufReader<UnixStream>>,
    children: Vec<Child>,
}

impl Pair {
    /// Starts the contender `name` of the race that is built as `program`.
    pub fn start(
        program: &Path,
        name: &str,
        folder: &Path,
        listener: &UnixListener,
    ) -> Result<Self> {
        let mut pair = Self { ranks: Vec::new(), children: Vec::new() };
        let is_mpi = name.starts_with("mpi-");
        for rank in 0..if name == "rtrb" || is_mpi { 1 } else { 2 } {
            let mut command = Command::new(program);
            if is_mpi {
                command = Command::new(PathBuf::from(env::var("MPI_PREFIX")?).join("bin/mpirun"));
                let transport = match name {
                    "mpi-ucx" => {
                        "pml ucx --mca pml_ucx_tls any --mca pml_ucx_devices any -x UCX_TLS=sm,self"
                    }
                    "mpi-ucx-tcp" => {
                        "pml ucx --mca pml_ucx_tls any --mca pml_ucx_devices any \
                         -x UCX_TLS=tcp,self -x UCX_NET_DEVICES=lo"
                    }
                    "mpi-tcp" => "pml ob1 --mca btl self,tcp --mca btl_tcp_if_include lo",
                    _ => "pml ob1 --mca btl self,sm",
                };
                command.args("--allow-run-as-root -np 2 --bind-to none --mca".split(' '));
                command.args(transport.split(' '));
                if name.ends_with("-tcp") {
                    // These would take collectives through shared memory.
                    command.args(["--mca", "coll", "^sm,han,xhc,ucc"]);
                }
                command.arg(program);
            }
            pair.children
                .push(command.args(["--play", name]).arg(folder).arg(rank.to_string()).spawn()?);
        }
        while pair.ranks.len() < 2 {
            let Ok((socket, _)) = listener.accept() else {
                ensure!(
                    pair.children.iter_mut().all(|child| matches!(child.try_wait(), Ok(None))),
                    "{name} did not start"
                );
                thread::sleep(Duration::from_millis(10));
                continue;
            };
            socket.set_nonblocking(false)?;
            socket.set_read_timeout(Some(Duration::from_secs(60)))?;
            let mut socket = BufReader::new(socket);
            let rank: usize = line(&mut socket)?.parse()?;
            pair.ranks.insert(rank.min(pair.ranks.len()), socket);
        }
        Ok(pair)
    }

    /// One turn: rank 0's mean, median and 99th percentile.
    pub fn turn(&mut self, op: &str, size: usize, count: usize) -> Result<Vec<f64>> {
        let order = format!("{op} {size} {count}\n");
        self.ranks.iter_mut().try_for_each(|rank| rank.get_mut().write_all(order.as_bytes()))?;
        line(&mut self.ranks[1])?;
        line(&mut self.ranks[0])?.split(' ').map(|time| Ok(time.parse()?)).collect()
    }
}

impl Drop for Pair {
    fn drop(&mut self) {
        // Hanging up ends a rank that is idle. One that is stuck has to be killed.
        self.ranks.clear();
        for child in &mut self.children {
            let _ = (0..200).find(|_| {
                thread::sleep(Duration::from_millis(10));
                !matches!(child.try_wait(), Ok(None))
            });
            let _ = (child.kill(), child.wait());
        }
    }
}

fn line(socket: &mut BufReader<UnixStream>) -> Result<String> {
    socket.lines().next().context("a rank ended")?.context("a rank is stuck")
}
