//! `dataflag.Group`.

use crate::collective::Request;
use crate::error::{exception, usage};
use crate::experts::{self, Dispatched};
use crate::{guarded::Guarded, halves::Timeout, interrupt, opening::with_keys, parse};
use dataflag::group::{Algorithm, Op, Options};
use dataflag::window::{Net, Spec};
use pyo3::prelude::*;
use pyo3::types::{PyRange, PyTuple};
use std::sync::Arc;

/// A `Net` window is plain shared memory where all ranks are on one host, so one type serves all.
pub(crate) type Member = dataflag::group::Group<Net>;

type Object<'py> = Bound<'py, PyAny>;

#[pyclass(frozen, module = "dataflag")]
pub(crate) struct Group {
    member: Guarded<Member>,
    algorithm: Algorithm,
    timeout: Timeout,
    #[pyo3(get)]
    pub(crate) rank: usize,
    #[pyo3(get)]
    pub(crate) ranks: usize,
}

/// The indices of the part of `count` things that belongs to `rank` of `ranks`.
#[pyfunction]
pub(crate) fn part(
    py: Python<'_>,
    count: usize,
    ranks: usize,
    rank: usize,
) -> PyResult<Bound<'_, PyRange>> {
    if rank >= ranks {
        return Err(usage(format!("a group of {ranks} has no rank {rank}")));
    }
    let part = dataflag::group::part(count, ranks, rank);
    PyRange::new(py, part.start.try_into()?, part.end.try_into()?)
}

impl Group {
    fn of(member: Member, algorithm: Algorithm, timeout: Timeout) -> Self {
        let (rank, ranks) = (member.rank(), member.ranks());
        Self { member: Guarded::new("group", member), algorithm, timeout, rank, ranks }
    }

    /// Runs `work` without the GIL.
    pub(crate) fn with<T: Send>(
        &self,
        py: Python<'_>,
        work: impl FnOnce(&mut Member) -> dataflag::Result<T> + Send,
    ) -> PyResult<T> {
        self.member.run(py, work)
    }

    /// Passes on the result of checking the arguments of `op`. The library counts a refusal, so that
    /// this rank's next call cannot pair with the one that its peers are in.
    pub(crate) fn checked<T>(&self, py: Python<'_>, op: Op, result: PyResult<T>) -> PyResult<T> {
        if result.is_err() {
            self.member.turn(py)?.get()?.count_refusal(op);
        }
        result
    }

    fn run(&self, request: Request<'_, '_>) -> PyResult<()> {
        let py = request.data.py();
        let mut prepared = self.checked(py, request.op, request.prepare(self.ranks))?;
        let collective =
            self.checked(py, request.op, prepared.collective())?.algorithm(self.algorithm);
        self.with(py, |member| member.run(collective))
    }
}

