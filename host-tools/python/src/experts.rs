//! Expert dispatch and combine on Python's buffers.

use crate::collective::check_same_type;
use crate::error::{exception, usage};
use crate::{buffer::Buffer, group::Group, parse};
use dataflag::group::{Dispatch, Float, Op, Origin, Routing, Type, bf16, f16, part};
use pyo3::{exceptions::PyTypeError, prelude::*};

/// What a dispatch brought this rank, and what its combine needs.
#[pyclass(frozen, module = "dataflag")]
pub(crate) struct Dispatched {
    experts: usize,
    top_k: usize,
    choices: Vec<i32>,
    origins: Vec<Origin>,
    /// The rows of each of this rank's experts.
    #[pyo3(get)]
    counts: Vec<usize>,
}

#[pymethods]
impl Dispatched {
    fn __len__(&self) -> usize {
        self.origins.len()
    }

    #[getter]
    fn origins(&self) -> Vec<(usize, usize, usize)> {
        self.origins.iter().map(|origin| (origin.rank, origin.token, origin.expert)).collect()
    }
}

impl Dispatched {
    fn routing(&self) -> dataflag::Result<Routing<'_>> {
        Ok(Routing::new(self.experts, self.top_k, &self.choices)?)
    }
}

fn read_choices(choices: &Buffer<'_>) -> PyResult<Vec<i32>> {
    let narrow = |&choice: &i64| {
        i32::try_from(choice).map_err(|_| usage(format!("there is no expert {choice}")))
    };
    match choices.element() {
        Some(Type::I32) => Ok(choices.as_slice()?.to_vec()),
        Some(Type::I64) => choices.as_slice()?.iter().map(narrow).collect(),
        _ => Err(PyTypeError::new_err("choices must be int32 or int64")),
    }
}

/// The columns of two matrices, which must have as many.
fn common_width(first: (&str, &Buffer<'_>), second: (&str, &Buffer<'_>)) -> PyResult<usize> {
    let ([_, width], [_, other]) = (first.1.matrix(first.0)?, second.1.matrix(second.0)?);
    first.1.check_apart(second.1)?;
    check_same_type(first.1, second.1)?;
    if width != other || width == 0 {
        return Err(usage(format!(
            "{} and {} need the same width, above 0, not {width} and {other}",
            first.0, second.0
        )));
    }
    Ok(width)
}

pub(crate) fn dispatch<'py>(
    group: &Group,
    tokens: &Bound<'py, PyAny>,
    choices: &Bound<'py, PyAny>,
    rows: &Bound<'py, PyAny>,
    experts: usize,
    by_expert: bool,
) -> PyResult<Dispatched> {
    let py = tokens.py();
    let prepare = || {
        let (tokens, choices, rows) =
            (Buffer::new(tokens)?, Buffer::new(choices)?, Buffer::new(rows)?);
        let width = common_width(("tokens", &tokens), ("rows", &rows))? * tokens.item_size();
        let mut dispatched = Dispatched {
            experts,
            top_k: choices.matrix("choices")?[1],
            choices: read_choices(&choices)?,
            origins: vec![Origin::default(); rows.matrix("rows")?[0]],
            counts: Vec::new(),
        };
        dispatched.routing().map_err(exception)?;
        dispatched.counts = vec![0; part(experts, group.ranks, group.rank).len()];
        Ok((tokens, rows, width, dispatched))
    };
    let (tokens, mut rows, width, mut dispatched) = group.checked(py, Op::Dispatch, prepare())?;
    let tokens = tokens.as_slice::<u8>()?;
    let rows = group.checked(py, Op::Dispatch, rows.as_mut_slice::<u8>())?;

    let Dispatched { top_k, choices, origins, counts, .. } = &mut dispatched;
    let count = group.with(py, |member| {
        let routing = Routing::new(experts, *top_k, choices)?;
        let dispatch = Dispatch::new(routing, width, tokens, rows, origins);
        member.dispatch(if by_expert { dispatch.by_expert(counts) } else { dispatch }, |_, _, _| {})
    })?;
    origins.truncate(count);
    if !by_expert {
        let first = part(experts, group.ranks, group.rank).start;
        origins.iter().for_each(|origin| counts[origin.expert - first] += 1);
    }
    Ok(dispatched)
}

/// The arguments of a combine.
struct Combine<'a, 'py> {
    dispatched: &'a Dispatched,
    rows: Buffer<'py>,
    weights: Buffer<'py>,
    out: Buffer<'py>,
    width: usize,
    element: Type,
}

pub(crate) fn combine<'py>(
    group: &Group,
    dispatched: &Dispatched,
    rows: &Bound<'py, PyAny>,
    weights: &Bound<'py, PyAny>,
    out: &Bound<'py, PyAny>,
    dtype: Option<&str>,
) -> PyResult<()> {
    let py = rows.py();
    let not_floats = || PyTypeError::new_err("rows must be half, bfloat16, float or double");
    let prepare = || {
        let (rows, weights, out) = (Buffer::new(rows)?, Buffer::new(weights)?, Buffer::new(out)?);
        let element = match dtype {
            Some(name) => parse::named("dtype", name)?,
            None => rows.element().ok_or_else(not_floats)?,
        };
        if weights.element() != Some(Type::F32) {
            return Err(PyTypeError::new_err("weights must be float32"));
        }
        weights.check_apart(&out)?;
        let width =
            common_width(("rows", &rows), ("out", &out))? * rows.item_size() / element.size();
        Ok(Combine { dispatched, rows, weights, out, width, element })
    };
    let combine = group.checked(py, Op::Combine, prepare())?;
    match combine.element {
        Type::F16 => combine.run::<f16>(py, group),
        Type::Bf16 => combine.run::<bf16>(py, group),
        Type::F32 => combine.run::<f32>(py, group),
        Type::F64 => combine.run::<f64>(py, group),
        _ => group.checked(py, Op::Combine, Err(not_floats())),
    }
}

impl Combine<'_, '_> {
    fn run<T: Float>(mut self, py: Python<'_>, group: &Group) -> PyResult<()> {
        let Self { dispatched, width, .. } = self;
        let rows = group.checked(py, Op::Combine, self.rows.as_slice::<T>())?;
        let weights = group.checked(py, Op::Combine, self.weights.as_slice())?;
        let out = group.checked(py, Op::Combine, self.out.as_mut_slice())?;
        // The buffer may have room for more rows than came.
        let rows = rows.get(..dispatched.origins.len().saturating_mul(width)).unwrap_or(rows);
        group.with(py, |member| {
            member.combine(dispatched.routing()?, weights, width, &dispatched.origins, rows, out)
        })
    }
}
