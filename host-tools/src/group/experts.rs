//! Expert dispatch and combine, blocking.

use super::{Dispatch, Element, Float, Group, Origin, Routing};
use crate::{Error, ErrorKind, Result, protocol::Choice, window::HostWindow};
use dataflag_core::group::Combine;

impl<W: HostWindow, P: Choice> Group<W, P> {
    /// Sends each token to its experts, and returns how many rows came for this rank's.
    ///
    /// `arrived` gets each row, with its number and origin, as soon as it is whole, and may work on
    /// it in place. [`Dispatch`] says in what order the rows lie.
    ///
    /// ```
    /// use dataflag::group::{Dispatch, Group, Origin, Routing};
    ///
    /// # let dir = tempfile::tempdir()?;
    /// let mut group = Group::join(dir.path().join("group"), 0, 1)?;
    /// // One token of two elements, for experts 2 and 3 of 4. Expert `e` multiplies by `e`.
    /// let (routing, token) = (Routing::new(4, 2, &[2, 3])?, [1.0f32, 10.0]);
    /// let (mut rows, mut origins) = ([0.0; 2 * 2], [Origin::default(); 2]);
    /// let dispatch = Dispatch::new(routing, 2, &token, &mut rows, &mut origins);
    /// let count = group.dispatch(dispatch, |_, origin, row| {
    ///     row.iter_mut().for_each(|x| *x *= origin.expert as f32);
    /// })?;
    ///
    /// let mut out = [0.0; 2];
    /// group.combine(routing, &[0.5, 1.0], 2, &origins[..count], &rows[..count * 2], &mut out)?;
    /// assert_eq!(out, [4.0, 40.0]);
    /// # Ok::<(), Box<dyn std::error::Error>>(())
    /// ```
    pub fn dispatch<T: Element>(
        &mut self,
        dispatch: Dispatch<'_, T>,
        arrived: impl FnMut(usize, Origin, &mut [T]),
    ) -> Result<usize> {
        Ok(self.group.dispatch(dispatch, arrived, &mut self.watch)?)
    }

    /// Returns the experts' output `rows`, of `width` elements, to the `origins` that a dispatch by
    /// `routing` gave. `out` gets each token's sum of its rows, each times its one of `weights`.
    ///
    /// The pairs of an origin and a row may be in any order, as [`Combine::new`] says.
    ///
    /// # Errors
    ///
    /// A `width` that the buffers do not have, and origins that are not those of a dispatch, are
    /// refused before anything is sent. The group goes on.
    pub fn combine<T: Float>(
        &mut self,
        routing: Routing<'_>,
        weights: &[f32],
        width: usize,
        origins: &[Origin],
        rows: &[T],
        out: &mut [T],
    ) -> Result<()> {
        let longest = rows.len().max(out.len());
        let is_too_wide = longest != 0 && width > longest;
        // The core refuses empty sums. It must make the refusal itself, as it counts refused calls.
        // A rank with no rows and no tokens has nothing to sum, whatever the width.
        let room = if is_too_wide { 0 } else { width.min(longest.max(1)) };
        let mut sums = vec![T::Sum::default(); room];
        let mut scratch = vec![0; origins.len()];
        let combine = Combine::new(routing, weights, origins, rows, out, &mut sums);
        let result = self.group.combine(combine.with_scratch(&mut scratch), &mut self.watch);
        if is_too_wide {
            let message = format!("the width is {width}, but no buffer is longer than {longest}");
            return Err(Error::new(ErrorKind::Usage, message));
        }
        Ok(result?)
    }
}