#[pymethods]
impl Group {
    #[new]
    #[pyo3(signature = (
        window=None, rank=None, ranks=None, *, timeout=None, job=None, protocol=None, slots=None,
        slot_size=None, algorithm="auto", wait="auto", provider=None, secret=None,
    ))]
    #[expect(clippy::too_many_arguments, reason = "they are keywords in Python")]
    fn new(
        py: Python<'_>,
        window: Option<&Object<'_>>,
        rank: Option<usize>,
        ranks: Option<usize>,
        timeout: Option<f64>,
        job: Option<&str>,
        protocol: Option<&str>,
        slots: Option<usize>,
        slot_size: Option<usize>,
        algorithm: &str,
        wait: &str,
        provider: Option<String>,
        secret: Option<String>,
    ) -> PyResult<Self> {
        let timeout = parse::timeout(timeout)?;
        let algorithm = parse::named("algorithm", algorithm)?;
        let protocol = protocol.map(|name| parse::named("protocol", name)).transpose()?;
        let mut options = Options::new().wait(parse::wait_policy(wait)?);
        options = timeout.into_iter().fold(options, Options::timeout);
        options = job.into_iter().fold(options, Options::job);
        options = protocol.into_iter().fold(options, Options::protocol);
        options = slots.into_iter().fold(options, Options::slots);
        options = slot_size.into_iter().fold(options, Options::slot_size);

        let spec = window.map(parse::spec).transpose()?;
        if !matches!(spec, Some(Spec::Net(_))) && (provider.is_some() || secret.is_some()) {
            return Err(usage("provider and secret need a net:HOST:PORT window"));
        }
        let join = || match (spec, rank, ranks) {
            (None, None, None) => Ok(options.join_env()),
            (None, Some(rank), Some(ranks)) if job.is_some() => Ok(options.join_job(rank, ranks)),
            (Some(Spec::Path(path)), Some(rank), Some(ranks)) => {
                Ok(options.join_file(&path, rank, ranks))
            }
            (Some(Spec::Net(address)), Some(rank), Some(ranks)) => {
                Ok(options.join_at(&with_keys(&address, &provider, &secret), rank, ranks))
            }
            (Some(spec), Some(_), Some(_)) => {
                Err(usage(format!("a group meets in a file or at net:HOST:PORT, not in {spec}")))
            }
            _ => Err(usage(
                "give rank and ranks with a window or a job, or neither under a launcher",
            )),
        };
        let member = interrupt::blocking(py, &Arc::default(), join)??.map_err(exception)?;
        Ok(Self::of(member, algorithm, timeout))
    }

    #[pyo3(signature = (timeout=None))]
    fn barrier(&self, py: Python<'_>, timeout: Option<f64>) -> PyResult<()> {
        let once = if timeout.is_some() { parse::timeout(timeout)? } else { self.timeout };
        self.with(py, |member| {
            member.set_timeout(once);
            let result = member.barrier();
            member.set_timeout(self.timeout);
            result
        })
    }

    #[pyo3(signature = (data, out=None, *, op="sum", dtype=None))]
    fn all_reduce<'py>(
        &self,
        data: &Object<'py>,
        out: Option<&Object<'py>>,
        op: &str,
        dtype: Option<&str>,
    ) -> PyResult<()> {
        self.run(Request { reduction: Some(op), ..Request::new(Op::AllReduce, data, out, dtype) })
    }

    #[pyo3(signature = (data, out=None, *, root, op="sum", dtype=None))]
    fn reduce<'py>(
        &self,
        data: &Object<'py>,
        out: Option<&Object<'py>>,
        root: i64,
        op: &str,
        dtype: Option<&str>,
    ) -> PyResult<()> {
        self.run(Request {
            reduction: Some(op),
            to: Some(root),
            ..Request::new(Op::Reduce, data, out, dtype)
        })
    }

    #[pyo3(signature = (data, out=None, *, op="sum", dtype=None))]
    fn reduce_scatter<'py>(
        &self,
        data: &Object<'py>,
        out: Option<&Object<'py>>,
        op: &str,
        dtype: Option<&str>,
    ) -> PyResult<()> {
        self.run(Request {
            reduction: Some(op),
            ..Request::new(Op::ReduceScatter, data, out, dtype)
        })
    }

    #[pyo3(signature = (data, out=None, *, dtype=None))]
    fn all_gather<'py>(
        &self,
        data: &Object<'py>,
        out: Option<&Object<'py>>,
        dtype: Option<&str>,
    ) -> PyResult<()> {
        self.run(Request::new(Op::AllGather, data, out, dtype))
    }

    #[pyo3(signature = (data, out=None, *, root, dtype=None))]
    fn gather<'py>(
        &self,
        data: &Object<'py>,
        out: Option<&Object<'py>>,
        root: i64,
        dtype: Option<&str>,
    ) -> PyResult<()> {
        self.run(Request { to: Some(root), ..Request::new(Op::Gather, data, out, dtype) })
    }

    #[pyo3(signature = (data, out=None, *, root, dtype=None))]
    fn scatter<'py>(
        &self,
        data: &Object<'py>,
        out: Option<&Object<'py>>,
        root: i64,
        dtype: Option<&str>,
    ) -> PyResult<()> {
        self.run(Request { to: Some(root), ..Request::new(Op::Scatter, data, out, dtype) })
    }

    #[pyo3(signature = (data, out=None, *, root, dtype=None))]
    fn broadcast<'py>(
        &self,
        data: &Object<'py>,
        out: Option<&Object<'py>>,
        root: i64,
        dtype: Option<&str>,
    ) -> PyResult<()> {
        self.run(Request { to: Some(root), ..Request::new(Op::Broadcast, data, out, dtype) })
    }

    #[pyo3(signature = (data, out=None, *, dtype=None))]
    fn alltoall<'py>(
        &self,
        data: &Object<'py>,
        out: Option<&Object<'py>>,
        dtype: Option<&str>,
    ) -> PyResult<()> {
        self.run(Request::new(Op::AllToAll, data, out, dtype))
    }

    #[pyo3(signature = (data, out, send_counts, recv_counts, *, dtype=None))]
    fn alltoallv<'py>(
        &self,
        data: &Object<'py>,
        out: &Object<'py>,
        send_counts: &Object<'py>,
        recv_counts: &Object<'py>,
        dtype: Option<&str>,
    ) -> PyResult<()> {
        let counts = |list: &Object<'_>| {
            self.checked(data.py(), Op::AllToAllV, list.extract::<Vec<usize>>())
        };
        let (send_counts, recv_counts) = (&counts(send_counts)?, &counts(recv_counts)?);
        self.run(Request {
            send_counts,
            recv_counts,
            ..Request::new(Op::AllToAllV, data, Some(out), dtype)
        })
    }

    #[pyo3(signature = (data, out=None, *, to, source, dtype=None))]
    fn sendrecv<'py>(
        &self,
        data: &Object<'py>,
        out: Option<&Object<'py>>,
        to: Option<i64>,
        source: Option<i64>,
        dtype: Option<&str>,
    ) -> PyResult<()> {
        self.run(Request { to, from: source, ..Request::new(Op::SendRecv, data, out, dtype) })
    }

    #[pyo3(signature = (tokens, choices, rows, *, experts, by_expert=false))]
    fn dispatch<'py>(
        &self,
        tokens: &Object<'py>,
        choices: &Object<'py>,
        rows: &Object<'py>,
        experts: usize,
        by_expert: bool,
    ) -> PyResult<Dispatched> {
        experts::dispatch(self, tokens, choices, rows, experts, by_expert)
    }

    #[pyo3(signature = (dispatched, rows, weights, out, *, dtype=None))]
    fn combine<'py>(
        &self,
        dispatched: &Dispatched,
        rows: &Object<'py>,
        weights: &Object<'py>,
        out: &Object<'py>,
        dtype: Option<&str>,
    ) -> PyResult<()> {
        experts::combine(self, dispatched, rows, weights, out, dtype)
    }

    #[pyo3(signature = (color, key=0))]
    fn split(&self, py: Python<'_>, color: Option<usize>, key: usize) -> PyResult<Option<Self>> {
        let member = self.with(py, |member| member.split(color, key))?;
        Ok(member.map(|member| Self::of(member, self.algorithm, self.timeout)))
    }

    /// Whether `rank` has died or left. While a thread is in an operation it cannot tell, and says no.
    fn _is_gone(&self, rank: usize) -> PyResult<bool> {
        let Some(mut turn) = self.member.try_turn()? else { return Ok(false) };
        Ok(turn.get()?.is_gone(rank))
    }

    fn close(&self, py: Python<'_>) -> PyResult<()> {
        self.member.discard(py)
    }

    fn abort(&self, py: Python<'_>) -> PyResult<()> {
        self.member.close(py, |mut member| {
            member.abort();
            Ok(())
        })
    }

    fn __enter__(this: Py<Self>) -> Py<Self> {
        this
    }

    #[pyo3(signature = (*_details))]
    fn __exit__(&self, _details: &Bound<'_, PyTuple>) -> PyResult<()> {
        self.close(_details.py())
    }

    fn __repr__(&self) -> String {
        format!("<dataflag.Group, rank {} of {}>", self.rank, self.ranks)
    }
}
