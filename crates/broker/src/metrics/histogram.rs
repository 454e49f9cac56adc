//! Counts of values by size, as monitoring systems want them.

/// Counts of values by size. Its bounds are not kept in it, since each topic has several.
#[derive(Debug, Clone, Copy)]
pub struct Histogram<const N: usize> {
    /// For each bound, the values that are above the one before and not above it.
    pub buckets: [u64; N],
    /// All values, those above the last bound too.
    pub count: u64,
    /// Their sum.
    pub sum: u64,
}

impl<const N: usize> Default for Histogram<N> {
    fn default() -> Self {
        Self { buckets: [0; N], count: 0, sum: 0 }
    }
}

impl<const N: usize> Histogram<N> {
    /// Counts `value`, `times` over. `bounds` are the upper ends of the buckets.
    #[inline]
    pub fn add(&mut self, bounds: &[u64; N], value: u64, times: u64) {
        if let Some((_, bucket)) = bounds.iter().zip(&mut self.buckets).find(|(bound, _)| value <= **bound) {
            *bucket += times;
        }
        self.count += times;
        self.sum = self.sum.wrapping_add(value.wrapping_mul(times));
    }
}
