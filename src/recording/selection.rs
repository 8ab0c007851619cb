//! A choice among up to 64 samples, made without branching.
//!
//! A pass often wants some of the samples, in an order that the CPU cannot predict, and each wrong guess costs about as
//! much as decoding a sample. So a first loop only sets a bit for each wanted sample, and a second loop handles those.

/// Iterates over the chosen positions, from the lowest.
#[derive(Clone, Copy, Default)]
pub struct Selection(u64);

impl Selection {
    pub const CAPACITY: usize = 64;

    /// Chooses the first `count` positions.
    #[inline(always)]
    pub fn first(count: u32) -> Self {
        Self(u64::MAX.checked_shr(u64::BITS - count).unwrap_or(0))
    }

    #[inline(always)]
    pub fn add_if(&mut self, is_wanted: bool, position: u32) {
        self.0 |= u64::from(is_wanted) << position;
    }
}

impl Iterator for Selection {
    type Item = u32;

    #[inline(always)]
    fn next(&mut self) -> Option<u32> {
        let position = std::num::NonZero::new(self.0)?.trailing_zeros();
        self.0 &= self.0 - 1;
        Some(position)
    }
}
