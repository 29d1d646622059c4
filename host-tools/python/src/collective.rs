//! A collective on Python's buffers, whose type is known only at run time.

use crate::error::usage;
use crate::{buffer::Buffer, parse};
use dataflag::group::{Buffers, Collective, Element, Op, Reduction, Type, bf16, f16};
use pyo3::{exceptions::PyTypeError, prelude::*};
use std::ops::Range;

/// The arguments of any collective. Each operation reads those that it has.
pub(crate) struct Request<'a, 'py> {
    pub op: Op,
    pub data: &'a Bound<'py, PyAny>,
    /// `None` for in place.
    pub out: Option<&'a Bound<'py, PyAny>>,
    pub dtype: Option<&'a str>,
    pub reduction: Option<&'a str>,
    /// The root, or whom `sendrecv` sends to.
    pub to: Option<i64>,
    pub from: Option<i64>,
    pub send_counts: &'a [usize],
    pub recv_counts: &'a [usize],
}

/// A request whose buffers have been lent.
pub(crate) struct Prepared<'py> {
    op: Op,
    element: Type,
    send: Option<Buffer<'py>>,
    recv: Buffer<'py>,
    reduction: Reduction,
    to: Option<usize>,
    from: Option<usize>,
    sends: Vec<Range<usize>>,
    recvs: Vec<Range<usize>>,
}

impl<'a, 'py> Request<'a, 'py> {
    pub(crate) fn new(
        op: Op,
        data: &'a Bound<'py, PyAny>,
        out: Option<&'a Bound<'py, PyAny>>,
        dtype: Option<&'a str>,
    ) -> Self {
        Self {
            op,
            data,
            out,
            dtype,
            reduction: None,
            to: None,
            from: None,
            send_counts: &[],
            recv_counts: &[],
        }
    }

    pub(crate) fn prepare(&self, ranks: usize) -> PyResult<Prepared<'py>> {
        let data = Buffer::new(self.data)?;
        let out = self.out.map(Buffer::new).transpose()?;
        // A buffer that this rank does not use may be any empty one.
        let typed = out
            .as_ref()
            .filter(|_| data.addresses().is_empty() && data.item_size() == 1)
            .unwrap_or(&data);
        let element = match self.dtype {
            Some(name) => parse::named("dtype", name)?,
            None => self.element_of(typed, ranks)?,
        };
        // Counts are of items, and an item of no known type may take several elements.
        let scale = if self.dtype.is_some() { 1 } else { typed.item_size() / element.size() };
        let (send, recv) = match out {
            Some(out) if out.addresses() != data.addresses() => {
                data.check_apart(&out)?;
                if self.dtype.is_none() {
                    check_same_type(&data, &out)?;
                }
                (Some(data), out)
            }
            out => (None, out.unwrap_or(data)),
        };
        let rank = |rank: i64| {
            usize::try_from(rank)
                .map_err(|_| usage(format!("a group of {ranks} has no rank {rank}")))
        };
        Ok(Prepared {
            op: self.op,
            element,
            send,
            recv,
            reduction: self
                .reduction
                .map_or(Ok(Reduction::Sum), |name| parse::named("op", name))?,
            to: self.to.map(rank).transpose()?,
            from: self.from.map(rank).transpose()?,
            sends: ranges(self.send_counts, scale),
            recvs: ranges(self.recv_counts, scale),
        })
    }

    /// The type of a buffer's items. Those of another type can be moved, as one of the same size.
    fn element_of(&self, buffer: &Buffer<'_>, ranks: usize) -> PyResult<Type> {
        if let Some(element) = buffer.element() {
            return Ok(element);
        }
        if self.reduction.is_some() {
            return Err(cannot_reduce(buffer));
        }
        let size = buffer.item_size();
        let carriers = [Type::U8, Type::F16, Type::U32, Type::U64];
        if let Some(carrier) = carriers.into_iter().find(|carrier| carrier.size() == size) {
            return Ok(carrier);
        }
        // As bytes, the parts of a whole fall between items only if they are equal.
        let divides = |len: usize| len.is_multiple_of(size * ranks);
        let whole = match (self.op, self.out) {
            (Op::Broadcast | Op::SendRecv | Op::AllToAllV, _) => 0,
            (Op::AllGather | Op::Gather, Some(out)) => Buffer::new(out)?.addresses().len(),
            _ => Buffer::new(self.data)?.addresses().len(),
        };
        if !divides(whole) {
            return Err(usage(format!(
                "items of {size} B must divide evenly among the {ranks} ranks"
            )));
        }
        Ok(Type::U8)
    }
}

