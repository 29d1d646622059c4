//! Open MPI, through its C interface. A call that fails aborts the job, as is MPI's default.

use crate::collective::{self, Collectives, Op};
use crate::measure::channel::Channel;
use crate::rank;
use anyhow::Result;
use std::ffi::{c_int, c_void};
use std::{path::Path, ptr::null_mut};

type Handle = *const c_void;

#[link(name = "mpi")]
unsafe extern "C" {
    static ompi_mpi_comm_world: c_void;
    static ompi_mpi_byte: c_void;
    static ompi_mpi_float: c_void;
    static ompi_mpi_op_sum: c_void;

    fn MPI_Init(argc: *mut c_int, argv: *mut c_void) -> c_int;
    fn MPI_Finalize() -> c_int;
    fn MPI_Comm_rank(comm: Handle, rank: *mut c_int) -> c_int;
    fn MPI_Send(
        data: *const u8,
        count: c_int,
        of: Handle,
        to: c_int,
        tag: c_int,
        comm: Handle,
    ) -> c_int;
    fn MPI_Recv(
        buf: *mut u8,
        count: c_int,
        of: Handle,
        from: c_int,
        tag: c_int,
        comm: Handle,
        status: *mut c_void,
    ) -> c_int;
    fn MPI_Allreduce(
        input: *const f32,
        output: *mut f32,
        count: c_int,
        of: Handle,
        op: Handle,
        comm: Handle,
    ) -> c_int;
    fn MPI_Alltoall(
        input: *const f32,
        sent: c_int,
        of: Handle,
        output: *mut f32,
        received: c_int,
        into: Handle,
        comm: Handle,
    ) -> c_int;
    fn MPI_Reduce_scatter_block(
        input: *const f32,
        output: *mut f32,
        count: c_int,
        of: Handle,
        op: Handle,
        comm: Handle,
    ) -> c_int;
    fn MPI_Allgather(
        input: *const f32,
        sent: c_int,
        of: Handle,
        output: *mut f32,
        received: c_int,
        into: Handle,
        comm: Handle,
    ) -> c_int;
}

const WORLD: Handle = &raw const ompi_mpi_comm_world;
const BYTE: Handle = &raw const ompi_mpi_byte;
const FLOAT: Handle = &raw const ompi_mpi_float;
const SUM: Handle = &raw const ompi_mpi_op_sum;

struct Mpi {
    peer: c_int,
}

impl Channel for Mpi {
    fn send(&mut self, data: &[u8]) -> dataflag::Result<()> {
        // SAFETY: the slice is valid for its length.
        unsafe { MPI_Send(data.as_ptr(), data.len() as c_int, BYTE, self.peer, 0, WORLD) };
        Ok(())
    }

    fn recv(&mut self, buf: &mut [u8]) -> dataflag::Result<()> {
        // SAFETY: the slice is valid for its length, and a null status is ignored.
        unsafe {
            MPI_Recv(buf.as_mut_ptr(), buf.len() as c_int, BYTE, self.peer, 0, WORLD, null_mut())
        };
        Ok(())
    }
}

impl Collectives for Mpi {
    #[inline]
    fn run(&mut self, op: Op, input: &[f32], output: &mut [f32]) -> Result<()> {
        let (from, to) = (input.as_ptr(), output.as_mut_ptr());
        let (sent, received) = (input.len() as c_int, output.len() as c_int);
        let all = sent.min(received);
        // SAFETY: each count is such that both slices hold what two ranks need.
        unsafe {
            match op {
                Op::AllReduce => MPI_Allreduce(from, to, all, FLOAT, SUM, WORLD),
                Op::AllToAll => MPI_Alltoall(from, all / 2, FLOAT, to, all / 2, FLOAT, WORLD),
                Op::AllGather => {
                    let each = sent.min(received / 2);
                    MPI_Allgather(from, each, FLOAT, to, each, FLOAT, WORLD)
                }
                Op::ReduceScatter => {
                    MPI_Reduce_scatter_block(from, to, received.min(sent / 2), FLOAT, SUM, WORLD)
                }
            }
        };
        Ok(())
    }
}

/// Runs whichever rank `mpirun` made this process.
pub fn play(folder: &Path) -> Result<()> {
    let mut rank = 0;
    // SAFETY: this is the first MPI call, it accepts null arguments, and `rank` is valid.
    unsafe { (MPI_Init(null_mut(), null_mut()), MPI_Comm_rank(WORLD, &raw mut rank)) };
    let (mut mpi, rank) = (Mpi { peer: 1 - rank }, rank as usize);
    rank::serve(folder, rank, |row, size, count| match Op::of(row) {
        Some(op) => {
            Ok([collective::run(&mut mpi, op, row.ends_with("-fresh"), rank, size, count)?; 3])
        }
        None => rank::messages(&mut mpi, row, rank, size, count),
    })?;
    // SAFETY: this is the last MPI call.
    unsafe { MPI_Finalize() };
    Ok(())
}