pub(crate) fn cannot_reduce(buffer: &Buffer<'_>) -> PyErr {
    let format = buffer.format();
    let names: Vec<_> = Type::ALL.iter().map(|element| element.name()).collect();
    PyTypeError::new_err(format!(
        "cannot reduce items of format {format:?}; the types are {}",
        names.join(", ")
    ))
}

pub(crate) fn check_same_type(data: &Buffer<'_>, out: &Buffer<'_>) -> PyResult<()> {
    let is_same = match (data.element(), out.element()) {
        (None, None) => data.format() == out.format(),
        (ours, theirs) => ours == theirs,
    };
    if is_same || data.addresses().is_empty() || out.addresses().is_empty() {
        return Ok(());
    }
    let (data, out) = (data.format(), out.format());
    Err(PyTypeError::new_err(format!(
        "the input has items of format {data:?}, and the output of {out:?}"
    )))
}

/// Ranges of these lengths, each times `scale`, one after another.
fn ranges(counts: &[usize], scale: usize) -> Vec<Range<usize>> {
    let mut end = 0usize;
    let next = |count: &usize| {
        let start = end;
        end = start.saturating_add(count.saturating_mul(scale));
        start..end
    };
    counts.iter().map(next).collect()
}

impl Prepared<'_> {
    pub(crate) fn collective(&mut self) -> PyResult<Collective<'_>> {
        match self.element {
            Type::I8 => self.typed::<i8>(),
            Type::U8 => self.typed::<u8>(),
            Type::I32 => self.typed::<i32>(),
            Type::U32 => self.typed::<u32>(),
            Type::I64 => self.typed::<i64>(),
            Type::U64 => self.typed::<u64>(),
            Type::F16 => self.typed::<f16>(),
            Type::Bf16 => self.typed::<bf16>(),
            Type::F32 => self.typed::<f32>(),
            Type::F64 => self.typed::<f64>(),
            other => Err(usage(format!("this package does not know the type {other}"))),
        }
    }

    fn typed<T: Element>(&mut self) -> PyResult<Collective<'_>> {
        let recv = self.recv.as_mut_slice::<T>()?;
        let buffers = match &self.send {
            Some(send) => Buffers::new(send.as_slice()?, recv),
            None => Buffers::in_place(recv),
        };
        let root = self.to.unwrap_or(0);
        Ok(match self.op {
            Op::AllReduce => Collective::all_reduce(buffers, self.reduction),
            Op::Reduce => Collective::reduce(buffers, self.reduction, root),
            Op::ReduceScatter => Collective::reduce_scatter(buffers, self.reduction),
            Op::AllGather => Collective::all_gather(buffers),
            Op::Gather => Collective::gather(buffers, root),
            Op::Scatter => Collective::scatter(buffers, root),
            Op::Broadcast => Collective::broadcast(buffers, root),
            Op::AllToAll => Collective::alltoall(buffers),
            Op::AllToAllV => Collective::alltoallv(buffers, &self.sends, &self.recvs),
            Op::SendRecv => Collective::sendrecv(buffers, self.to, self.from),
            other => return Err(usage(format!("{other} takes no buffers"))),
        })
    }
}
